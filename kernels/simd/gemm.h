// A blocked integer matrix product. Its time does not depend on the values. For kernels.cpp alone.
#pragma once

#include "simd/kernels.h"
#include "simd/vector.h"

namespace obliq::simd {
namespace {

inline constexpr size_t kPanelVectors = kVectorBytes == 64 ? 4 : 2;
inline constexpr size_t kPanelColumns = kPanelVectors * kLanes64;
inline constexpr size_t kPanelDepth = 64;

struct Panel {
  alignas(64) u64 values[kPanelDepth][kPanelColumns];
  size_t depth;
  size_t columns;
};

template <bool kFitsIfma>
V64 multiply_add(V64 sum, V64 a, V64 b) {
#ifdef __AVX512IFMA__
  if constexpr (kFitsIfma) return (V64)_mm512_madd52lo_epu64((__m512i)sum, (__m512i)a, (__m512i)b);
#endif
  return sum + a * b;
}

template <size_t kRows, bool kFitsIfma>
void multiply_panel(const u64* left, size_t inner, const Panel& panel, u64* result, size_t stride) {
  V64 sums[kRows][kPanelVectors] = {};
  for (size_t k = 0; k < panel.depth; ++k) {
#pragma GCC unroll 4
    for (size_t row = 0; row < kRows; ++row) {
      const V64 factor = V64{} + left[row * inner + k];
#pragma GCC unroll 4
      for (size_t v = 0; v < kPanelVectors; ++v) {
        sums[row][v] = multiply_add<kFitsIfma>(sums[row][v], factor,
                                               load<V64>(panel.values[k] + v * kLanes64));
      }
    }
  }
#pragma GCC unroll 4
  for (size_t row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kPanelVectors; ++v) {
      const size_t first = v * kLanes64;
      const V64 sum = sums[row][v];
      if (first + kLanes64 <= panel.columns) {
        store(result + row * stride + first, load<V64>(result + row * stride + first) + sum);
      } else {
        for (size_t i = first; i < panel.columns; ++i) result[row * stride + i] += sum[i - first];
      }
    }
  }
}

template <class Right>
void fill_panel(Panel& panel, const Right* right, size_t stride) {
  for (size_t k = 0; k < panel.depth; ++k) {
    const Right* row = right + k * stride;
    if (panel.columns == kPanelColumns) {
      for (size_t i = 0; i < kPanelColumns; ++i) panel.values[k][i] = static_cast<u64>(row[i]);
    } else {
      for (size_t i = 0; i < kPanelColumns; ++i) {
        panel.values[k][i] = i < panel.columns ? static_cast<u64>(row[i]) : 0;
      }
    }
  }
}

template <bool kFitsIfma, class Right>
void multiply_blocked(const Gemm<Right>& product) {
  Panel panel;
  for (size_t k = 0; k < product.inner; k += kPanelDepth) {
    panel.depth = smaller(product.inner - k, kPanelDepth);
    for (size_t column = 0; column < product.columns; column += kPanelColumns) {
      panel.columns = smaller(product.columns - column, kPanelColumns);
      fill_panel(panel, product.right + k * product.stride + column, product.stride);
      for (size_t row = 0; row < product.rows;) {
        const bool whole = row + 4 <= product.rows;
        (whole ? multiply_panel<4, kFitsIfma>
               : multiply_panel<1, kFitsIfma>)(product.left + row * product.inner + k,
                                               product.inner, panel,
                                               product.result + row * product.stride + column,
                                               product.stride);
        row += whole ? 4 : 1;
      }
    }
  }
}

// A panel would be mostly padding.
template <class Right>
void multiply_by_column(const Gemm<Right>& product) {
  for (size_t row = 0; row < product.rows; ++row) {
    const u64* left = product.left + row * product.inner;
    u64 sum = 0;
    for (size_t k = 0; k < product.inner; ++k) sum += left[k] * static_cast<u64>(product.right[k]);
    product.result[row] += sum;
  }
}

template <class Right>
void gemm(const Gemm<Right>& product) {
  if (product.stride == 1) {
    multiply_by_column(product);
  } else if (product.bits <= 52) {
    multiply_blocked<true>(product);
  } else {
    multiply_blocked<false>(product);
  }
}

}  // namespace
}  // namespace obliq::simd
