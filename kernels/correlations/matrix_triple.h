// Matrix VOLE and Beaver triples, from RLWE.
//
// Takes:   shares of a matrix X, and either the server's weights W or shares of a matrix Y.
// Gives:   additive shares of X * W or X * Y, modulo 2^ring.
// Uses:    for each querier, its random A and shares of A * B, where B is W or the peer's random
//          matrix. RLWE gives noisy fractions, and one SharedOr carries them to exact shares.
// Costs:   offline the ciphertexts of the packing, and a SharedOr for each result. Online, for
//          each querier, `ring` bits for each entry of X, and of Y if it is shared; 1 round.
// Reveals: X - A to the querier's peer, and Y - B to the querier.
#pragma once

#include "base/parameters.h"
#include "correlations/correlation.h"
#include "correlations/matrix_packing.h"

namespace obliq {

class MatrixTriple : public Correlation {
 public:
  using EncodedWeights = std::vector<rlwe::EncodedMatrix>;

  // For X * W. The client has no `weights`. Arguments must outlive the triple.
  static MatrixTriple for_weights(const MatrixPacking& packing, const EncodedWeights* weights) {
    return {packing, {true, false}, true, weights};
  }
  // For X * Y. `queriers` are those whose share of X meets the peer's share of Y.
  static MatrixTriple for_shares(const MatrixPacking& packing, Parties queriers) {
    return {packing, queriers, false, nullptr};
  }

  size_t units() const override { return packing_.units(); }
  size_t units_per_job() const override;
  JobCost job_cost(size_t first, size_t count) const override;
  size_t online_bytes() const override;
  size_t stock_bytes() const override;
  double failure() const override {
    return parameters::kNoiseFailure * static_cast<double>(result_offset(units()));
  }
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // `right` is this party's share of Y, or null.
  void send(Flight& flight, const u64* left, const u64* right);
  // `right` is this party's share of Y, or W, or null for a client without it.
  template <class Right>
  Words finish(Flight& flight, const u64* left, const Right* right) &&;

 private:
  MatrixTriple(const MatrixPacking& packing, Parties queriers, bool fixed,
               const EncodedWeights* weights)
      : packing_(packing), queriers_(queriers), fixed_(fixed), weights_(weights) {}

  bool queries() const { return queriers_[role_]; }
  bool evaluates() const { return queriers_[peer_of(role_)]; }
  size_t left_size() const;
  size_t right_size() const;
  size_t result_offset(size_t unit) const {
    return packing_.first_row(unit) * packing_.shape().columns;
  }
  void answer_queries(Flight& flight, size_t first, size_t count);
  void round_to_shares(Lane& lane, u64* fractions, size_t count) const;

  const MatrixPacking& packing_;
  Parties queriers_;
  bool fixed_;
  const EncodedWeights* weights_;
  Role role_ = Role::kClient;
  Words left_mask_;
  Words right_mask_;
  Words product_;
};

}  // namespace obliq
