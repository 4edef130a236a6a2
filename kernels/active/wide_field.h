// GF(2^128), as the pairs low + high * y over GF(2^64), with y^2 = y + x^61. In this form the
// vector kernels of the smaller field serve it too.
#pragma once

#include "simd/dispatch.h"

namespace obliq::active::wide {

inline constexpr u64 kConstant = u64{1} << 61;

// The sum of the 64 conjugates of an element of GF(2^64).
consteval u64 trace(u64 value) {
  u64 sum = 0;
  for (unsigned conjugate = 0; conjugate < 64; ++conjugate) {
    sum ^= value;
    u64 square = 0;
    for (unsigned bit = 64; bit-- > 0;) {
      square = (square << 1) ^ (spread(square >> 63) & 0x1b) ^ (spread(value >> bit) & value);
    }
    value = square;
  }
  return sum;
}
static_assert(trace(kConstant) == 1, "y^2 + y + c is irreducible only if the trace of c is 1");

// The sum of each value times the low word of its factor.
inline Block dot(const Block* factors, const Block* values, size_t count) {
  return simd::kernels().field_dot(factors, values, ~Block{}, count);
}

inline Block times_y(Block value) {
  const Block constant{kConstant, 0};
  const Block high{value[1], 0};
  return Block{dot(&constant, &high, 1)[0], value[0] ^ value[1]};
}

// An element and its multiple by y. The `dot` of a factor's two words with these is the product.
using Multiples = std::array<Block, 2>;
inline Multiples multiples_of(Block value) { return {value, times_y(value)}; }

inline Block times(Block factor, const Multiples& value) {
  const std::array words{factor, Block{factor[1], 0}};
  return dot(words.data(), value.data(), words.size());
}

}  // namespace obliq::active::wide
