// The set-up of "SoftSpokenOT: Quieter OT Extension from Small-Field Silent VOLE in the Minicrypt
// Model", in both directions.
//
// Takes:   nothing.
// Gives:   each party a delta, its own trees, and the peer's trees but for the leaves that delta
//          names.
// Uses:    base OTs for the trees' levels. The client also proves that its trees are consistent:
//          it sends the XOR of each tree's leaf checks, and a digest of all checks and messages.
//          A cheater passes only by guessing the bits of delta that its errors depend on.
// Costs:   about 26 kB; 3 rounds.
// Reveals: nothing. A leaf's check and its key are separate hashes of it.
#pragma once

#include <vector>

#include "base/parameters.h"
#include "ot/cot_source.h"
#include "simd/kernels.h"

namespace obliq::ot {

// The paper's k trades traffic for time, and has no bearing on security.
enum class Field : u8 { kFast, kCompact };
inline constexpr std::array kFields{Field::kFast, Field::kCompact};
constexpr unsigned bits_of(Field field) { return field == Field::kFast ? 4 : 8; }
constexpr size_t trees_of(Field field) {
  return ceil_div(parameters::kComputationalBits, bits_of(field));
}

constexpr unsigned depth_of(Field field, size_t tree) {
  return std::min<unsigned>(bits_of(field), parameters::kComputationalBits - tree * bits_of(field));
}
inline constexpr unsigned kMaxDepth = bits_of(Field::kCompact);
inline constexpr size_t kMaxLeaves = size_t{1} << kMaxDepth;

inline u64 bit_of(Block block, size_t index) { return (block[index / 64] >> (index % 64)) & 1; }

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

}  // namespace obliq::ot
