// 128 random OTs in each direction: "The Simplest Protocol for Oblivious Transfer" on ristretto255.
//
// Takes:   128 choice bits.
// Gives:   two random keys for each OT sent, and the chosen key of each OT received.
// Costs:   129 group elements each way, 2 rounds.
// Reveals: nothing. The receiver's points are uniform, and the other key needs a Diffie-Hellman.
#pragma once

#include "base/parameters.h"
#include "primitives/random.h"
#include "transport/flight.h"

namespace obliq::ot {

inline constexpr size_t kBaseOts = parameters::kComputationalBits;

struct BaseOts {
  std::array<std::array<Block, 2>, kBaseOts> sent;
  std::array<Block, kBaseOts> received;
  // Public and unique to the connection: a digest of all messages of both parties.
  WideDigest transcript;
};

BaseOts base_ots(transport::Flight& flight, const std::array<u8, kBaseOts>& choices);

}  // namespace obliq::ot
