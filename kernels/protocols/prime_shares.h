// Shares between a ring and the prime of a pool with slots.
//
// Scaling   Each party multiplies its share by the ratio of the moduli, and rounds.
//           Gives:   the value times that ratio, with an error below 1 that has no bias. It is 0
//           for
//                    a value of 0, and depends on the shares.
//           Costs and reveals nothing.
// Exactly   Takes:   x with |x| < 2^(bits-2) in a ring, or with |x| < p / 4 modulo the prime p.
//           Gives:   x itself. For any other x, some value that depends on the shares.
//           Costs:   a ModularOr to enter, and a SharedOr to leave, for the wrap; 1 round each.
//           Reveals: nothing beyond those.
#pragma once

#include "correlations/modular_or.h"
#include "correlations/shared_or.h"
#include "protocols/instruction.h"

namespace obliq {

class Scaling {
 public:
  // The ring is no wider than the prime.
  Scaling(const PlainModulus& prime, unsigned ring);

  Words enter(Role role, const Words& shares) const;
  void leave(Words& shares) const;
  // The same on values, with stand-ins for the client's shares.
  Words enter_values(size_t instruction, const Words& values) const;
  void leave_values(size_t instruction, Words& values) const;

 private:
  u64 entered(Role role, u64 share) const;
  u64 left(u64 share) const;

  PlainModulus prime_;
  unsigned ring_;
  u128 reciprocal_;  // 2^128 / prime
};

// The simulator's exact entry: of values that are signed in `bits` bits.
Words residues_of(const Words& values, size_t bits, const PlainModulus& prime);

// Each sends when it is made. An exchange must come before `finish`.
class ExactEntry {
 public:
  ExactEntry(Frame& frame, const Words& shares, unsigned bits, const PlainModulus& prime);
  Words finish() &&;

 private:
  Frame& frame_;
  unsigned bits_;
  PlainModulus prime_;
  Words raised_;
  ModularOr wrap_;
};

class ExactExit {
 public:
  ExactExit(Frame& frame, Words shares, const PlainModulus& prime);
  Words finish() &&;

 private:
  Frame& frame_;
  PlainModulus prime_;
  Words raised_;
  SharedOr wrap_;
};

}  // namespace obliq
