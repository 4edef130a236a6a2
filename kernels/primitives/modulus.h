// Arithmetic modulo 2^bits or the prime 2^61 - 1, in one form without branches, so that a loop
// over either vectorises.
#pragma once

#include "base/types.h"

namespace obliq {

// A residue is any word for a power of two, and one below 2^61 + 8 for the prime. Seven residues
// may be summed before `reduce`.
class Modulus {
 public:
  static constexpr unsigned kPrimeBits = 61;
  static constexpr u64 kPrime = low_mask(kPrimeBits);

  static constexpr Modulus power_of_two(unsigned bits) { return {bits, 0}; }
  static constexpr Modulus prime() { return {kPrimeBits, kPrime}; }

  constexpr unsigned bits() const { return bits_; }
  constexpr bool is_prime() const { return prime_ != 0; }

  // Any word to a residue.
  constexpr u64 reduce(u64 x) const { return x - (x & high_) + ((x & high_) >> kPrimeBits); }
  constexpr u64 add(u64 a, u64 b) const { return reduce(a + b); }
  constexpr u64 subtract(u64 a, u64 b) const { return reduce(a + 2 * prime_ - b); }
  constexpr u64 multiply(u64 a, u64 b) const {
    const u128 product = u128{a} * b;
    return add(reduce(static_cast<u64>(product)),
               static_cast<u64>(product >> 64) * (high_ != 0 ? 8 : 0));
  }
  // The form that is sent: its low `bits` bits are the least residue.
  constexpr u64 least(u64 x) const { return x >= prime_ ? x - prime_ : x; }

 private:
  constexpr Modulus(unsigned bits, u64 prime)
      : bits_(bits), prime_(prime), high_(prime != 0 ? ~prime : 0) {}

  unsigned bits_;
  u64 prime_;
  u64 high_;  // the bits that fold back, since 2^61 = 1
};

}  // namespace obliq
