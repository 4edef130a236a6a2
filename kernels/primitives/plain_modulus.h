// The modulus of a matrix triple: 2^bits, or a prime just below that, which has slots.
#pragma once

#include "base/buffer.h"

namespace obliq {

// A residue is any word for a power of two, and one below the prime for a prime.
class PlainModulus {
 public:
  // Shoup's multiplication of any word by a constant, modulo a prime.
  struct Factor {
    u64 value;
    u64 quotient;
    // The result is below twice the prime.
    u64 lazy(u64 x, u64 prime) const {
      return x * value - static_cast<u64>((u128{x} * quotient) >> 64) * prime;
    }
  };

  explicit PlainModulus(unsigned bits) : bits_(bits) {}
  // The largest prime of that many bits that is 1 modulo 2 * slots. Throws PlanError if none is.
  static PlainModulus with_slots(unsigned bits, size_t slots);

  unsigned bits() const { return bits_; }
  bool is_prime() const { return prime_ != 0; }
  u64 value() const { return is_prime() ? prime_ : u64{1} << bits_; }

  // From any value of `bits` bits, or any sum of two residues.
  u64 fold(u64 x) const { return x - (prime_ & spread(~(x - prime_) >> 63)); }
  u64 add(u64 a, u64 b) const { return fold(a + b); }
  u64 subtract(u64 a, u64 b) const { return fold(a + prime_ - b); }
  u64 negate_if(u64 bit, u64 x) const { return x ^ ((x ^ subtract(0, x)) & spread(bit)); }
  // A residue within 2^-72 of uniform, from a uniform pair of words.
  u64 from_pad(const u64* pad) const {
    const u128 low = u128{pad[0]} * value();
    return static_cast<u64>((u128{pad[1]} * value() + (low >> 64)) >> 64);
  }
  // Uniform residues, from the operating system's randomness.
  Words draw(size_t count) const;

  // The rest is for primes alone.
  i64 centred(u64 x) const {
    return static_cast<i64>(x - (prime_ & spread((prime_ / 2 - x) >> 63)));
  }
  u64 from_signed(i64 x) const {
    return static_cast<u64>(x) + (prime_ & spread(static_cast<u64>(x) >> 63));
  }
  Factor factor(u64 x) const {
    return {x % prime_, static_cast<u64>((u128{x % prime_} << 64) / prime_)};
  }
  u64 multiply(u64 x, Factor by) const { return fold(by.lazy(x, prime_)); }
  u64 reduce(u128 x) const {
    return add(multiply(static_cast<u64>(x), one_), multiply(static_cast<u64>(x >> 64), word_));
  }
  u64 power(u64 base, u64 exponent) const;

 private:
  unsigned bits_;
  u64 prime_ = 0;
  Factor one_{};
  Factor word_{};  // 2^64
};

}  // namespace obliq
