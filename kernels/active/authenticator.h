// Authenticated bits, and the one check of all that was computed on them, from "Efficient
// Actively Secure DPF and RAM-based 2PC with One-Bit Leakage": Figure 4 without its Eval.
//
// Takes:   nothing but a connection. Each party gets a secret delta.
// Gives:   each party's input bits with a MAC under the peer's delta, shared coins, and once, after
//          a verdict on all that was noted, the client's results.
// Costs:   32 bits for each input bit, from SoftSpoken with its checks.
// Reveals: each input XOR a random bit, and the results XOR the client's masks. A peer that cheats
//          learns one bit from the verdict.
#pragma once

#include <memory>
#include <vector>

#include "primitives/random.h"
#include "transport/flight.h"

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
using WireSpan = std::span<const Wire>;

// The most wires of one input, one result, or one side of a circuit: 128 MiB of labels.
inline constexpr size_t kMaxWires = size_t{1} << 22;

// The XOR, as long as `a`. A shorter `b` leaves the rest of it unchanged.
inline Wires added(Wires a, WireSpan b) {
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) a[i] = a[i] ^ b[i];
  return a;
}
inline Wires joined(WireSpan low, WireSpan high) {
  Wires all(low.begin(), low.end());
  all.insert(all.end(), high.begin(), high.end());
  return all;
}

// Plain bits, one in each byte, the lowest first.
using Bits = std::vector<u8>;

inline void append_bits(Bits& bits, const void* packed, size_t count) {
  const auto* bytes = static_cast<const u8*>(packed);
  for (size_t i = 0; i < count; ++i) bits.push_back(bytes[i / 8] >> (i % 8) & 1);
}

// An XOR share of a value in GF(2^64), and one of its MAC: the value times the high words of both
// deltas. Their XOR is odd, so this mask makes such a share from one of a bit times both deltas.
using Share = Block;
inline constexpr size_t kShareBits = 64;
inline constexpr Block kShareOfBit{1, ~u64{0}};
inline constexpr Block kWholeBlock{~u64{0}, ~u64{0}};

// Word number `word` of the value that has these bits.
Share pack(WireSpan bits, size_t word = 0);

inline void swap_block(Flight& flight, Block block) {
  flight.swap(reinterpret_cast<const u64*>(&block), 2, 64);
}
inline Block next_block(Flight& flight) {
  const Words words = flight.get(2, 64);
  return Block{words[0], words[1]};
}

class Authenticator {
 public:
  // More than the peer sends in the set-up.
  static constexpr size_t kSetupBytes = size_t{1} << 16;
  // More than it sends in the inputs, coins and checks of a step that has this many input bits.
  static constexpr size_t most_bytes(size_t bits) { return 5 * (bits + kLongestRefill); }

  // 7 rounds.
  Authenticator(Flight& flight, Role role);
  Authenticator(const Authenticator&) = delete;
  Authenticator& operator=(const Authenticator&) = delete;
  ~Authenticator();

  Flight& flight() const { return flight_; }
  Role role() const { return role_; }
  // Bit 0 is the party's role. Bit 1 is set, and tells a wire's two labels apart.
  Block delta() const { return delta_; }
  // Public, the same for both parties, and new at each call.
  Block next_seed();

  Wires constant(const Bits& bits) const;
  // `own` has this party's count of bits. 1 round, and 1 more for each refill of OTs or fold.
  PerRole<Wires> input(const Bits& own, PerRole<size_t> counts);
  Wires input_of(Role owner, const Bits& own, size_t count);
  // The XOR of as many bits from each party.
  Wires input_shared(const Bits& own);
  // The wires of entries of `bits` bits, each of which lies in as few shares as hold it.
  Wires unpack(std::span<const Share> shares, size_t bits);
  // Neither party can steer or foresee it. 1 round.
  Block toss();

  // For the check that it is a valid share of some value. A cheater may shift its own share of
  // that value at will, so this says nothing about which.
  void note(Share share) { noted_.push_back(share); }
  void note(WireSpan wires);
  // Reduces what is noted to three words. `coins` must have been tossed after all of it was fixed.
  void fold(Prg& coins);

  // Ends the run. Gives the client the bits, and the server none, or throws CheatingError.
  Bits reveal(WireSpan wires);
  bool has_ended() const { return ended_; }

 private:
  using Digest = std::array<u8, 32>;
  class OtSupply;

  // Refills double in length up to this many OTs, so that long runs have few and short ones small.
  static constexpr size_t kLongestRefill = size_t{1} << 18;

  void commit_to_next_coin();
  // For the check that the two parties' words are equal. To compare values, note their MACs.
  void note_equal(u64 word) { equal_.push_back(Block{word, 0}); }
  // Throws CheatingError unless all that was noted holds.
  void verify();
  void require_equal(Block words);
  // Gives both parties the values, and verifies them.
  std::vector<u64> open(std::span<const Share> shares);

  Flight& flight_;
  Role role_;
  PerRole<std::unique_ptr<OtSupply>> ots_;  // by the party that chooses
  Block delta_;
  u64 seeds_drawn_ = 0;
  Block connection_;  // public, and unique to it

  Block coin_{};
  Digest peer_commitment_{};

  std::vector<Share> noted_;
  Share folded_{};
  std::vector<Block> equal_;
  u64 folded_equal_ = 0;
  size_t folds_ = 0;
  bool ended_ = false;
};

}  // namespace obliq::active
