#include "ot/seeds.h"

#include <cstring>

#include "ot/base_ot.h"
#include "ot/row_check.h"
#include "primitives/ggm.h"
#include "simd/dispatch.h"

namespace obliq::ot {
namespace {

constexpr u64 kSetupFamily = ~u64{0};

simd::AesKey leaf_key(Block leaf) {
  return expand_key(digest_of(std::as_bytes(std::span(&leaf, 1))));
}

// The client makes this from its trees, and the server again from what it could rebuild.
class TreeProof {
 public:
  static constexpr size_t kBytes =
      (trees_of(Field::kFast) + trees_of(Field::kCompact) + 1) * sizeof(WideDigest);

  explicit TreeProof(const WideDigest& base_transcript) : digest_(base_transcript) {}

  void add_message(const u8* message, size_t bytes) {
    add(std::as_bytes(std::span(message, bytes)));
  }

  void add_whole_tree(std::span<const Block> leaves, u8*& proof) {
    const auto checks = checks_of(leaves);
    std::memcpy(std::exchange(proof, proof + sizeof(WideDigest)), sum_of(checks).data(),
                sizeof(WideDigest));
    add(std::as_bytes(std::span(checks)));
  }

  // The claimed sum gives the check of the missing leaf.
  void add_punctured_tree(std::span<const Block> leaves, size_t missing, const u8*& proof) {
    auto checks = checks_of(leaves);
    std::memcpy(&checks[missing], std::exchange(proof, proof + sizeof(WideDigest)),
                sizeof(WideDigest));
    checks[missing] = sum_of(checks);
    add(std::as_bytes(std::span(checks)));
  }

  const WideDigest& digest() const { return digest_; }

 private:
  static std::vector<WideDigest> checks_of(std::span<const Block> leaves) {
    std::vector<WideDigest> checks;
    for (const Block& leaf : leaves)
      checks.push_back(wide_digest(std::as_bytes(std::span(&leaf, 1))));
    return checks;
  }
  static WideDigest sum_of(std::span<const WideDigest> checks) {
    WideDigest sum{};
    for (const WideDigest& check : checks) sum = {sum[0] ^ check[0], sum[1] ^ check[1]};
    return sum;
  }
  void add(std::span<const std::byte> part) {
    digest_ = wide_digest(std::as_bytes(std::span(digest_)), part);
  }

