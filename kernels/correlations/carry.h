// The table read of ROTL's comparison, for one block of two private numbers.
//
// Takes:   from each party a digit of k bits, at most 4.
// Gives:   XOR shares of whether their sum makes a carry, and of whether it passes one on.
// Uses:    the table itself in place of a one-hot vector: n = 2^k bits that step at the sum of two
//          private positions. The table of the sum has 2n entries, but its second half is the
//          complement of its first.
// Costs:   offline k OTs and kn - n + 1 bits. Online 2k bits, 1 round.
// Reveals: each digit less its party's position, which is uniform.
#pragma once

#include "correlations/correlation.h"

namespace obliq {

// Shares of n = 2^k bits, of which entry x is bit k of x - p, for p the sum of two private
// positions. One party makes that step for its position in the clear. The other's position is the
// choices of k OTs, each of which shifts the step by its weight or not. The parties take each part
// for half of the steps.
namespace shifting {

inline constexpr unsigned kMaxBits = 5;
// The caller refills the OTs.
JobCost cost(size_t count, unsigned bits);
void generate(Lane& lane, size_t first_ot, size_t count, unsigned bits, u32* steps, u8* positions);

}  // namespace shifting

class Carry : public Correlation {
 public:
  static constexpr unsigned kMaxBits = 4;
  static constexpr u8 kMakes = 1;
  static constexpr u8 kPasses = 2;

  Carry(size_t count, unsigned bits) : count_(count), bits_(bits) {}

  size_t units() const override { return count_; }
  size_t units_per_job() const override { return kOtsPerJob / 2; }
  JobCost job_cost(size_t /*first*/, size_t count) const override {
    return shifting::cost(count, bits_);
  }
  size_t online_bytes() const override { return 2 * packed_bytes(count_, bits_); }
  size_t stock_bytes() const override { return count_ * (sizeof(u32) + sizeof(u8)); }
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // The digit is `bits` bits of each share, from bit `shift` up. Calls may cover them in parts.
  void set_digits(size_t first, const u64* shares, size_t count, unsigned shift);
  void send(Flight& flight) const { flight.swap(positions_.data(), count_, bits_); }
  void finish(Flight& flight, u8* nodes) &&;

 private:
  size_t count_;
  unsigned bits_;
  Role role_ = Role::kClient;
  Buffer<u32> steps_;
  Bytes positions_;  // later the digits less them
};

}  // namespace obliq
