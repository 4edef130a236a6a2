// Matrix VOLEs and Beaver triples for many products at once, from RLWE.
//
// Takes:   a packing, and for weights the server's StandingProduct and its reply at the client.
// Gives:   for each querier and each member, a random A and shares of A * B, where B is the
//          weights or the peer's random matrix. A MatrixTriple uses up some rows of one member.
// Uses:    RLWE, which gives noisy fractions. One ModularOr carries each to exact shares.
// Costs:   the ciphertexts of the packing, and that ModularOr for each wanted coefficient.
// Reveals: nothing.
#pragma once

#include <mutex>

#include "correlations/matrix_packing.h"
#include "correlations/matrix_triple.h"
#include "rlwe/standing.h"

namespace obliq {

class TripleStock : public Correlation {
 public:
  // For weights, the server has `product` and the client `reply`. Where only the costs matter,
  // neither has. The arguments must outlive the stock.
  explicit TripleStock(const MatrixPacking& packing, const rlwe::StandingProduct* product = nullptr,
                       const rlwe::StandingReply* reply = nullptr)
      : packing_(packing), product_(product), reply_(reply) {}

  // A unit is one query.
  size_t units() const override { return packing_.pages() * packing_.strips(); }
  size_t units_per_job() const override;
  JobCost job_cost(size_t first, size_t count) const override;
  size_t online_bytes() const override { return 0; }
  size_t stock_bytes() const override;
  double failure() const override;
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // For the results from row `first` on. No left row may be drawn twice, and where the right
  // factors are shared, the first draw gets their masks.
  MatrixTriple draw(size_t member, size_t first, size_t rows);

 private:
  struct Query {
    size_t page;
    size_t strip;
    size_t offset;  // of its coefficients among the job's
  };

  const Products& products() const { return packing_.products(); }
  bool queries() const { return products().queriers[role_]; }
  bool evaluates() const { return products().queriers[peer_of(role_)]; }
  // Those of a job, and one more whose offset is the end.
  std::vector<Query> queries_of(size_t first, size_t count) const;
  size_t request_bytes(std::span<const Query> job) const;
  size_t product_bytes() const;
  void query_weights(Flight& flight, std::span<const Query> job, u64* fractions) const;
  void evaluate_weights(Flight& flight, std::span<const Query> job, u64* fractions) const;
  void multiply_masks(Flight& flight, std::span<const Query> job, u64* fractions) const;
  void answer_with_masks(Flight& flight, std::span<const Query> job, u64* fractions) const;
  void round_to_shares(Lane& lane, Words& fractions) const;

  const MatrixPacking& packing_;
  const rlwe::StandingProduct* product_;
  const rlwe::StandingReply* reply_;
  Role role_ = Role::kClient;
  std::vector<Words> left_masks_;
  std::vector<Words> right_masks_;
  std::vector<Words> results_;
  // The blocks of one matrix may lie in the pages of different jobs.
  std::unique_ptr<std::mutex> adding_ = std::make_unique<std::mutex>();
};

}  // namespace obliq
