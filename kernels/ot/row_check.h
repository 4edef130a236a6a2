// SoftSpoken's consistency check of one refill, in which the client chooses.
//
// Takes:   the client's rows t_j and choices u, the server's rows q_j, and the corrections sent.
// Gives:   the server assurance that q_j = t_j ^ delta_j * u, with one u for all j. A client that
//          used several passes only by guessing the bits of delta in which they differ.
// Uses:    a linear hash h onto two elements of GF(2^64). By Fiat-Shamir, its keys for each part of
//          the refill come from all corrections so far. One more block of each row is added, and
//          then thrown away. The client sends h(u), and a digest of all h(t_j).
// Costs:   48 bytes, besides that block's corrections. No round.
// Reveals: nothing. The added block of u masks h(u), and the server can compute the digest itself.
#pragma once

#include "base/parameters.h"
#include "primitives/random.h"

namespace obliq::ot {

class RowCheck {
 public:
  static constexpr size_t kRows = parameters::kComputationalBits;
  static constexpr size_t kProofBytes = sizeof(Block) + sizeof(WideDigest);
  // One block of each row, and last of the choices.
  using Column = std::array<Block, kRows + 1>;

  // `label` is public, and new for each refill.
  RowCheck(Block label, const Column& masks, std::span<const u8> mask_corrections);

  // For `count` tiles before their transposition. The server has no `choices`. The corrections
  // are whole rows of tiles.
  void add(std::span<const u8> corrections, const Block* tiles, const Block* choices, size_t count);

  void prove(u8* proof) const;
  // Throws LinkError.
  void verify(const u8* proof, Block delta) const;

 private:
  Column hashes() const;

  WideDigest challenge_;
  Column masks_;
  std::array<Block, 2 * (kRows + 1)> sums_{};
};

// Throws the LinkError of a client that was caught, unless `claimed` holds `expected`.
void require_consistent(const WideDigest& expected, const u8* claimed);

}  // namespace obliq::ot
