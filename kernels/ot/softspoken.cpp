#include "ot/softspoken.h"

#include <cstring>

#include "ot/base_ot.h"
#include "primitives/ggm.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq::ot {
namespace {

constexpr unsigned kField = parameters::kSoftSpokenFieldBits;
constexpr size_t kLeaves = size_t{1} << kField;
constexpr size_t kRowWords = 2 * simd::kTileBlocks;
constexpr size_t kRowBytes = 8 * kRowWords;
// Each leaf's stream is drawn for this many tiles at once, to keep AES's pipeline full.
constexpr size_t kRun = 2;
constexpr u64 kSetupFamily = ~u64{0};

constexpr unsigned depth_of(size_t tree) {
  return std::min<unsigned>(kField, kBaseOts - tree * kField);
}

u64 bit_of(Block block, size_t index) { return (block[index / 64] >> (index % 64)) & 1; }

simd::AesKey leaf_key(Block leaf) {
  return expand_key(digest_of(std::as_bytes(std::span(&leaf, 1))));
}

struct alignas(64) Streams {
  u64 words[kLeaves][kRun * kRowWords];
};

// Row j becomes the XOR of the streams whose leaf has bit j set, and `total` that of them all.
template <unsigned kDepth>
void fold(const Streams* streams, size_t first, u64* rows, u64* total) {
  simd::for_each(kRowWords, [=](size_t word) {
    u64 nodes[size_t{1} << kDepth];
#pragma GCC unroll 64
    for (size_t leaf = 0; leaf < size_t{1} << kDepth; ++leaf) {
      nodes[leaf] = streams->words[leaf][first + word];
    }
#pragma GCC unroll 8
    for (unsigned bit = 0; bit < kDepth; ++bit) {
      u64 row = 0;
#pragma GCC unroll 32
      for (size_t pair = 0; pair < size_t{1} << (kDepth - bit - 1); ++pair) {
        row ^= nodes[2 * pair + 1];
        nodes[pair] = nodes[2 * pair] ^ nodes[2 * pair + 1];
      }
      rows[bit * kRowWords + word] = row;
    }
    total[word] = nodes[0];
  });
}

// Fills the rows of `count` tiles, calling finish(tile, tree, rows, total) after each tree.
template <class Finish>
void fill_tiles(const std::vector<simd::AesKey>& leaves, const std::vector<Block>& salts,
                size_t first_leaf, u64 stream, u64 position, Block* tiles, size_t count,
                Finish finish) {
  const auto aes_counter = simd::kernels().aes_counter;
  Streams streams;
  std::fill_n(streams.words[0], kRun * kRowWords, 0);
  for (size_t tree = 0; tree < SoftSpoken::kTrees; ++tree) {
    for (size_t leaf = first_leaf; leaf < size_t{1} << depth_of(tree); ++leaf) {
      aes_counter(leaves[tree * kLeaves + leaf], salts[tree][1] ^ stream,
                  salts[tree][0] + position * simd::kTileBlocks,
                  reinterpret_cast<Block*>(streams.words[leaf]), kRun * simd::kTileBlocks);
    }
    for (size_t tile = 0; tile < count; ++tile) {
      u64* rows =
          reinterpret_cast<u64*>(tiles + tile * SoftSpoken::kUnit) + tree * kField * kRowWords;
      alignas(64) u64 total[kRowWords];
      if (depth_of(tree) == kField) {
        fold<kField>(&streams, tile * kRowWords, rows, total);
      } else {
        fold<depth_of(SoftSpoken::kTrees - 1)>(&streams, tile * kRowWords, rows, total);
      }
      finish(tile, tree, rows, total);
    }
  }
  for (size_t tile = 0; tile < count; ++tile) {
    simd::kernels().transpose_tile(tiles + tile * SoftSpoken::kUnit);
  }
}

// In the order that the transpose gives: bit r of block c belongs to COT r * kTileBlocks + c.
void spread_choices(const u64* row, u8* choices) {
  simd::vectorised([=] {
    for (size_t byte = 0; byte < sizeof(Block); ++byte) {
      u8 column[simd::kTileBlocks];
      for (size_t c = 0; c < simd::kTileBlocks; ++c) {
        column[c] = reinterpret_cast<const u8*>(row)[c * sizeof(Block) + byte];
      }
      Block packed;
      std::memcpy(&packed, column, sizeof packed);
      for (size_t bit = 0; bit < 8; ++bit) {
        const Block bits = (packed >> bit) & 0x0101010101010101;
        std::memcpy(choices + (8 * byte + bit) * simd::kTileBlocks, &bits, sizeof bits);
      }
    }
  });
}

}  // namespace

Block Seeds::salt(u64 family, u64 number) const {
  Block salt{};
  simd::kernels().aes_counter(transcript, family, number, &salt, 1);
  return salt;
}

