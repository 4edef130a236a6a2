#include "ot/softspoken.h"

#include <cstring>

#include "ot/base_ot.h"
#include "primitives/ggm.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq::ot {
namespace {

constexpr unsigned kMaxDepth = bits_of(Field::kCompact);
constexpr size_t kMaxLeaves = size_t{1} << kMaxDepth;
constexpr size_t kRowWords = 2 * simd::kTileBlocks;
constexpr size_t kRowBytes = 8 * kRowWords;
// Each leaf's stream is drawn for this many tiles at once, to keep AES's pipeline full.
constexpr size_t kRun = 2;
constexpr u64 kSetupFamily = ~u64{0};

constexpr unsigned depth_of(Field field, size_t tree) {
  return std::min<unsigned>(bits_of(field), kBaseOts - tree * bits_of(field));
}

u64 bit_of(Block block, size_t index) { return (block[index / 64] >> (index % 64)) & 1; }

simd::AesKey leaf_key(Block leaf) {
  return expand_key(digest_of(std::as_bytes(std::span(&leaf, 1))));
}

struct alignas(64) Streams {
  u64 words[kMaxLeaves][kRun * kRowWords];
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

constexpr std::array kFolds{fold<1>, fold<2>, fold<3>, fold<kMaxDepth>};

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

// A base OT's key serves a level of a tree in each field.
Block level_pad(Block key, Field field, size_t ot) {
  const std::array message{key, Block{bits_of(field), ot}};
  return digest_of(std::as_bytes(std::span(message)));
}

// Both sides' sums of each level of each tree, under the pads of that level's base OT.
using MaskedSums = std::array<std::array<Block, 2>, kBaseOts>;

std::vector<simd::AesKey> plant(Field field, std::span<const Block> salts, const BaseOts& ots,
                                u8* message) {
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
  }
  std::memcpy(message, masked.data(), sizeof masked);
  return keys;
}

std::vector<simd::AesKey> rebuild(Field field, std::span<const Block> salts, const BaseOts& ots,
                                  const u8* sides, const u8* message) {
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
  transcript = expand_key(ots.transcript);

  u64 salts = 0;
  for (const Field field : kFields) {
    Forest& forest = forests[static_cast<size_t>(field)];
    for (const Role chooser : kRoles) {
      forest.salts[chooser].resize(trees_of(field));
      for (Block& own : forest.salts[chooser]) own = salt(kSetupFamily, salts++);
    }
    forest.chooser_leaves =
        plant(field, forest.salts[role], ots, flight.append(sizeof(MaskedSums)));
    flight.expect_bytes(sizeof(MaskedSums));
  }
  flight.exchange();
  for (const Field field : kFields) {
    Forest& forest = forests[static_cast<size_t>(field)];
    forest.sender_leaves = rebuild(field, forest.salts[peer_of(role)], ots, sides.data(),
                                   flight.next(sizeof(MaskedSums)));
  }
}

// Calls finish(tile, tree, rows, total) after each tree's rows.
template <class Finish>
void SoftSpoken::fill_tiles(Role chooser, Block* tiles, size_t count, Finish finish) {
  const auto aes_counter = simd::kernels().aes_counter;
  const Forest& forest = seeds_.forest(field_);
  const bool chooses = chooser == seeds_.role;
  const auto& leaves = chooses ? forest.chooser_leaves : forest.sender_leaves;
  Streams streams;
  std::fill_n(streams.words[0], kRun * kRowWords, 0);
  for (size_t tree = 0; tree < trees_of(field_); ++tree) {
    const unsigned depth = depth_of(field_, tree);
    const Block salt = forest.salts[chooser][tree];
    for (size_t leaf = chooses ? 0 : 1; leaf >> depth == 0; ++leaf) {
      aes_counter(leaves[(tree << bits_of(field_)) + leaf], salt[1] ^ stream_,
                  salt[0] + tiles_made_[chooser] * simd::kTileBlocks,
                  reinterpret_cast<Block*>(streams.words[leaf]), count * simd::kTileBlocks);
    }
    for (size_t tile = 0; tile < count; ++tile) {
      u64* rows = reinterpret_cast<u64*>(tiles + tile * kUnit) + tree * bits_of(field_) * kRowWords;
      alignas(64) u64 total[kRowWords];
      kFolds[depth - 1](&streams, tile * kRowWords, rows, total);
      finish(tile, tree, rows, total);
    }
  }
  for (size_t tile = 0; tile < count; ++tile) simd::kernels().transpose_tile(tiles + tile * kUnit);
  tiles_made_[chooser] += count;
}

// The first tree's total is the choice vector. The other trees' totals are corrected to it.
void SoftSpoken::choose_tiles(size_t count, Block* tiles, u8* choices, u8* message) {
  u64 first_totals[kRun][kRowWords];
  fill_tiles(seeds_.role, tiles, count, [&](size_t tile, size_t tree, u64* /*rows*/, u64* total) {
    if (tree == 0) {
      std::copy_n(total, kRowWords, first_totals[tile]);
      spread_choices(total, choices + tile * kUnit);
      return;
    }
    simd::for_each(kRowWords,
                   [total, first = first_totals[tile],
                    out = message + tile * unit_bytes(field_) + (tree - 1) * kRowBytes](size_t i) {
                     const u64 correction = total[i] ^ first[i];
                     std::memcpy(out + i * sizeof correction, &correction, sizeof correction);
                   });
  });
}

void SoftSpoken::send_tiles(size_t count, Block* tiles, const u8* message) {
  fill_tiles(peer_of(seeds_.role), tiles, count, [&](size_t tile, size_t tree, u64* rows, u64*) {
    if (tree == 0) return;
    const u8* in = message + tile * unit_bytes(field_) + (tree - 1) * kRowBytes;
    for (unsigned bit = 0; bit < depth_of(field_, tree); ++bit) {
      const u64 mask = spread(bit_of(seeds_.delta, tree * bits_of(field_) + bit));
      simd::for_each(kRowWords, [=, row = rows + bit * kRowWords](size_t i) {
        u64 correction = 0;
        std::memcpy(&correction, in + i * sizeof correction, sizeof correction);
        row[i] ^= correction & mask;
      });
    }
  });
}

void SoftSpoken::produce(transport::Flight& flight, Counts units, CotView out) {
  const size_t chosen = units[seeds_.role];
  const size_t sent = units[peer_of(seeds_.role)];
  const size_t each = unit_bytes(field_);
  u8* outgoing = flight.append(chosen * each);
  for (size_t i = 0; i < chosen; i += kRun) {
    choose_tiles(std::min(kRun, chosen - i), out.chosen + i * kUnit, out.choices + i * kUnit,
                 outgoing + i * each);
  }
  flight.expect_bytes(sent * each);
  flight.exchange();
  const u8* incoming = flight.next(sent * each);
  for (size_t i = 0; i < sent; i += kRun) {
    send_tiles(std::min(kRun, sent - i), out.keys + i * kUnit, incoming + i * each);
  }
}

}  // namespace obliq::ot
