// OT extension from "SoftSpokenOT: Quieter OT Extension from Small-Field Silent VOLE in the
// Minicrypt Model", with the repetition code. Where the client chooses, the server checks each
// refill before it uses any COT of it.
//
// Takes:   the seeds of one set-up: base OTs, and a punctured tree for each k bits of delta.
// Gives:   random COTs.
// Costs:   ceil(128 / k) - 1 bits for each COT, from the chooser; 2^k / k AES blocks; 1 round.
//          For each refill of the client, 128 more COTs and a RowCheck.
// Reveals: nothing. Each column sent is masked by the stream of the leaf that the peer lacks.
#pragma once

#include <optional>

#include "ot/row_check.h"
#include "ot/seeds.h"

namespace obliq::ot {

class SoftSpoken : public CotSource {
 public:
  static constexpr size_t kUnit = 128 * simd::kTileBlocks;
  static constexpr size_t unit_bytes(Field field = Field::kCompact) {
    return (trees_of(field) - 1) * kUnit / 8;
  }

  // What one call of `produce` moves, without frame headers.
  static constexpr size_t bytes_for(Counts units, Field field = Field::kCompact) {
    const size_t check = units.client > 0 ? mask_bytes(field) + RowCheck::kProofBytes : 0;
    return (units.client + units.server) * unit_bytes(field) + check;
  }

  // No two instances on the same seeds may have the same `stream`.
  SoftSpoken(const Seeds& seeds, u64 stream, Field field = Field::kCompact)
      : seeds_(seeds), stream_(stream), field_(field) {}

  size_t unit() const override { return kUnit; }
  void produce(transport::Flight& flight, Counts units, CotView out) override;
  // A new one at each call, for an extension that builds on this one.
  Block next_salt() { return seeds_.salt(2 * stream_ + 1, salts_++); }

 private:
  static constexpr size_t mask_bytes(Field field) { return unit_bytes(field) / simd::kTileBlocks; }

  // Each leaves rows that are not yet transposed.
  template <class Finish>
  void fill_tiles(Role chooser, Block* tiles, size_t count, Finish finish);
  void choose_tiles(size_t count, Block* tiles, Block* choices, u8* message);
  void offer_tiles(size_t count, Block* tiles, const u8* message);

  size_t next_mask();
  RowCheck start_proof(u8* message);
  RowCheck start_verifying(const u8* message);
  void choose(size_t units, CotView out, u8* message);
  void offer(size_t units, CotView out, const u8* message);

  const Seeds& seeds_;
  u64 stream_;
  Field field_;
  Counts tiles_made_;
  u64 salts_ = 0;
  // One tile masks the checks of kTileBlocks refills. The client's choices follow its rows.
  Buffer<Block> mask_tile_;
  Bytes mask_corrections_;
  size_t checks_ = 0;
};

}  // namespace obliq::ot
