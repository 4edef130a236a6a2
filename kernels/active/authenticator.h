// Authenticated bits, and the one check of all that was computed on them, from "Efficient
// Actively Secure DPF and RAM-based 2PC with One-Bit Leakage".
//
// Takes:   nothing but a connection. Each party draws a secret delta.
// Gives:   each party's input bits with a MAC under the peer's delta, shared coins, and a verdict
//          on whether every noted share has a valid MAC.
// Costs:   128 bits for each input bit, from IKNP with a consistency check of its columns.
// Reveals: each input XOR a random bit. A peer that cheats learns one bit from the verdict.
#pragma once

#include <vector>

#include "ot/base_ot.h"
#include "ot/cot_source.h"
#include "primitives/random.h"

namespace obliq::active {

using transport::Flight;

struct CheatingError : std::runtime_error {
  explicit CheatingError(const std::string& check)
      : std::runtime_error(check + " failed: the peer cheated, or a message was altered") {}
};

// A secret bit, as a label in both parties' garbled circuits.
struct Wire {
  Block zero;    // the label of 0 in this party's circuit
  Block active;  // the label of the bit in the peer's

  Wire operator^(const Wire& other) const { return {zero ^ other.zero, active ^ other.active}; }
  // An XOR share of the bit times both deltas.
  Block share() const { return zero ^ active; }
};
using Wires = std::vector<Wire>;

// An XOR share of a value in GF(2^64), and one of its MAC: the value times the high words of both
// deltas. Their XOR is odd, so this mask makes such a share from one of a bit times both deltas.
using Share = Block;
inline constexpr Block kShareOfBit{1, ~u64{0}};

// The value that has these bits.
Share pack(std::span<const Wire> bits);

inline void swap_block(Flight& flight, Block block) {
  flight.swap(reinterpret_cast<const u64*>(&block), 2, 64);
}
inline Block next_block(Flight& flight) {
  const Words words = flight.get(2, 64);
  return Block{words[0], words[1]};
}

class Authenticator {
 public:
  static constexpr size_t kBatch = size_t{1} << 13;  // of OTs in each direction

  // 3 rounds.
  Authenticator(Flight& flight, Role role);

  // Bit 0 is the party's role. Bit 1 is set, and tells a wire's two labels apart.
  Block delta() const { return delta_; }
  // Public, the same for both parties, and new at each call.
  Block next_seed() { return seeds_.draw<Block>(1)[0]; }

  // The low `bits` bits of as many words from each party, kBatch at most. 1 round, or 4.
  PerRole<Wires> input(std::span<const u64> words, unsigned bits);
  // Neither party can steer or foresee it. 1 round.
  Block toss();

  // For the check that it is a valid share of some value. A cheater may shift its own share of
  // that value at will, so this says nothing about which.
  void note(Share share) { noted_.push_back(share); }
  void note(std::span<const Wire> wires);
  // For the check that the two parties' words are equal. To compare values, note their MACs.
  void note_equal(u64 word) { equal_.push_back(Block{word, 0}); }
  // Reduces what is noted to three words. `coins` must have been tossed after all of it was fixed.
  void fold(Prg& coins);
  // Throws CheatingError unless all that was noted holds.
  void verify();
  // Gives both parties the values, and verifies them.
  std::vector<u64> open(std::span<const Share> shares);

 private:
  using Digest = std::array<u8, 32>;

  void commit_to_next_coin();
  void extend();
  void require_equal(Block words);

  Flight& flight_;
  Role role_;
  Block delta_;
  ot::BaseOts base_;
  Prg seeds_;

  Block coin_{};
  Digest peer_commitment_{};

  u64 batches_ = 0;
  ot::Cots cots_;
  size_t used_ = kBatch;

  std::vector<Share> noted_;
  Share folded_{};
  std::vector<Block> equal_;
  u64 folded_equal_ = 0;
};

}  // namespace obliq::active
