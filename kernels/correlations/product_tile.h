// The matrix products whose triples are made together, and the tile that cuts them up.
#pragma once

#include <optional>
#include <vector>

#include "correlations/link_cost.h"
#include "primitives/plain_modulus.h"
#include "rlwe/ring.h"

namespace obliq {

// A batch of right factors.
struct Matrices {
  size_t batch;
  size_t inner;
  size_t columns;
  auto operator<=>(const Matrices&) const = default;
};

struct Products {
  // Beyond this the 64-bit fractions of a reply are too coarse.
  static constexpr unsigned kMaxBits = 56;

  std::vector<Matrices> members;
  size_t rows;    // of each result
  unsigned bits;  // of the modulus
  // Of the server's signed weights. It is 0 where the right factors are shared.
  unsigned weight_bits = 0;
  // Those whose share of the left factor meets the peer's right factor.
  Parties queriers{true, false};
  // A convolution: result row r is the sum over these of left row r + shift times a matrix of its
  // own. They rise from 0.
  std::vector<size_t> shifts{0};
  // The right factors are the rows of states, whose prime does not depend on the tile.
  bool is_cached = false;

  bool has_weights() const { return weight_bits > 0; }
  size_t span() const { return shifts.back(); }
  // Shares move between a ring and the prime by scaling, which needs the two to be this close.
  static constexpr unsigned kClosenessBits = 12;
  static constexpr unsigned kSharedClosenessBits = 20;
  unsigned closeness_bits() const { return has_weights() ? kClosenessBits : kSharedClosenessBits; }
};

// One slot of a polynomial holds rows x inner left values, or inner x columns right ones. Over all
// polynomials of one RLWE product, a slot thus multiplies by a block of a matrix.
struct Tile {
  size_t degree;
  size_t slots;  // with more than one, the modulus is a prime
  size_t rows;
  size_t inner;
  size_t columns;
  size_t inputs;  // polynomials
  size_t outputs;

  size_t block_inner() const { return inputs * inner; }
  size_t block_columns() const { return outputs * columns; }
  size_t blocks_of(const Matrices& member) const {
    return member.batch * ceil_div(member.inner, block_inner()) *
           ceil_div(member.columns, block_columns());
  }
  // The leading coefficients of an input that carry its message.
  size_t filled(const Products& products) const {
    if (slots > 1) return degree;
    return (inner - 1) * rows + std::min(rows, products.rows + products.span());
  }
  // With one column, the wanted coefficients depend on no others.
  size_t sent(const Products& products) const { return columns == 1 ? filled(products) : degree; }
  rlwe::NoiseBudget budget(const Products& products, u64 modulus) const;
  // In the unit of JobCost, of both parties for one query.
  size_t work(const Products& products, size_t primes) const;
};

struct PricedTile {
  Tile tile;
  double price;  // of a connection's first query, online too
};

// Without slots a tile takes one member, whose products are then exact in any narrower ring. Empty
// if no tile has secure parameters.
std::optional<PricedTile> cheapest_tile(const Products& products, bool with_slots,
                                        const LinkCost& link);

// Throws PlanError if the prime is too far below its power of two.
PlainModulus modulus_for(const Products& products, size_t slots);
// It has the slots of every tile. Throws likewise.
PlainModulus prime_of_caches(unsigned bits);

}  // namespace obliq
