// Batched integer matrix products in the clear.
#pragma once

#include "base/types.h"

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

}  // namespace obliq
