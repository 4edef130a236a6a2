#include "primitives/matrix.h"

#include <algorithm>
#include <array>

#include "base/threads.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

void gemm(const simd::Gemm<i16>& product) { simd::kernels().gemm_narrow(product); }
void gemm(const simd::Gemm<u64>& product) { simd::kernels().gemm_wide(product); }

struct Part {
  size_t matrix;
  size_t row;
  size_t rows;
  size_t column;
  size_t columns;
};

// Calls body(part) for the parts of the result, side by side.
template <class Body>
void for_each_part(const MatrixShape& shape, size_t rows, size_t columns, Body body) {
  constexpr size_t kWorkPerTask = size_t{1} << 20;
  const size_t row_tiles = ceil_div(shape.rows, rows);
  const size_t column_tiles = ceil_div(shape.columns, columns);
  const size_t tiles = shape.batch * row_tiles * column_tiles;
  const size_t per_task = ceil_div(
      kWorkPerTask, std::min(rows, shape.rows) * shape.inner * std::min(columns, shape.columns));
  parallel_for(ceil_div(tiles, per_task), [&](size_t task) {
    for (size_t tile = task * per_task; tile < std::min(tiles, (task + 1) * per_task); ++tile) {
      const size_t row = tile / column_tiles % row_tiles * rows;
      const size_t column = tile % column_tiles * columns;
      body(Part{tile / (row_tiles * column_tiles), row, std::min(rows, shape.rows - row), column,
                std::min(columns, shape.columns - column)});
    }
  });
}

// A product with a few columns, where limbs would be mostly padding.
template <class Right>
void multiply_directly(const MatrixShape& shape, const PlainModulus& modulus, const Part& part,
                       const u64* left, const Right* right, u64* result) {
  constexpr size_t kTerms = 4096;  // products of 112 bits
  for (size_t row = 0; row < part.rows; ++row) {
    for (size_t column = 0; column < part.columns; ++column) {
      u64& out = result[row * shape.columns + column];
      for (size_t first = 0; first < shape.inner; first += kTerms) {
        u128 sum = (u128{modulus.value()} << 69) + out;
        for (size_t k = first; k < std::min(first + kTerms, shape.inner); ++k) {
          const auto factor = static_cast<i64>(right[k * shape.columns + column]);
          sum += static_cast<u128>(static_cast<__int128>(factor) *
                                   static_cast<i64>(left[row * shape.inner + k]));
        }
        out = modulus.reduce(sum);
      }
    }
  }
}

// Some rows of the left factor, each cut into limbs.
class LeftLimbs {
 public:
  LeftLimbs(const MatrixShape& shape, const PlainModulus& modulus, const u64* left, size_t rows)
      : modulus_(modulus),
        rows_(rows),
        inner_(shape.inner),
        count_(ceil_div(std::min(shape.ring + 1, modulus.bits()), kBits)),
        padded_rows_(round_up(rows * count_, simd::LimbGemm::kRowUnit)),
        limbs_(padded_rows_ * round_up(inner_, 2), 0) {
    constexpr i64 kLowest = -511;
    i64 offset = 0;
    for (size_t limb = 0; limb < count_; ++limb) offset = offset * (1 << kBits) - kLowest;
    const u64 prime = modulus.value();
    const u64 most = low_mask(count_ * kBits);
    for (size_t at = 0; at < rows * count_; ++at) {
      simd::for_each(inner_, [=, in = left + at / count_ * inner_, shift = at % count_ * kBits,
                              out = &limbs_[at * round_up(inner_, 2)]](size_t k) {
        // A residue that is too large for the limbs stands for a negative value.
        const u64 sum = in[k] + static_cast<u64>(offset);
        const u64 raised = sum - (prime & spread((most - sum) >> 63));
        out[k] = static_cast<i16>(static_cast<i64>((raised >> shift) & low_mask(kBits)) + kLowest);
      });
    }
  }

  // result += 2^shift * these rows * right.
  void multiply_add(const i16* right, size_t right_stride, size_t columns, unsigned shift,
                    u64* result, size_t stride) const {
    const PlainModulus modulus = modulus_;
    Buffer<i64> sums(padded_rows_ * columns, 0);
    simd::kernels().gemm_limbs(
        {limbs_.data(), right, sums.data(), padded_rows_, inner_, columns, right_stride});
    const PlainModulus::Factor weight = modulus.factor(u64{1} << shift);
    for (size_t row = 0; row < rows_; ++row) {
      for (size_t column = 0; column < columns; ++column) {
        const i64* own = &sums[row * count_ * columns + column];
        u128 sum = 0;
        for (size_t limb = count_; limb-- > 0;) {
          sum = (sum << kBits) + static_cast<u128>(own[limb * columns]);
        }
        u64 term = modulus.reduce(sum + (u128{modulus.value()} << 64));
        if (shift > 0) term = modulus.multiply(term, weight);
        result[row * stride + column] = modulus.add(result[row * stride + column], term);
      }
    }
  }

