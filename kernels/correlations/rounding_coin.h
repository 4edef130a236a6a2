// A random number below 2^bits, of which the client knows nothing, as additive shares.
//
// Takes:   nothing.
// Gives:   shares of the coin modulo 2^(bits + 1).
// Uses:    the client's OT choices a and the server's random bits b. The coin is a ^ b, which is
//          the sum over j of 2^j * (a_j + b_j - 2 * a_j * b_j). OT number j shares a_j * b_j.
// Costs:   offline `bits` OTs, and bits * (bits + 1) / 2 bits. Online nothing.
// Reveals: nothing. Each b_j is sent under the pad that the client did not choose.
#pragma once

#include "correlations/correlation.h"

namespace obliq {

class RoundingCoin : public Correlation {
 public:
  RoundingCoin(size_t count, unsigned bits) : count_(count), bits_(bits) {}

  size_t units() const override { return count_; }
  size_t units_per_job() const override { return ceil_div(4 * kOtsPerJob, bits_); }
  JobCost job_cost(size_t first, size_t count) const override;
  size_t online_bytes() const override { return 0; }
  size_t stock_bytes() const override { return count_ * sizeof(u64); }
  void allocate(Role /*role*/) override { shares_ = Words(count_); }
  void generate(Lane& lane, size_t first, size_t count) override;

  Words shares() && { return std::move(shares_); }

 private:
  void offer(Lane& lane, u64* shares, size_t count) const;
  void choose(Lane& lane, u64* shares, size_t count) const;

  size_t count_;
  unsigned bits_;
  Words shares_;
};

}  // namespace obliq
