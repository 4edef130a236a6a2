// Arithmetic modulo a prime below 2^30, written so that loops over it vectorise.
#pragma once

#include <algorithm>
#include <utility>

#include "base/types.h"

namespace obliq::rlwe {

constexpr u32 product_mod(u64 a, u64 b, u32 prime) {
  return static_cast<u32>(a % prime * (b % prime) % prime);
}

constexpr u32 power_mod(u32 base, u64 exponent, u32 prime) {
  u32 power = 1;
  for (; exponent > 0; exponent /= 2, base = product_mod(base, base, prime)) {
    if (exponent % 2 == 1) power = product_mod(power, base, prime);
  }
  return power;
}

// By Euclid's algorithm, whose divisions are few and narrow. All its arguments are public.
constexpr u32 inverse_mod(u64 value, u32 prime) {
  u32 larger = prime;
  i64 before = 0;
  i64 factor = 1;
  for (auto rest = static_cast<u32>(value % prime); rest > 1;) {
    before = std::exchange(factor, before - i64{larger / rest} * factor);
    larger = std::exchange(rest, larger % rest);
  }
  return static_cast<u32>(factor < 0 ? factor + prime : factor);
}

// From below 2 * prime to below prime.
constexpr u32 reduce_once(u32 value, u32 prime) { return std::min(value, value - prime); }

// Shoup's multiplication of any 32-bit value by a constant.
class Factor {
 public:
  Factor(u64 factor, u32 prime)
      : factor_(static_cast<u32>(factor % prime)),
        quotient_(static_cast<u32>((u64{factor_} << 32) / prime)),
        prime_(prime) {}
  u32 operator()(u32 value) const {
    const auto estimate = static_cast<u32>((u64{value} * quotient_) >> 32);
    return reduce_once(value * factor_ - estimate * prime_, prime_);
  }
  u32 quotient() const { return quotient_; }

 private:
  u32 factor_;
  u32 quotient_;
  u32 prime_;
};

}  // namespace obliq::rlwe