Seeds::Seeds(transport::Flight& flight, Role own_role, Backend backend)
    : role(own_role),
      delta(os_random_block() | Block{backend == Backend::kEmp, 0}),
      chooser_leaves(SoftSpoken::kTrees * kLeaves),
      sender_leaves(SoftSpoken::kTrees * kLeaves) {
  // Learning the side opposite to each bit of delta leaves out the leaf that delta names.
  std::array<u8, kBaseOts> sides{};
  for (size_t i = 0; i < kBaseOts; ++i) sides[i] = static_cast<u8>(bit_of(delta, i) ^ 1);
  const BaseOts ots = base_ots(flight, sides);
  transcript = expand_key(ots.transcript);
  for (const Role chooser : kRoles) {
    for (size_t tree = 0; tree < SoftSpoken::kTrees; ++tree) {
      tree_salts[chooser].push_back(salt(kSetupFamily, 2 * tree + static_cast<u64>(chooser)));
    }
  }

  std::array<Block, kLeaves> leaves{};
  std::array<Block, kField> sums{};
  std::array<std::array<Block, 2>, kBaseOts> masked = ots.sent;
  for (size_t tree = 0; tree < SoftSpoken::kTrees; ++tree) {
    const Block offset = os_random_block();
    ggm::expand(tree_salts[role][tree], os_random_block(), offset, depth_of(tree), leaves.data(),
                sums.data());
    for (unsigned level = 0; level < depth_of(tree); ++level) {
      masked[tree * kField + level][0] ^= sums[level];
      masked[tree * kField + level][1] ^= sums[level] ^ offset;
    }
    for (size_t leaf = 0; leaf < size_t{1} << depth_of(tree); ++leaf) {
      chooser_leaves[tree * kLeaves + leaf] = leaf_key(leaves[leaf]);
    }
  }
  std::memcpy(flight.append(sizeof masked), masked.data(), sizeof masked);
  flight.expect_bytes(sizeof masked);
  flight.exchange();
  std::memcpy(masked.data(), flight.next(sizeof masked), sizeof masked);

  for (size_t tree = 0; tree < SoftSpoken::kTrees; ++tree) {
    const size_t first = tree * kField;
    for (unsigned level = 0; level < depth_of(tree); ++level) {
      sums[level] = masked[first + level][sides[first + level]] ^ ots.received[first + level];
    }
    const size_t missing = ggm::reconstruct(tree_salts[peer_of(role)][tree], sums.data(),
                                            &sides[first], depth_of(tree), leaves.data());
    for (size_t leaf = 1; leaf < size_t{1} << depth_of(tree); ++leaf) {
      sender_leaves[tree * kLeaves + leaf] = leaf_key(leaves[leaf ^ missing]);
    }
  }
}

// The first tree's total is the choice vector. The other trees' totals are corrected to it.
void SoftSpoken::choose_tiles(size_t count, Block* tiles, u8* choices, u8* message) {
  u64 first_totals[kRun][kRowWords];
  fill_tiles(seeds_.chooser_leaves, seeds_.tree_salts[seeds_.role], 0, stream_, chosen_tiles_,
             tiles, count, [&](size_t tile, size_t tree, u64* /*rows*/, u64* total) {
               if (tree == 0) {
                 std::copy_n(total, kRowWords, first_totals[tile]);
                 spread_choices(total, choices + tile * kUnit);
                 return;
               }
               for (size_t i = 0; i < kRowWords; ++i) total[i] ^= first_totals[tile][i];
               std::memcpy(message + tile * kUnitBytes + (tree - 1) * kRowBytes, total, kRowBytes);
             });
  chosen_tiles_ += count;
}

void SoftSpoken::send_tiles(size_t count, Block* tiles, const u8* message) {
  const Block delta = seeds_.delta;
  fill_tiles(seeds_.sender_leaves, seeds_.tree_salts[peer_of(seeds_.role)], 1, stream_, sent_tiles_,
             tiles, count, [&](size_t tile, size_t tree, u64* rows, u64* correction) {
               if (tree == 0) return;
               std::memcpy(correction, message + tile * kUnitBytes + (tree - 1) * kRowBytes,
                           kRowBytes);
               for (unsigned bit = 0; bit < depth_of(tree); ++bit) {
                 const u64 mask = spread(bit_of(delta, tree * kField + bit));
                 u64* row = rows + bit * kRowWords;
                 simd::for_each(kRowWords, [=](size_t i) { row[i] ^= correction[i] & mask; });
               }
             });
  sent_tiles_ += count;
}

void SoftSpoken::produce(transport::Flight& flight, Counts units, CotView out) {
  const size_t chosen = units[seeds_.role];
  const size_t sent = units[peer_of(seeds_.role)];
  u8* outgoing = flight.append(chosen * kUnitBytes);
  for (size_t i = 0; i < chosen; i += kRun) {
    choose_tiles(std::min(kRun, chosen - i), out.chosen + i * kUnit, out.choices + i * kUnit,
                 outgoing + i * kUnitBytes);
  }
  flight.expect_bytes(sent * kUnitBytes);
  flight.exchange();
  const u8* incoming = flight.next(sent * kUnitBytes);
  for (size_t i = 0; i < sent; i += kRun) {
    send_tiles(std::min(kRun, sent - i), out.keys + i * kUnit, incoming + i * kUnitBytes);
  }
}

}  // namespace obliq::ot
