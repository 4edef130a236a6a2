// AND of a shared bit with a few shared bits at once.
//
// Takes:   XOR shares of a bit, and of a word of `width` bits (at most 7).
// Gives:   XOR shares of bit * word.
// Uses:    one random OT in each direction, as it is.
// Costs:   offline 2 OTs. Online 2(width + 1) bits, 1 round.
// Reveals: each share XOR a fresh random one.
#pragma once

#include "correlations/correlation.h"

namespace obliq {

class BitAnd : public Correlation {
 public:
  BitAnd(size_t count, unsigned width) : count_(count), width_(width) {}

  size_t units() const override { return count_; }
  size_t units_per_job() const override { return 2 * kOtsPerJob; }
  JobCost job_cost(size_t /*first*/, size_t count) const override { return {{count, count}}; }
  size_t online_bytes() const override { return 2 * packed_bytes(count_, width_ + 1); }
  size_t stock_bytes() const override { return 3 * count_; }
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // Each operand is the bit, with the word above it.
  void send(Flight& flight, Bytes operands);
  Bytes finish(Flight& flight) &&;

 private:
  size_t count_;
  unsigned width_;
  Bytes masks_;
  Bytes products_;
  Bytes operands_;
};

}  // namespace obliq
