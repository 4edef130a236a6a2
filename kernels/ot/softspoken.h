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

// The paper's k trades traffic for time, and has no bearing on security.
enum class Field : u8 { kFast, kCompact };
inline constexpr std::array kFields{Field::kFast, Field::kCompact};
constexpr unsigned bits_of(Field field) { return field == Field::kFast ? 3 : 4; }
constexpr size_t trees_of(Field field) {
  return ceil_div(parameters::kComputationalBits, bits_of(field));
}

// The trees of one field.
struct Forest {
  // Public, by chooser. For each tree: the seed of its hash keys, and where its streams start.
  PerRole<std::vector<Block>> salts;
  std::vector<simd::AesKey> chooser_leaves;
  // Leaf x is the peer's leaf x ^ (its part of delta). Leaf 0 of each tree is the unknown one.
  std::vector<simd::AesKey> sender_leaves;
};

// What one party keeps for the whole connection.
struct Seeds {
  static constexpr size_t kTrafficLimit = 1 << 15;
  // 3 rounds. For emp-ot, which keeps a COT's choice in its lowest bit, delta is odd.
  Seeds(transport::Flight& flight, Role own_role, Backend backend = Backend::kAutomatic);
  // An independent public block for each label, to make hash keys from. A guess at delta can be
  // tried on all the hashes under one key at once, so no key may hash two unknown values.
  Block salt(u64 family, u64 number) const;
  const Forest& forest(Field field) const { return forests[static_cast<size_t>(field)]; }

  Role role;
  Block delta;
  simd::AesKey transcript{};  // public: every salt of this connection derives from it
  std::array<Forest, kFields.size()> forests;
};

class SoftSpoken : public CotSource {
 public:
  static constexpr size_t kUnit = 128 * simd::kTileBlocks;
  static constexpr size_t unit_bytes(Field field = Field::kCompact) {
    return (trees_of(field) - 1) * kUnit / 8;
  }

  // What one call of `produce` moves, without frame headers.
  static constexpr size_t bytes_for(Counts units, Field field = Field::kCompact) {
    return (units.client + units.server) * unit_bytes(field);
  }

  // No two instances on the same seeds may have the same `stream`.
  SoftSpoken(const Seeds& seeds, u64 stream, Field field = Field::kCompact)
      : seeds_(seeds), stream_(stream), field_(field) {}

  size_t unit() const override { return kUnit; }
  void produce(transport::Flight& flight, Counts units, CotView out) override;
  // A new one at each call, for an extension that builds on this one.
  Block next_salt() { return seeds_.salt(2 * stream_ + 1, salts_++); }

 private:
  template <class Finish>
  void fill_tiles(Role chooser, Block* tiles, size_t count, Finish finish);
  void choose_tiles(size_t count, Block* tiles, u8* choices, u8* message);
  void send_tiles(size_t count, Block* tiles, const u8* message);

  const Seeds& seeds_;
  u64 stream_;
  Field field_;
  Counts tiles_made_;
  u64 salts_ = 0;
};

}  // namespace obliq::ot