 private:
  static constexpr unsigned kBits = simd::LimbGemm::kLimbBits;

  const PlainModulus& modulus_;
  size_t rows_;
  size_t inner_;
  size_t count_;
  size_t padded_rows_;
  Buffer<i16> limbs_;  // [row][limb][inner]
};

void multiply_by_limbs(const MatrixShape& shape, const PlainModulus& modulus, const Part& part,
                       const u64* left, const i16* right, u64* result) {
  LeftLimbs(shape, modulus, left, part.rows)
      .multiply_add(right, shape.columns, part.columns, 0, result, shape.columns);
}

// A wide right value is at most 2^bits in size, and is cut into signed limbs of 16 bits.
void multiply_by_limbs(const MatrixShape& shape, const PlainModulus& modulus, const Part& part,
                       const u64* left, const u64* right, u64* result) {
  const LeftLimbs limbs(shape, modulus, left, part.rows);
  Buffer<i16> digits(shape.inner * part.columns);
  for (unsigned shift = 0; shift < modulus.bits() + 2; shift += 16) {
    for (size_t k = 0; k < shape.inner; ++k) {
      simd::for_each(part.columns, [shift, in = right + k * shape.columns,
                                    out = &digits[k * part.columns]](size_t i) {
        out[i] = static_cast<i16>(((in[i] + 0x8000800080008000) >> shift) ^ 0x8000);
      });
    }
    limbs.multiply_add(digits.data(), part.columns, part.columns, shift, result, shape.columns);
  }
}

// A product of one row uses each right value once, so it reads them in their order and packs none.
constexpr size_t kStripColumns = 768;
constexpr size_t kTermsOfASum = 4096;
// A signed limb, a weight of 16 bits and so many terms fit the 53 bits of a double.
constexpr unsigned kRowLimbBits = 26;

bool is_one_row(const MatrixShape& shape, unsigned bits) {
  constexpr size_t kFewestColumns = 16;
  return shape.rows == 1 && shape.columns >= kFewestColumns && bits <= 2 * kRowLimbBits;
}

u64 added(const PlainModulus& modulus, u64 residue, __int128 sum) {
  if (!modulus.is_prime()) return residue + static_cast<u64>(sum);
  return modulus.reduce((u128{modulus.value()} << 69) + static_cast<u128>(sum) + residue);
}

template <size_t kLimbs>
void multiply_row(const PlainModulus& modulus, const u64* left, size_t depth, const i16* right,
                  size_t stride, size_t columns, u64* result) {
  constexpr size_t kRows = 4;
  constexpr size_t kInALine = 32;
  alignas(64) double sums[kLimbs][kStripColumns] = {};
  for (size_t k = 0; k < depth; k += kRows) {
    std::array<std::array<double, kRows>, kLimbs> limbs{};
    std::array<const i16*, kRows> rows{};
    for (size_t i = 0; i < kRows; ++i) {
      rows[i] = right + std::min(k + i, depth - 1) * stride;
      const u64 share = k + i < depth ? left[k + i] : 0;
      const i64 value =
          modulus.is_prime() ? modulus.centred(share) : sign_extend(share, modulus.bits());
      const i64 low = sign_extend(static_cast<u64>(value), kRowLimbBits);
      limbs[0][i] = static_cast<double>(low);
      if constexpr (kLimbs > 1) limbs[1][i] = static_cast<double>((value - low) >> kRowLimbBits);
      const i16* ahead = right + std::min(k + i + 2 * kRows, depth - 1) * stride;
      for (size_t column = 0; column < columns; column += kInALine)
        __builtin_prefetch(ahead + column);
    }
    simd::for_each(columns, [limbs, rows, out = &sums[0][0]](size_t column) {
#pragma GCC unroll 2
      for (size_t limb = 0; limb < kLimbs; ++limb) {
        out[limb * kStripColumns + column] +=
            (limbs[limb][0] * rows[0][column] + limbs[limb][1] * rows[1][column]) +
            (limbs[limb][2] * rows[2][column] + limbs[limb][3] * rows[3][column]);
      }
    });
  }
  for (size_t column = 0; column < columns; ++column) {
    __int128 sum = 0;
    for (size_t limb = kLimbs; limb-- > 0;) {
      sum = sum * (i64{1} << kRowLimbBits) + static_cast<i64>(sums[limb][column]);
    }
    result[column] = added(modulus, result[column], sum);
  }
}

