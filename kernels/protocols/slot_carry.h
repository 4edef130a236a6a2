// Takes the noisy fractions of RLWE replies to exact shares modulo a slot prime. It is a step of
// `fable`, `psi` and `set_lookup`.
//
// Takes:   each party's fractions.
// Gives:   shares of the replies' coefficients.
// Uses:    the carry of the fractions' rests, which is the OR of their top bits: the server's, plus
//          the client's times its negation.
// Costs:   a ModularMux for each coefficient; 1 round.
// Reveals: nothing beyond that ModularMux.
#pragma once

#include "correlations/modular_mux.h"
#include "protocols/instruction.h"
#include "rlwe/modular.h"
#include "rlwe/slot_prime.h"

namespace obliq {

class SlotCarry {
 public:
  static ModularMux needs(size_t count, u32 prime = rlwe::kSlotPrime) { return {count, 1, prime}; }

  // Sends. An exchange must come before `finish`.
  SlotCarry(Frame& frame, Words fractions, u32 prime = rlwe::kSlotPrime)
      : flight_(*frame.flight),
        prime_(prime),
        shares_(rlwe::split_fractions(fractions, frame.is_client(), prime)),
        carry_(frame.stock.take<ModularMux>()) {
    Bytes tops(fractions.size());
    for (size_t i = 0; i < tops.size(); ++i) tops[i] = static_cast<u8>(fractions[i] >> 63);
    if (frame.is_client()) {
      carry_.choose(flight_, std::move(tops));
      return;
    }
    Buffer<u32> negated(tops.size());
    for (size_t i = 0; i < tops.size(); ++i) {
      shares_[i] += tops[i];
      negated[i] = 1 - tops[i];
    }
    carry_.offer(flight_, negated.data());
  }

  Buffer<u32> finish() && {
    const Buffer<u32> carries = std::move(carry_).finish(flight_);
    for (size_t i = 0; i < shares_.size(); ++i) {
      shares_[i] = rlwe::reduce_once(shares_[i] + carries[i], prime_);
    }
    return std::move(shares_);
  }

 private:
  Flight& flight_;
  u32 prime_;
  Buffer<u32> shares_;
  ModularMux carry_;
};

}  // namespace obliq
