#include "ot/row_check.h"

#include <sodium.h>

#include <cstring>

#include "simd/dispatch.h"

namespace obliq::ot {
namespace {

using simd::kTileBlocks;

WideDigest digest_of_rows(const RowCheck::Column& hashes) {
  return wide_digest(std::as_bytes(std::span(hashes).first(RowCheck::kRows)));
}

}  // namespace

RowCheck::RowCheck(Block label, const Column& masks, std::span<const u8> mask_corrections)
    : challenge_(wide_digest(std::as_bytes(std::span(&label, 1)), std::as_bytes(mask_corrections))),
      masks_(masks) {}

void RowCheck::add(std::span<const u8> corrections, const Block* tiles, const Block* choices,
                   size_t count) {
  constexpr size_t kStripedRow = simd::kStripes * sizeof(u64);
  static_assert(kTileBlocks * sizeof(Block) % kStripedRow == 0);
  std::array<u64, 4 * simd::kStripes> digests{};
  simd::kernels().striped_digests(corrections.data(), corrections.size() / kStripedRow,
                                  digests.data());
  challenge_ = wide_digest(std::as_bytes(std::span(challenge_)), std::as_bytes(std::span(digests)));
  Prg keys(challenge_[0], challenge_[1][0], challenge_[1][1]);
  const auto hash_rows = simd::kernels().hash_rows;
  for (size_t tile = 0; tile < count; ++tile) {
    alignas(64) std::array<Block, 2 * kTileBlocks> own{};
    keys.fill(own.data(), sizeof own);
    hash_rows(tiles + tile * kRows * kTileBlocks, own.data(), sums_.data(), kRows);
    if (choices == nullptr) continue;
    hash_rows(choices + tile * kTileBlocks, own.data(), &sums_[2 * kRows], 1);
  }
}

RowCheck::Column RowCheck::hashes() const {
  Column all{};
  simd::kernels().reduce_pairs(sums_.data(), all.data(), all.size());
  for (size_t row = 0; row < all.size(); ++row) all[row] ^= masks_[row];
  return all;
}

void RowCheck::prove(u8* proof) const {
  const Column all = hashes();
  std::memcpy(proof, &all.back(), sizeof(Block));
  std::memcpy(proof + sizeof(Block), digest_of_rows(all).data(), sizeof(WideDigest));
}

void RowCheck::verify(const u8* proof, Block delta) const {
  Block of_choices;
  std::memcpy(&of_choices, proof, sizeof of_choices);
  Column all = hashes();
  for (size_t row = 0; row < kRows; ++row) {
    all[row] ^= of_choices & spread(delta[row / 64] >> (row % 64));
  }
  require_consistent(digest_of_rows(all), proof + sizeof(Block));
}

void require_consistent(const WideDigest& expected, const u8* claimed) {
  if (sodium_memcmp(expected.data(), claimed, sizeof expected) != 0) {
    throw LinkError("the peer's oblivious transfers are inconsistent: it cheats, or is damaged");
  }
}

}  // namespace obliq::ot
