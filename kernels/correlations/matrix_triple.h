// One matrix product, on a triple from a TripleStock.
//
// Takes:   shares of a matrix X, and either the server's weights W or shares of a matrix Y.
// Gives:   additive shares of X * W or X * Y.
// Uses:    for each querier, its random A and shares of A * B, where B is W or the peer's random
//          matrix.
// Costs:   for each querier, a residue for each entry of X, and of Y if it is shared; 1 round.
// Reveals: X - A to the querier's peer, and Y - B to the querier.
#pragma once

#include "correlations/correlation.h"
#include "primitives/matrix.h"

namespace obliq {

// One product as both parties see it.
struct TripleUse {
  MatrixShape shape;  // a convolution's inner size counts all its shifts
  std::span<const size_t> shifts;
  PlainModulus modulus;  // a power of two may be smaller than the stock's
  Parties queriers;
  bool has_weights;

  size_t left_size() const {
    return shape.batch * (shape.rows + shifts.back()) * (shape.inner / shifts.size());
  }
  size_t masked_right_size() const {
    return has_weights ? 0 : shape.batch * shape.inner * shape.columns;
  }
  size_t online_bytes() const {
    return count_of(queriers) * (packed_bytes(left_size(), modulus.bits()) +
                                 packed_bytes(masked_right_size(), modulus.bits()));
  }
  // result += left * right, in the clear. The left values have `bits` bits.
  template <class Right>
  void multiply_add(const u64* left, unsigned bits, const Right* right, u64* result) const;
};

class MatrixTriple {
 public:
  MatrixTriple(Role role, Words left_mask, Words right_mask, Words product)
      : role_(role),
        left_mask_(std::move(left_mask)),
        right_mask_(std::move(right_mask)),
        product_(std::move(product)) {}

  // `right` is this party's share of Y, or null.
  void send(Flight& flight, const TripleUse& use, const u64* left, const u64* right) const;
  // `right` is this party's share of Y, or W, or null for a client without it.
  template <class Right>
  Words finish(Flight& flight, const TripleUse& use, const u64* left, const Right* right) &&;

  // For a caller that opens the right factor by itself: B, and the term A * (Y - B) of the peer's.
  Words take_right_mask() { return std::exchange(right_mask_, {}); }
  void meet_opened_right(const TripleUse& use, const u64* opened) {
    use.multiply_add(left_mask_.data(), use.modulus.bits(), opened, product_.data());
  }

 private:
  Role role_;
  Words left_mask_;
  Words right_mask_;
  Words product_;
};

}  // namespace obliq
