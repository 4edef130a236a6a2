// How matrix products are laid out in polynomial coefficients, with no rotations.
//
// In each slot, an input polynomial holds a tile of rows x inner values, the rows in the low
// coefficients. A right polynomial holds inner x columns values in Y = X^rows, each column
// reversed, so that the dot product of row r and column c lands on X^r * Y^(c * inner + inner - 1).
// For a convolution, a power of X moves each row to the results that read it.
//
// The right factors are cut into blocks, one for each slot, and a page is the blocks of one RLWE
// product. The left factors are cut into strips of rows. A query multiplies one strip by one page.
#pragma once

#include "correlations/product_tile.h"
#include "primitives/slot_transform.h"
#include "rlwe/product.h"

namespace obliq {

// A signed right factor, stored in one of two widths.
struct RightFactor {
  const i16* narrow = nullptr;
  const u64* wide = nullptr;
};

class MatrixPacking {
 public:
  // Throws PlanError if the tile does not fit the products, or has no secure parameters.
  MatrixPacking(Products products, const Tile& tile);
  // With the cheapest tile that has no slots.
  MatrixPacking(const Products& products, const LinkCost& link);

  const Products& products() const { return products_; }
  const Tile& tile() const { return tile_; }
  const PlainModulus& modulus() const { return modulus_; }
  const rlwe::Layout& layout() const { return layout_; }

  size_t blocks() const { return first_blocks_.back(); }
  size_t pages() const { return ceil_div(blocks(), tile_.slots); }
  size_t strips() const { return ceil_div(products_.rows, strip_rows()); }

  // A member's left factor is [batch][rows + span][inner], its right one
  // [batch][shift][inner][columns], and its result [batch][rows][columns].
  size_t left_size(size_t member) const;
  size_t right_size(size_t member) const;
  size_t result_size(size_t member) const;

  // `rights` has one for each member.
  rlwe::EncodedMatrix encode(size_t page, std::span<const RightFactor> rights) const;
  void write_query(rlwe::Querier& querier, size_t page, size_t strip, std::span<const Words> lefts,
                   u8* query) const;

  // Of a query's result, as [column][slot][row].
  size_t coefficients(size_t strip) const { return used_columns_ * tile_.slots * rows_of(strip); }
  void add_fractions(size_t strip, const Words& fractions, u64* sums) const;
  void decode(size_t strip, u64* coefficients) const;
  void add_results(size_t page, size_t strip, const u64* decoded, std::span<Words> results) const;

 private:
  struct Block {
    size_t member;
    size_t matrix;
    size_t first_inner;
    size_t first_column;
  };

  size_t strip_rows() const { return tile_.rows - products_.span(); }
  size_t rows_of(size_t strip) const {
    return std::min(strip_rows(), products_.rows - strip * strip_rows());
  }
  std::vector<Block> blocks_of(size_t page) const;
  void to_message(i64* coefficients) const;

  Products products_;
  Tile tile_;
  PlainModulus modulus_;
  SlotTransform transform_;
  std::vector<size_t> first_blocks_{0};  // of each member, and their number
  size_t used_columns_ = 0;              // of a block
  rlwe::Layout layout_{};
  u64 message_factor_;
};

}  // namespace obliq
