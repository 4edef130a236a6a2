#include "simd/dispatch.h"

#include <cpuid.h>

#include <algorithm>
#include <atomic>

namespace obliq::simd {
namespace {

constexpr std::array kNames{"portable", "avx2", "avx2-vaes", "avx512", "avx512-vaes-ifma"};
constexpr std::array kTables{&portable_kernels, &avx2_kernels, &avx2_vaes_kernels, &avx512_kernels,
                             &avx512_vaes_kernels};

// Older compilers have no name for VAES in __builtin_cpu_supports.
bool has_vaes() noexcept {
  unsigned features[4] = {};
  __get_cpuid_count(7, 0, &features[0], &features[1], &features[2], &features[3]);
  return (features[2] & bit_VAES) != 0 && (features[2] & bit_VPCLMULQDQ) != 0;
}

bool can_run(Level level) noexcept {
  __builtin_cpu_init();
  switch (level) {
    case Level::kPortable:
      return true;
    case Level::kAvx2:
      return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
             __builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul") &&
             __builtin_cpu_supports("popcnt");
    case Level::kAvx2Vaes:
      return can_run(Level::kAvx2) && has_vaes();
    case Level::kAvx512:
      return can_run(Level::kAvx2) && __builtin_cpu_supports("avx512f") &&
             __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
             __builtin_cpu_supports("avx512vl");
    case Level::kAvx512Vaes:
      return can_run(Level::kAvx512) && has_vaes() && __builtin_cpu_supports("avx512ifma");
  }
  return false;
}

Level best_level() noexcept {
  size_t best = kNames.size() - 1;
  while (!can_run(static_cast<Level>(best))) --best;
  return static_cast<Level>(best);
}

std::atomic<Level> chosen{best_level()};

}  // namespace

Level level() { return chosen.load(std::memory_order_relaxed); }
const Kernels& kernels() { return *kTables[static_cast<size_t>(level())]; }

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (can_run(static_cast<Level>(i))) names.emplace_back(kNames[i]);
  }
  return names;
}

void use_instruction_set(const std::string& name) {
  const auto found = static_cast<Level>(std::ranges::find(kNames, name) - kNames.begin());
  if (!can_run(found)) {
    throw std::invalid_argument("this CPU has no instruction set '" + name + "'; its best is '" +
                                instruction_sets().back() + "'");
  }
  chosen = found;
}

}  // namespace obliq::simd
