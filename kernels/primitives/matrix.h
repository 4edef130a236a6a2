// Batched integer matrix products in the clear.
#pragma once

#include "primitives/plain_modulus.h"

namespace obliq {

struct MatrixShape {
  size_t batch;
  size_t rows;
  size_t inner;
  size_t columns;
  unsigned ring;
};

// result += left * right, modulo 2^ring. Right is i16 or u64.
template <class Right>
void multiply_add(const MatrixShape& shape, const u64* left, const Right* right, u64* result);

// The same modulo a triple's modulus. For a prime, the left values are residues that have
// `shape.ring` bits when they are centred, and the right ones are signed.
template <class Right>
void multiply_add(const MatrixShape& shape, const PlainModulus& modulus, const u64* left,
                  const Right* right, u64* result);

// For each row r of `shape`, the rows r + shift of `left` side by side. `left` has as many more
// rows in each matrix as the last shift, and shape.inner / shifts.size() columns.
Words windows_of(const MatrixShape& shape, std::span<const size_t> shifts, const u64* left);

}  // namespace obliq
