// Picks the vector path at run time.
#pragma once

#include <string>
#include <vector>

#include "simd/kernels.h"

namespace obliq::simd {

enum class Level : u8 { kPortable, kAvx2, kAvx2Vaes, kAvx512, kAvx512Vaes };

Level level();
const Kernels& kernels();

// The names of the paths that this CPU can run, the default last.
std::vector<std::string> instruction_sets();
void use_instruction_set(const std::string& name);

namespace detail {

template <class Body>
[[gnu::target("avx2,bmi2,popcnt"), gnu::flatten]] void run_avx2(Body body) {
  body();
}

template <class Body>
[[gnu::target("avx2,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] void
run_avx512(Body body) {
  body();
}

}  // namespace detail

// Runs plain C++ that the compiler has vectorised for each path. Capture by value, or stores
// may alias the captures and keep loops scalar.
template <class Body>
void vectorised(Body body) {
  const Level current = level();
  if (current >= Level::kAvx512) {
    detail::run_avx512(body);
  } else if (current >= Level::kAvx2) {
    detail::run_avx2(body);
  } else {
    body();
  }
}

// Calls body(0) .. body(count - 1), which must not depend on each other.
template <class Body>
void for_each(size_t count, Body body) {
  vectorised([=] {
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (size_t i = 0; i < count; ++i) body(i);
  });
}

}  // namespace obliq::simd
