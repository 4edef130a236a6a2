#include "ot/softspoken.h"

#include <cstring>

#include "simd/dispatch.h"

namespace obliq::ot {
namespace {

using simd::kTileBlocks;

constexpr size_t kRowWords = 2 * kTileBlocks;
constexpr size_t kRowBytes = 8 * kRowWords;
// Each leaf's stream is drawn for this many tiles at once, to keep AES's pipeline full.
constexpr size_t kRun = 2;

// A deeper tree is folded in two steps: each group of leaves, and then the groups' totals.
constexpr unsigned kGroupDepth = 4;
constexpr size_t kGroupLeaves = size_t{1} << kGroupDepth;
static_assert(kMaxDepth <= 2 * kGroupDepth);

struct alignas(64) Streams {
  u64 words[kGroupLeaves][kRun * kRowWords];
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

constexpr std::array kFolds{fold<1>, fold<2>, fold<3>, fold<kGroupDepth>};

// Adds one group's rows to those of its tree.
void add_group(const Streams& streams, size_t tile, bool is_first, u64* rows, u64* total) {
  alignas(64) u64 own[kGroupDepth * kRowWords];
  fold<kGroupDepth>(&streams, tile * kRowWords, is_first ? rows : own, total);
  if (is_first) return;
  simd::for_each(kGroupDepth * kRowWords, [rows, in = &own[0]](size_t i) { rows[i] ^= in[i]; });
}

// In the order that the transpose gives: bit r of block c belongs to COT r * kTileBlocks + c.
void spread_choices(const Block* row, u8* choices) {
  simd::vectorised([=] {
    for (size_t byte = 0; byte < sizeof(Block); ++byte) {
      u8 column[kTileBlocks];
      for (size_t c = 0; c < kTileBlocks; ++c) {
        column[c] = reinterpret_cast<const u8*>(row)[c * sizeof(Block) + byte];
      }
      Block packed;
      std::memcpy(&packed, column, sizeof packed);
      for (size_t bit = 0; bit < 8; ++bit) {
        const Block bits = (packed >> bit) & 0x0101010101010101;
        std::memcpy(choices + (8 * byte + bit) * kTileBlocks, &bits, sizeof bits);
      }
    }
  });
}

}  // namespace

// Calls finish(tile, tree, rows, total) after each tree's rows.
template <class Finish>
void SoftSpoken::fill_tiles(Role chooser, Block* tiles, size_t count, Finish finish) {
  const auto aes_counter = simd::kernels().aes_counter;
  const Forest& forest = seeds_.forest(field_);
  const bool chooses = chooser == seeds_.role;
  const auto& leaves = chooses ? forest.chooser_leaves : forest.sender_leaves;
  Streams streams;
  Streams totals;
  for (size_t tree = 0; tree < trees_of(field_); ++tree) {
    const unsigned depth = depth_of(field_, tree);
    const unsigned low = depth > kGroupDepth ? kGroupDepth : 0;  // the levels of the first step
    const Block salt = forest.salts[chooser][tree];
    const auto rows_of = [&](size_t tile) {
      return reinterpret_cast<u64*>(tiles + tile * kUnit) + tree * bits_of(field_) * kRowWords;
    };
    if (!chooses && (tree == 0 || low > 0)) std::fill_n(streams.words[0], kRun * kRowWords, 0);
    for (size_t leaf = chooses ? 0 : 1; leaf >> depth == 0; ++leaf) {
      aes_counter(leaves[(tree << bits_of(field_)) + leaf], salt[1] ^ stream_,
                  salt[0] + tiles_made_[chooser] * kTileBlocks,
                  reinterpret_cast<Block*>(streams.words[leaf % kGroupLeaves]),
                  count * kTileBlocks);
      for (size_t tile = 0; low > 0 && (leaf + 1) % kGroupLeaves == 0 && tile < count; ++tile) {
        add_group(streams, tile, leaf < kGroupLeaves, rows_of(tile),
                  &totals.words[leaf / kGroupLeaves][tile * kRowWords]);
      }
    }
    for (size_t tile = 0; tile < count; ++tile) {
      alignas(64) u64 total[kRowWords];
      kFolds[depth - low - 1](low > 0 ? &totals : &streams, tile * kRowWords,
                              rows_of(tile) + low * kRowWords, total);
      finish(tile, tree, rows_of(tile), total);
    }
  }
  tiles_made_[chooser] += count;
}

// The first tree's total is the choice vector. The other trees' totals are corrected to it.
void SoftSpoken::choose_tiles(size_t count, Block* tiles, Block* choices, u8* message) {
  u64 first_totals[kRun][kRowWords];
  fill_tiles(seeds_.role, tiles, count, [&](size_t tile, size_t tree, u64* /*rows*/, u64* total) {
    if (tree == 0) {
      std::copy_n(total, kRowWords, first_totals[tile]);
      std::memcpy(choices + tile * kTileBlocks, total, kRowBytes);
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

void SoftSpoken::offer_tiles(size_t count, Block* tiles, const u8* message) {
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

// Returns the column of the mask tile for the next check. The server's rows are not corrected yet.
size_t SoftSpoken::next_mask() {
  if (checks_ % kTileBlocks == 0) {
    mask_tile_ = Buffer<Block>(kUnit + kTileBlocks, Block{});
    if (seeds_.role == Role::kClient) {
      mask_corrections_ = Bytes(unit_bytes(field_));
      choose_tiles(1, mask_tile_.data(), &mask_tile_[kUnit], mask_corrections_.data());
    } else {
      fill_tiles(Role::kClient, mask_tile_.data(), 1, [](auto...) {});
    }
  }
  return checks_++ % kTileBlocks;
}

RowCheck SoftSpoken::start_proof(u8* message) {
  const size_t column = next_mask();
  RowCheck::Column masks{};
  for (size_t row = 0; row < masks.size(); ++row)
    masks[row] = mask_tile_[row * kTileBlocks + column];
  for (size_t tree = 1; tree < trees_of(field_); ++tree) {
    std::memcpy(message + (tree - 1) * sizeof(Block),
                &mask_corrections_[(tree - 1) * kRowBytes + column * sizeof(Block)], sizeof(Block));
  }
  return {next_salt(), masks, {message, mask_bytes(field_)}};
}

RowCheck SoftSpoken::start_verifying(const u8* message) {
  const size_t column = next_mask();
  RowCheck::Column masks{};
  for (size_t row = 0; row < RowCheck::kRows; ++row) {
    Block correction{};
    if (const size_t tree = row / bits_of(field_); tree > 0) {
      std::memcpy(&correction, message + (tree - 1) * sizeof(Block), sizeof(Block));
    }
    masks[row] =
        mask_tile_[row * kTileBlocks + column] ^ (correction & spread(bit_of(seeds_.delta, row)));
  }
  return {next_salt(), masks, {message, mask_bytes(field_)}};
}

void SoftSpoken::choose(size_t units, CotView out, u8* message) {
  std::optional<RowCheck> check;
  if (seeds_.role == Role::kClient) {
    check = start_proof(std::exchange(message, message + mask_bytes(field_)));
  }
  for (size_t first = 0; first < units; first += kRun) {
    const size_t count = std::min(kRun, units - first);
    const size_t bytes = count * unit_bytes(field_);
    Block* tiles = out.chosen + first * kUnit;
    Block choices[kRun * kTileBlocks];
    choose_tiles(count, tiles, choices, message);
    if (check) check->add({message, bytes}, tiles, choices, count);
    for (size_t tile = 0; tile < count; ++tile) {
      simd::kernels().transpose_tile(tiles + tile * kUnit);
      spread_choices(choices + tile * kTileBlocks, out.choices + (first + tile) * kUnit);
    }
    message += bytes;
  }
  if (check) check->prove(message);
}

void SoftSpoken::offer(size_t units, CotView out, const u8* message) {
  std::optional<RowCheck> check;
  if (seeds_.role == Role::kServer) {
    check = start_verifying(std::exchange(message, message + mask_bytes(field_)));
  }
  for (size_t first = 0; first < units; first += kRun) {
    const size_t count = std::min(kRun, units - first);
    const size_t bytes = count * unit_bytes(field_);
    Block* tiles = out.keys + first * kUnit;
    offer_tiles(count, tiles, message);
    if (check) check->add({message, bytes}, tiles, nullptr, count);
    for (size_t tile = 0; tile < count; ++tile)
      simd::kernels().transpose_tile(tiles + tile * kUnit);
    message += bytes;
  }
  if (check) check->verify(message, seeds_.delta);
}

void SoftSpoken::produce(transport::Flight& flight, Counts units, CotView out) {
  const Role own = seeds_.role;
  const PerRole<size_t> bytes{bytes_for({units.client, 0}, field_),
                              bytes_for({0, units.server}, field_)};
  if (units[own] > 0) choose(units[own], out, flight.append(bytes[own]));
  const Role peer = peer_of(own);
  flight.expect_bytes(bytes[peer]);
  flight.exchange();
  if (units[peer] > 0) offer(units[peer], out, flight.next(bytes[peer]));
}

}  // namespace obliq::ot
