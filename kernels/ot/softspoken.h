// OT extension from "SoftSpokenOT: Quieter OT Extension from Small-Field Silent VOLE in the
// Minicrypt Model", semi-honest, with the repetition code.
//
// Takes:   the seeds of one set-up: base OTs, and a punctured tree for each k bits of delta.
// Gives:   random COTs.
// Costs:   ceil(128 / k) - 1 bits for each COT, from the chooser; 2^k / k AES blocks; 1 round.
// Reveals: nothing. Each column sent is masked by the stream of the leaf that the peer lacks.
#pragma once

#include <vector>

#include "base/parameters.h"
#include "ot/cot_source.h"
#include "simd/kernels.h"

namespace obliq::ot {

// What one party keeps for the whole connection.
struct Seeds {
  static constexpr size_t kTrafficLimit = 1 << 15;
  // 3 rounds. For emp-ot, which keeps a COT's choice in its lowest bit, delta is odd.
  Seeds(transport::Flight& flight, Role own_role, Backend backend = Backend::kAutomatic);

  Role role;
  Block delta;
  simd::AesKey hash{};  // public: every permutation of this connection derives from it
  std::vector<simd::AesKey> chooser_leaves;
  // Leaf x is the peer's leaf x ^ (its part of delta). Leaf 0 of each tree is the unknown one.
  std::vector<simd::AesKey> sender_leaves;
};

// An independent public permutation for each label. One guess at delta can be tested against all
// the hashes under one permutation at once, so none serves more than a batch of OTs or a tree.
simd::AesKey derived_permutation(const simd::AesKey& parent, u64 family, u64 number);

class SoftSpoken : public CotSource {
 public:
  static constexpr size_t kUnit = 128 * simd::kTileBlocks;
  static constexpr size_t kTrees =
      ceil_div(parameters::kComputationalBits, parameters::kSoftSpokenFieldBits);
  static constexpr size_t kUnitBytes = (kTrees - 1) * kUnit / 8;

  // No two instances on the same seeds may have the same `stream`.
  SoftSpoken(const Seeds& seeds, u64 stream) : seeds_(seeds), stream_(stream) {}

  size_t unit() const override { return kUnit; }
  void produce(transport::Flight& flight, Counts units, CotView out) override;
  // A new one at each call, for an extension that builds on this one.
  simd::AesKey next_permutation() {
    return derived_permutation(seeds_.hash, 2 * stream_ + 1, permutations_++);
  }

 private:
  void choose_tiles(size_t count, Block* tiles, u8* choices, u8* message);
  void send_tiles(size_t count, Block* tiles, const u8* message);

  const Seeds& seeds_;
  u64 stream_;
  u64 chosen_tiles_ = 0;
  u64 sent_tiles_ = 0;
  u64 permutations_ = 0;
};

}  // namespace obliq::ot
