// The OR of one private bit from each party, modulo a triple's modulus.
//
// Takes:   a bit from each party.
// Gives:   additive shares of their OR.
// Uses:    a random OT in which the client chooses.
// Costs:   offline that OT. Online 1 bit from the client, and a residue from the server; 1 round.
// Reveals: the client's bit XOR its choice, and the server's bit plus the pad that the client
// lacks.
#pragma once

#include "correlations/correlation.h"
#include "primitives/plain_modulus.h"

namespace obliq {

class ModularOr : public Correlation {
 public:
  ModularOr(size_t count, const PlainModulus& modulus) : count_(count), modulus_(modulus) {}

  size_t units() const override { return count_; }
  size_t units_per_job() const override { return 2 * kOtsPerJob; }
  JobCost job_cost(size_t /*first*/, size_t count) const override { return {{count, 0}}; }
  size_t online_bytes() const override {
    return packed_bytes(count_, 1) + packed_bytes(count_, modulus_.bits());
  }
  size_t stock_bytes() const override { return count_ * (2 * sizeof(u64) + 2); }
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // Each of `bits` is 0 or 1.
  void send(Flight& flight, Bytes bits);
  Words finish(Flight& flight) &&;

 private:
  size_t count_;
  PlainModulus modulus_;
  Role role_ = Role::kClient;
  Bytes bits_;
  Bytes choices_;
  Words pads_;         // the client's chosen one, and the server's first
  Words differences_;  // of the server's two
};

}  // namespace obliq
