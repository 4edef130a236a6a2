// A product with 16-bit weights, from the instruction that multiplies pairs of 16-bit values. Its
// time does not depend on the values. For kernels.cpp alone.
//
// A left value is cut into limbs. The two on top have 16 bits, and their sums may wrap at 2^32,
// since that lies beyond the ring. Those below are short enough for their sums to be exact.
#pragma once

#include "simd/gemm.h"

namespace obliq::simd {
namespace {

inline constexpr size_t kLimbDepth = 128;
inline constexpr unsigned kShortLimbBits = 9;
static_assert((kLimbDepth << kShortLimbBits << 15) <= u64{1} << 31);
inline constexpr size_t kLimbRows = 32;
inline constexpr size_t kPairColumns = kPanelVectors * kLanes32;

inline V32 multiply_pairs(V32 a, V32 b) {
#if defined(__AVX512F__)
  return (V32)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
  return (V32)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
  return (V32)_mm_madd_epi16((__m128i)a, (__m128i)b);
#endif
}

// A word holds one column's weights from two rows.
struct PairPanel {
  alignas(64) u32 values[kLimbDepth / 2][kPairColumns];
  size_t depth;
  size_t columns;
};

[[gnu::always_inline]] inline void fill_pairs(PairPanel& panel, const i16* right, size_t stride,
                                              size_t columns) {
  for (size_t k = 0; k < panel.depth; k += 2) {
    const i16* even = right + k * stride;
    const i16* odd = k + 1 < panel.depth ? even + stride : even;  // meets limbs of 0
    u32* __restrict out = panel.values[k / 2];
    for (size_t i = 0; i < columns; ++i) {
      out[i] = static_cast<u16>(even[i]) | static_cast<u32>(odd[i]) << 16;
    }
    for (size_t i = columns; i < kPairColumns; ++i) out[i] = 0;
  }
}

// A whole panel gets a loop of a known length.
[[gnu::always_inline]] inline void load_panel(PairPanel& panel, const i16* right, size_t stride,
                                              size_t columns_left) {
  panel.columns = smaller(columns_left, kPairColumns);
  if (panel.columns == kPairColumns) {
    fill_pairs(panel, right, stride, kPairColumns);
  } else {
    fill_pairs(panel, right, stride, panel.columns);
  }
}

template <size_t kShort>
struct Limbs {
  static constexpr unsigned kTopShift = kShort * kShortLimbBits;
  u16 values[kShort + 2][kLimbDepth];

  void cut(const u64* left, size_t depth) {
    for (size_t k = 0; k < depth; ++k) {
      for (size_t limb = 0; limb < kShort; ++limb) {
        values[limb][k] = left[k] >> limb * kShortLimbBits & ((1U << kShortLimbBits) - 1);
      }
      const auto top = static_cast<u32>(left[k] >> kTopShift);
      values[kShort][k] = static_cast<u16>(top);
      values[kShort + 1][k] = (top + 0x8000) >> 16;  // the limb below is read as signed
    }
    for (size_t limb = 0; depth % 2 == 1 && limb < kShort + 2; ++limb) values[limb][depth] = 0;
  }

