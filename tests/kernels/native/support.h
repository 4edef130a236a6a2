// What the native tests share.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq::test {

// Repeatable test data.
template <class T>
std::vector<T> random_values(size_t count, u64 seed) {
  std::vector<T> values(count);
  if (count > 0) Prg(Block{seed, 0}).fill(values.data(), count * sizeof(T));
  return values;
}

inline std::vector<u32> random_residues(size_t count, u32 prime, u64 seed) {
  auto values = random_values<u32>(count, seed);
  for (u32& value : values) value %= prime;
  return values;
}

inline bool same(Block a, Block b) { return a[0] == b[0] && a[1] == b[1]; }

// Ends on the default one.
template <class Body>
void on_each_instruction_set(Body body) {
  for (const std::string& name : simd::instruction_sets()) {
    CAPTURE(name);
    simd::use_instruction_set(name);
    body();
  }
}

// For a count of independent events. By Bernstein's inequality it is refused wrongly with
// probability below 2 / e^40 < 1e-17.
inline bool plausible(size_t count, double expected) {
  return std::abs(static_cast<double>(count) - expected) < std::sqrt(80 * expected) + 80.0 / 3;
}

// Whether values below `bound` spread evenly over eight equal ranges.
template <class T>
bool evenly_spread(const std::vector<T>& values, u128 bound) {
  std::array<size_t, 8> counts{};
  for (const T value : values)
    ++counts.at(static_cast<size_t>(u128{value} * counts.size() / bound));
  const double expected = static_cast<double>(values.size()) / counts.size();
  return values.size() >= 4096 &&
         std::ranges::all_of(counts, [&](size_t count) { return plausible(count, expected); });
}

}  // namespace obliq::test
