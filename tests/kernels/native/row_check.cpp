#include "ot/row_check.h"

#include "ot/seeds.h"
#include "support.h"
#include "transport/flight.h"

namespace obliq::test {
namespace {

using ot::RowCheck;
using simd::kTileBlocks;

// One tile of rows, and their masks. The server's are the client's plus delta times the choices.
struct Refill {
  Refill() {
    for (size_t row = 0; row < RowCheck::kRows; ++row) {
      const u64 own = spread(ot::bit_of(delta, row));
      for (size_t i = 0; i < kTileBlocks; ++i) keys[row * kTileBlocks + i] ^= choices[i] & own;
      key_masks[row] = masks[row] = os_random_block();
      key_masks[row] ^= masks.back() & own;
    }
  }

  // The client proves what it really sent, so that both parties draw the same challenge.
  void check() const {
    const std::vector<u8> corrections(64, 1);
    RowCheck prover(Block{}, masks, corrections);
    prover.add(corrections, chosen.data(), choices.data(), 1);
    std::array<u8, RowCheck::kProofBytes> proof{};
    prover.prove(proof.data());
    RowCheck verifier(Block{}, key_masks, corrections);
    verifier.add(corrections, keys.data(), nullptr, 1);
    verifier.verify(proof.data(), delta);
  }

  static std::vector<Block> random_blocks(size_t count) {
    std::vector<Block> blocks(count);
    Prg().fill(blocks.data(), count * sizeof(Block));
    return blocks;
  }
  static RowCheck::Column with_random_choices() {
    RowCheck::Column column{};
    column.back() = os_random_block();
    return column;
  }

  Block delta = os_random_block();
  std::vector<Block> choices = random_blocks(kTileBlocks);
  std::vector<Block> chosen = random_blocks(RowCheck::kRows * kTileBlocks);
  std::vector<Block> keys = chosen;
  RowCheck::Column masks = with_random_choices();
  RowCheck::Column key_masks{};
};

TEST_CASE("each stripe's digest is libsodium's BLAKE2b of its words") {
  on_each_instruction_set([] {
    for (const size_t count : {1, 15, 16, 17, 32, 168}) {
      const Buffer<u64> rows = Prg().draw<u64>(count * simd::kStripes);
      std::array<u64, 4 * simd::kStripes> digests{};
      simd::kernels().striped_digests(reinterpret_cast<const u8*>(rows.data()), count,
                                      digests.data());
      for (size_t stripe = 0; stripe < simd::kStripes; ++stripe) {
        std::vector<u64> words(count);
        for (size_t i = 0; i < count; ++i) words[i] = rows[i * simd::kStripes + stripe];
        const WideDigest expected = wide_digest(std::as_bytes(std::span(words)));
        for (size_t i = 0; i < 4; ++i) {
          CHECK(digests[i * simd::kStripes + stripe] == expected[i / 2][i % 2]);
        }
      }
    }
  });
}

TEST_CASE("another choice in one row is caught wherever it changes a key of the server") {
  on_each_instruction_set([] {
    const Refill honest;
    CHECK_NOTHROW(honest.check());
    for (size_t row = 0; row < RowCheck::kRows; ++row) {
      Refill forged = honest;
      const u64 bit = ot::bit_of(forged.delta, row);
      forged.keys[row * kTileBlocks + row % kTileBlocks][row % 2] ^= bit << (row / 2);
      if (bit == 1) CHECK_THROWS_AS(forged.check(), LinkError);
    }
  });
}

}  // namespace
}  // namespace obliq::test