  void multiply(const PairPanel& panel, u64* result) const {
    V32 sums[kShort + 2][kPanelVectors] = {};
    for (size_t k = 0; k < panel.depth; k += 2) {
#pragma GCC unroll 6
      for (size_t limb = 0; limb < kShort + 2; ++limb) {
        const V32 pair = broadcast(&values[limb][k]);
#pragma GCC unroll 4
        for (size_t v = 0; v < kPanelVectors; ++v) {
          sums[limb][v] += multiply_pairs(pair, load<V32>(panel.values[k / 2] + v * kLanes32));
        }
      }
    }
    std::int32_t parts[kShort + 1][kPairColumns];
#pragma GCC unroll 4
    for (size_t v = 0; v < kPanelVectors; ++v) {
      sums[kShort][v] += sums[kShort + 1][v] << 16;
#pragma GCC unroll 5
      for (size_t limb = 0; limb <= kShort; ++limb) {
        store(parts[limb] + v * kLanes32, sums[limb][v]);
      }
    }
    for (size_t i = 0, columns = panel.columns; i < columns; ++i) {
      for (size_t limb = 0; limb <= kShort; ++limb) {
        result[i] += static_cast<u64>(parts[limb][i]) << limb * kShortLimbBits;
      }
    }
  }
};

template <size_t kShort = 0>
void multiply_limbs(const Gemm<i16>& product) {
  if constexpr (Limbs<kShort>::kTopShift < 32) {
    if (product.bits > Limbs<kShort>::kTopShift + 32) return multiply_limbs<kShort + 1>(product);
  }
  Limbs<kShort> limbs[kLimbRows];
  PairPanel panel;
  for (size_t first = 0; first < product.rows; first += kLimbRows) {
    const size_t rows = smaller(product.rows - first, kLimbRows);
    for (size_t k = 0; k < product.inner; k += kLimbDepth) {
      panel.depth = smaller(product.inner - k, kLimbDepth);
      for (size_t row = 0; row < rows; ++row) {
        limbs[row].cut(product.left + (first + row) * product.inner + k, panel.depth);
      }
      for (size_t column = 0; column < product.columns; column += kPairColumns) {
        load_panel(panel, product.right + k * product.stride + column, product.stride,
                   product.columns - column);
        for (size_t row = 0; row < rows; ++row) {
          limbs[row].multiply(panel, product.result + (first + row) * product.stride + column);
        }
      }
    }
  }
}

inline void gemm_narrow(const Gemm<i16>& product) {
#ifdef __AVX512IFMA__
  if (product.bits <= 52) return gemm(product);
#endif
  (product.stride == 1 ? multiply_by_column<i16> : multiply_limbs<>)(product);
}

// With the largest limbs and weights, a panel's sums just reach -2^31.
inline void multiply_limb_rows(const i16* left, size_t left_stride, const PairPanel& panel,
                               i64* result, size_t stride) {
  constexpr size_t kRows = LimbGemm::kRowUnit;
  static_assert((kLimbDepth << (LimbGemm::kLimbBits - 1) << 15) <= u64{1} << 31);
  V32 sums[kRows][kPanelVectors] = {};
  for (size_t k = 0; k < panel.depth; k += 2) {
#pragma GCC unroll 4
    for (size_t row = 0; row < kRows; ++row) {
      const V32 pair = broadcast(left + row * left_stride + k);
#pragma GCC unroll 4
      for (size_t v = 0; v < kPanelVectors; ++v) {
        sums[row][v] += multiply_pairs(pair, load<V32>(panel.values[k / 2] + v * kLanes32));
      }
    }
  }
  std::int32_t parts[kRows][kPairColumns];
#pragma GCC unroll 4
  for (size_t row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kPanelVectors; ++v) store(parts[row] + v * kLanes32, sums[row][v]);
  }
  for (size_t row = 0; row < kRows; ++row) {
    i64* out = result + row * stride;
    if (panel.columns == kPairColumns) {
      using Half [[gnu::vector_size(kVectorBytes / 2)]] = std::int32_t;
      using Wide [[gnu::vector_size(kVectorBytes)]] = i64;
      for (size_t i = 0; i < kPairColumns; i += kLanes64) {
        store(out + i,
              load<Wide>(out + i) + __builtin_convertvector(load<Half>(parts[row] + i), Wide));
      }
    } else {
      for (size_t i = 0, columns = panel.columns; i < columns; ++i) out[i] += parts[row][i];
    }
  }
}

inline constexpr size_t kLineColumns = 64 / sizeof(i16);

// A panel reads a little of many rows, which no processor foresees.
inline void prefetch_next_line(const LimbGemm& product, size_t k, size_t column) {
  column += kLineColumns;
  for (size_t row = k; row < smaller(k + kLimbDepth, product.inner); ++row) {
    __builtin_prefetch(product.right + row * product.stride + smaller(column, product.columns - 1),
                       0, 2);
  }
}

inline void gemm_limbs(const LimbGemm& product) {
  const size_t left_stride = product.inner + product.inner % 2;
  PairPanel panel;
  for (size_t k = 0; k < product.inner; k += kLimbDepth) {
    panel.depth = smaller(product.inner - k, kLimbDepth);
    for (size_t column = 0; column < product.columns; column += kPairColumns) {
      load_panel(panel, product.right + k * product.stride + column, product.stride,
                 product.columns - column);
      if (column % kLineColumns == 0) prefetch_next_line(product, k, column);
      for (size_t row = 0; row < product.rows; row += LimbGemm::kRowUnit) {
        multiply_limb_rows(product.left + row * left_stride + k, left_stride, panel,
                           product.result + row * product.columns + column, product.columns);
      }
    }
  }
}

}  // namespace
}  // namespace obliq::simd