void multiply_row(const PlainModulus& modulus, const u64* left, size_t depth, const i16* right,
                  size_t stride, size_t columns, u64* result) {
  const auto kernel = modulus.bits() <= kRowLimbBits ? multiply_row<1> : multiply_row<2>;
  kernel(modulus, left, depth, right, stride, columns, result);
}

// Modulo a prime, both factors are below 2^52 in size.
void multiply_row(const PlainModulus& modulus, const u64* left, size_t depth, const u64* right,
                  size_t stride, size_t columns, u64* result) {
  std::array<__int128, kStripColumns> sums;
  std::fill_n(sums.begin(), columns, 0);
  for (size_t k = 0; k < depth; k += 2) {
    const auto first = static_cast<i64>(left[k]);
    const i64 second = k + 1 < depth ? static_cast<i64>(left[k + 1]) : 0;
    const u64* even = right + k * stride;
    const u64* odd = k + 1 < depth ? even + stride : even;
    for (size_t i = 0; i < columns; ++i) {
      sums[i] += static_cast<__int128>(first) * static_cast<i64>(even[i]) +
                 static_cast<__int128>(second) * static_cast<i64>(odd[i]);
    }
  }
  for (size_t i = 0; i < columns; ++i) result[i] = added(modulus, result[i], sums[i]);
}

template <class Right>
void multiply_one_row(const MatrixShape& shape, const PlainModulus& modulus, const u64* left,
                      const Right* right, u64* result) {
  // A tall matrix is cut in two at the least, so that two threads can read it.
  const size_t strip = shape.inner > kStripColumns / 2
                           ? std::min(kStripColumns, ceil_div(shape.columns, 2))
                           : kStripColumns;
  for_each_part(shape, 1, strip, [&](const Part& part) {
    for (size_t k = 0; k < shape.inner; k += kTermsOfASum) {
      const size_t row = part.matrix * shape.inner + k;
      multiply_row(modulus, left + row, std::min(kTermsOfASum, shape.inner - k),
                   right + row * shape.columns + part.column, shape.columns, part.columns,
                   result + part.matrix * shape.columns + part.column);
    }
  });
}

}  // namespace

template <class Right>
void multiply_add(const MatrixShape& shape, const u64* left, const Right* right, u64* result) {
  if (std::is_same_v<Right, i16> && is_one_row(shape, shape.ring)) {
    return multiply_one_row(shape, PlainModulus(shape.ring), left, right, result);
  }
  for_each_part(shape, 64, 384, [&](const Part& part) {
    const size_t row = part.matrix * shape.rows + part.row;
    gemm(simd::Gemm<Right>{left + row * shape.inner,
                           right + part.matrix * shape.inner * shape.columns + part.column,
                           result + row * shape.columns + part.column, part.rows, shape.inner,
                           part.columns, shape.columns, shape.ring});
  });
}

template <class Right>
void multiply_add(const MatrixShape& shape, const PlainModulus& modulus, const u64* left,
                  const Right* right, u64* result) {
  if (!modulus.is_prime()) return multiply_add(shape, left, right, result);
  if (is_one_row(shape, modulus.bits()))
    return multiply_one_row(shape, modulus, left, right, result);
  constexpr size_t kFewColumns = 4;
  for_each_part(shape, 32, 256, [&](const Part& part) {
    const size_t row = part.matrix * shape.rows + part.row;
    const u64* own_left = left + row * shape.inner;
    const Right* own_right = right + part.matrix * shape.inner * shape.columns + part.column;
    u64* own_result = result + row * shape.columns + part.column;
    if (part.columns <= kFewColumns) {
      multiply_directly(shape, modulus, part, own_left, own_right, own_result);
    } else {
      multiply_by_limbs(shape, modulus, part, own_left, own_right, own_result);
    }
  });
}

Words windows_of(const MatrixShape& shape, std::span<const size_t> shifts, const u64* left) {
  const size_t width = shape.inner / shifts.size();
  Words windows(shape.batch * shape.rows * shape.inner);
  u64* out = windows.data();
  for (size_t matrix = 0; matrix < shape.batch; ++matrix) {
    const u64* rows = left + matrix * (shape.rows + shifts.back()) * width;
    for (size_t row = 0; row < shape.rows; ++row) {
      for (const size_t shift : shifts) out = std::copy_n(rows + (row + shift) * width, width, out);
    }
  }
  return windows;
}

template void multiply_add(const MatrixShape&, const u64*, const i16*, u64*);
template void multiply_add(const MatrixShape&, const u64*, const u64*, u64*);
template void multiply_add(const MatrixShape&, const PlainModulus&, const u64*, const i16*, u64*);
template void multiply_add(const MatrixShape&, const PlainModulus&, const u64*, const u64*, u64*);

}  // namespace obliq
