#include "simd/dispatch.h"

#include <algorithm>
#include <atomic>

namespace obliq::simd {
namespace {

constexpr std::array kNames{"portable", "avx2", "avx512", "avx512-vaes-ifma"};
constexpr std::array kTables{&portable_kernels, &avx2_kernels, &avx512_kernels, &vaes_kernels};

Level best_level() noexcept {
  __builtin_cpu_init();
  if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
        __builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul") &&
        __builtin_cpu_supports("popcnt"))) {
    return Level::kPortable;
  }
  if (!(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))) {
    return Level::kAvx2;
  }
  // Every processor with IFMA and VPCLMULQDQ has VAES, which older compilers cannot ask for.
  return __builtin_cpu_supports("avx512ifma") && __builtin_cpu_supports("vpclmulqdq")
             ? Level::kVaes
             : Level::kAvx512;
}

std::atomic<Level> chosen{best_level()};

}  // namespace

Level level() { return chosen.load(std::memory_order_relaxed); }
const Kernels& kernels() { return *kTables[static_cast<size_t>(level())]; }

std::vector<std::string> instruction_sets() {
  return {kNames.begin(), kNames.begin() + static_cast<size_t>(best_level()) + 1};
}

void use_instruction_set(const std::string& name) {
  const auto names = instruction_sets();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw std::invalid_argument("this CPU has no instruction set '" + name + "'; its best is '" +
                                names.back() + "'");
  }
  chosen = static_cast<Level>(found - names.begin());
}

}  // namespace obliq::simd
