// A bit of the client times a row of the server, modulo a prime below 2^30.
//
// Takes:   the client's bits, and the server's rows of `width` residues.
// Gives:   additive shares of each bit * row.
// Uses:    a random OT for each bit, whose two pads differ by a random row.
// Costs:   offline 1 OT for each bit. Online that bit, and the row at the prime's width; 1 round.
// Reveals: the bit XOR a random bit, and the row less a random row.
#pragma once

#include <bit>

#include "correlations/correlation.h"

namespace obliq {

class ModularMux : public Correlation {
 public:
  ModularMux(size_t count, size_t width, u32 prime) : count_(count), width_(width), prime_(prime) {}

  size_t units() const override { return count_; }
  size_t units_per_job() const override { return ceil_div(4 * kOtsPerJob, width_); }
  JobCost job_cost(size_t /*first*/, size_t count) const override { return {{count, 0}}; }
  size_t online_bytes() const override {
    return packed_bytes(count_, 1) + packed_bytes(cells(), bits());
  }
  size_t stock_bytes() const override { return 2 * (count_ + cells() * sizeof(u32)); }
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // The client's part. Each of `bits` is 0 or 1.
  void choose(Flight& flight, Bytes bits);
  // The server's part.
  void offer(Flight& flight, const u32* rows);
  // Throws LinkError if a residue is out of range.
  Buffer<u32> finish(Flight& flight) &&;

 private:
  size_t cells() const { return count_ * width_; }
  unsigned bits() const { return std::bit_width(prime_); }
  void to_residues(const ot::Pads& pads, u32* out) const;
  void finish_choosing(Flight& flight);
  void finish_offering(Flight& flight);

  size_t count_;
  size_t width_;
  u32 prime_;
  Role role_ = Role::kClient;
  Buffer<u32> pads_;        // the client's chosen pad, or the server's pad for 0
  Buffer<u32> other_pads_;  // the server's pad for 1
  Bytes opened_;            // the client's random bits, and then its bits XOR those
  Bytes bits_;
};

}  // namespace obliq
