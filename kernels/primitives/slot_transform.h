// Between a polynomial modulo X^N + 1 and its slots, which multiply apart.
//
// Modulo a prime that is 1 mod 2S, X^N + 1 is the product of S factors X^m - z, with m = N / S. A
// slot is the polynomial modulo one factor. With the coefficients written as S rows of m, the
// transform acts on each column alone, so columns that are not wanted can be left out.
#pragma once

#include <vector>

#include "primitives/plain_modulus.h"

namespace obliq {

class SlotTransform {
 public:
  // With one slot it does nothing, and the modulus need not be a prime.
  SlotTransform(const PlainModulus& modulus, size_t slots);

  // Each works in place on the first `width` columns of S rows of residues, `stride` apart.
  void to_slots(u64* values, size_t width, size_t stride) const;
  // It leaves each coefficient S times too large.
  void to_coefficients(u64* values, size_t width, size_t stride) const;

 private:
  PlainModulus modulus_;
  size_t slots_;
  // In bit-reversed order, as those of an NTT.
  std::vector<PlainModulus::Factor> roots_;
  std::vector<PlainModulus::Factor> inverse_roots_;
};

}  // namespace obliq
