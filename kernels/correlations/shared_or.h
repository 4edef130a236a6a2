// The OR of one private bit from each party, as an integer: the wrap of a sum whose top bit is 0.
//
// Takes:   a bit from each party.
// Gives:   additive shares of their OR, modulo 2^ring.
// Uses:    a random bit for each party, and shares of the product of the two.
// Costs:   offline 1 OT and `ring` bits. Online 2 bits, 1 round.
// Reveals: each bit XOR its random bit.
#pragma once

#include "correlations/correlation.h"

namespace obliq {

class SharedOr : public Correlation {
 public:
  SharedOr(size_t count, unsigned ring) : count_(count), ring_(ring) {}

  size_t units() const override { return count_; }
  size_t units_per_job() const override { return 2 * kOtsPerJob; }
  JobCost job_cost(size_t /*first*/, size_t count) const override {
    return {{count, 0}, packed_bytes(count, ring_), 1};
  }
  size_t online_bytes() const override { return 2 * packed_bytes(count_, 1); }
  size_t stock_bytes() const override { return count_ * (sizeof(u64) + 2); }
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // The input is bit `shift` of each value.
  void send(Flight& flight, const u64* values, unsigned shift);
  Words finish(Flight& flight) &&;

 private:
  size_t count_;
  unsigned ring_;
  Role role_ = Role::kClient;
  Bytes masks_;
  Bytes opened_;
  Words products_;
};

}  // namespace obliq
