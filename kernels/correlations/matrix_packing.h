// How a matrix product is laid out in polynomial coefficients, with no rotations.
//
// An input polynomial holds a tile of rows x inner values, the rows in the low coefficients. A
// weight polynomial holds inner x columns weights in Y = X^rows, each column reversed, so that the
// dot product of row r and column c lands on X^r * Y^(c * inner + inner - 1).
#pragma once

#include "primitives/matrix.h"
#include "rlwe/product.h"

namespace obliq {

class MatrixPacking {
 public:
  // Beyond this the 64-bit fractions of a reply are too coarse.
  static constexpr unsigned kMaxRing = 56;

  // Picks the tile with the least traffic and work, for signed weights of `weight_bits` bits.
  MatrixPacking(const MatrixShape& shape, unsigned weight_bits, bool few_bytes = false);

  const MatrixShape& shape() const { return shape_; }
  unsigned weight_bits() const { return weight_bits_; }
  const rlwe::Layout& layout() const { return layout_; }

  // A unit is one block of rows of one matrix. Rows are numbered through the whole batch.
  size_t units() const { return shape_.batch * blocks(); }
  size_t matrix_of(size_t unit) const { return unit / blocks(); }
  size_t first_row(size_t unit) const {
    return matrix_of(unit) * shape_.rows + unit % blocks() * tile_rows_;
  }

  // `weights` is one inner x columns matrix; only its low `weight_bits` bits count.
  template <class Weight>
  rlwe::EncodedMatrix encode(const Weight* weights) const;
  void write_query(rlwe::Querier& querier, size_t unit, const u64* left, u8* query) const;
  // Adds a unit's fractions to its rows of the result, which start at `result`.
  void add_fractions(size_t unit, const Words& fractions, u64* result) const;

 private:
  size_t blocks() const { return ceil_div(shape_.rows, tile_rows_); }

  MatrixShape shape_;
  unsigned weight_bits_;
  size_t tile_rows_ = 0;
  size_t tile_inner_ = 0;
  size_t tile_columns_ = 0;
  rlwe::Layout layout_{};
};

}  // namespace obliq