  WideDigest digest_;
};

// A base OT's key serves a level of a tree in each field.
Block level_pad(Block key, Field field, size_t ot) {
  const std::array message{key, Block{bits_of(field), ot}};
  return digest_of(std::as_bytes(std::span(message)));
}

// Both sides' sums of each level of each tree, under the pads of that level's base OT.
using MaskedSums = std::array<std::array<Block, 2>, kBaseOts>;

// Calls visit(leaves) for each tree.
template <class Visit>
std::vector<simd::AesKey> plant(Field field, std::span<const Block> salts, const BaseOts& ots,
                                u8* message, Visit visit) {
  std::vector<simd::AesKey> keys;
  std::array<Block, kMaxLeaves> leaves{};
  std::array<Block, kMaxDepth> sums{};
  MaskedSums masked{};
  for (size_t tree = 0, ot = 0; tree < trees_of(field); ++tree) {
    const unsigned depth = depth_of(field, tree);
    const Block offset = os_random_block();
    ggm::expand(salts[tree], os_random_block(), offset, depth, leaves.data(), sums.data());
    for (unsigned level = 0; level < depth; ++level, ++ot) {
      masked[ot] = {level_pad(ots.sent[ot][0], field, ot) ^ sums[level],
                    level_pad(ots.sent[ot][1], field, ot) ^ sums[level] ^ offset};
    }
    for (size_t leaf = 0; leaf >> depth == 0; ++leaf) keys.push_back(leaf_key(leaves[leaf]));
    visit(std::span(leaves).first(size_t{1} << depth));
  }
  std::memcpy(message, masked.data(), sizeof masked);
  return keys;
}

// Calls visit(leaves, the index of the missing one) for each tree.
template <class Visit>
std::vector<simd::AesKey> rebuild(Field field, std::span<const Block> salts, const BaseOts& ots,
                                  const u8* sides, const u8* message, Visit visit) {
  std::vector<simd::AesKey> keys;
  std::array<Block, kMaxLeaves> leaves{};
  std::array<Block, kMaxDepth> sums{};
  MaskedSums masked{};
  std::memcpy(masked.data(), message, sizeof masked);
  for (size_t tree = 0, ot = 0; tree < trees_of(field); ++tree) {
    const unsigned depth = depth_of(field, tree);
    for (unsigned level = 0; level < depth; ++level, ++ot) {
      sums[level] = masked[ot][sides[ot]] ^ level_pad(ots.received[ot], field, ot);
    }
    const size_t missing =
        ggm::reconstruct(salts[tree], sums.data(), sides + ot - depth, depth, leaves.data());
    visit(std::span(leaves).first(size_t{1} << depth), missing);
    keys.emplace_back();
    for (size_t leaf = 1; leaf >> depth == 0; ++leaf) {
      keys.push_back(leaf_key(leaves[leaf ^ missing]));
    }
  }
  return keys;
}

}  // namespace

Block Seeds::salt(u64 family, u64 number) const {
  Block salt{};
  simd::kernels().aes_counter(transcript, family, number, &salt, 1);
  return salt;
}

Seeds::Seeds(transport::Flight& flight, Role own_role, Backend backend)
    : role(own_role), delta(os_random_block() | Block{backend == Backend::kEmp, 0}) {
  // Learning the side opposite to each bit of delta leaves out the leaf that delta names.
  std::array<u8, kBaseOts> sides{};
  for (size_t i = 0; i < kBaseOts; ++i) sides[i] = static_cast<u8>(bit_of(delta, i) ^ 1);
  const BaseOts ots = base_ots(flight, sides);
  transcript = expand_key(ots.transcript[0]);

  const bool proves = role == Role::kClient;
  TreeProof proof(ots.transcript);
  std::array<u8, TreeProof::kBytes> own_proof{};
  u8* written = own_proof.data();
  u64 salts = 0;
  for (const Field field : kFields) {
    Forest& forest = forests[static_cast<size_t>(field)];
    for (const Role chooser : kRoles) {
      forest.salts[chooser].resize(trees_of(field));
      for (Block& own : forest.salts[chooser]) own = salt(kSetupFamily, salts++);
    }
    u8* message = flight.append(sizeof(MaskedSums));
    forest.chooser_leaves = plant(field, forest.salts[role], ots, message, [&](auto leaves) {
      if (proves) proof.add_whole_tree(leaves, written);
    });
    if (proves) proof.add_message(message, sizeof(MaskedSums));
  }
  if (proves) {
    std::memcpy(written, proof.digest().data(), sizeof(WideDigest));
    std::ranges::copy(own_proof, flight.append(own_proof.size()));
  }

  constexpr size_t kSumsBytes = kFields.size() * sizeof(MaskedSums);
  const size_t incoming = kSumsBytes + (proves ? 0 : TreeProof::kBytes);
  flight.expect_bytes(incoming);
  flight.exchange();
  const u8* message = flight.next(incoming);
  const u8* claimed = message + kSumsBytes;
  for (const Field field : kFields) {
    Forest& forest = forests[static_cast<size_t>(field)];
    forest.sender_leaves = rebuild(field, forest.salts[peer_of(role)], ots, sides.data(), message,
                                   [&](auto leaves, size_t missing) {
                                     if (!proves)
                                       proof.add_punctured_tree(leaves, missing, claimed);
                                   });
    if (!proves) proof.add_message(message, sizeof(MaskedSums));
    message += sizeof(MaskedSums);
  }
  if (!proves) require_consistent(proof.digest(), claimed);
}

}  // namespace obliq::ot
