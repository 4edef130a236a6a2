#include "correlations/rotation.h"

#include <cstring>

#include "primitives/ggm.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq::rotation {
namespace {

constexpr size_t kBlockBits = size_t{1} << kMinBits;

// Vectors of n bits, and the group that moves their entries: i + distance, or i ^ distance.
class Rotator {
 public:
  Rotator(bool additive, unsigned bits)
      : additive_(additive), size_(size_t{1} << bits), words_(size_ / 64) {}

  size_t words() const { return words_; }

  // XORs the moved vector into `out`. Its word w is at (w / 2) * stride + w % 2.
  void add_moved(const u64* vector, size_t stride, size_t distance, u64* out) const {
    const auto word = [&](size_t w) { return vector[(w & (words_ - 1)) / 2 * stride + w % 2]; };
    const size_t far = distance / 64;
    const size_t near = distance % 64;
    for (size_t w = 0; w < words_; ++w) {
      out[w] ^= additive_ ? word(w - far) << near | word(w - far - 1) >> 1 >> (63 - near)
                          : swapped(word(w ^ far), near);
    }
  }

  // The paper's r and a. Vectors whose leaves agree modulo 128 move alike within a block, so they
  // are summed first, a block at a time, and only 128 sums are moved bit by bit.
  void sum_vectors(Block seed, const Block* leaves, u64* plain, u64* moved) const {
    const size_t blocks = words_ / 2;
    Words classes(2 * size_, 0);  // [block][leaf % 128][2]
    Words pads(2 * kBlockBits);
    Words column(2 * kBlockBits);
    std::fill_n(plain, words_, 0);
    for (size_t block = 0; block < blocks; ++block) {
      std::fill_n(column.data(), column.size(), 0);
      for (size_t group = 0; group < blocks; ++group) {
        ggm::pads(seed, leaves + group * kBlockBits, kBlockBits, block,
                  reinterpret_cast<Block*>(pads.data()));
        const size_t target = additive_ ? (block + blocks - group) % blocks : block ^ group;
        simd::for_each(pads.size(), [in = pads.data(), all = column.data(),
                                     sum = &classes[target * pads.size()]](size_t i) {
          all[i] ^= in[i];
          sum[i] ^= in[i];
        });
      }
      for (size_t i = 0; i < column.size(); ++i) plain[2 * block + i % 2] ^= column[i];
    }
    std::fill_n(moved, words_, 0);
    for (size_t low = 0; low < kBlockBits; ++low) {
      add_moved(&classes[2 * low], pads.size(), additive_ ? size_ - low : low, moved);
    }
  }

 private:
  static u64 swapped(u64 word, size_t distance) {
    for (unsigned level = 0; level < 6; ++level) {
      const unsigned side = 1U << level;
      const u64 lower = ~u64{0} / ((u64{1} << side) + 1);
      const u64 difference = ((word >> side) ^ word) & lower & spread(distance >> level);
      word ^= difference | (difference << side);
    }
    return word;
  }

  bool additive_;
  size_t size_;
  size_t words_;
};

size_t message_bytes(unsigned bits) { return ggm::message_bytes(bits) + (size_t{1} << bits) / 8; }

}  // namespace

JobCost cost(size_t count, unsigned bits) {
  // An AES block takes about as long as eight multiplications.
  return {{0, count * bits}, count * message_bytes(bits), 1, count << (2 * bits - 4)};
}

void generate(Lane& lane, bool additive, size_t count, unsigned bits, u64* planes, size_t stride,
              u16* positions) {
  ot::RandomOts& ots = lane.ots;
  const Rotator rotator(additive, bits);
  const size_t words = rotator.words();
  Buffer<Block> leaves(size_t{1} << bits);
  Words share(words);
  Words masked(words);
  const auto keep_share = [&](size_t i) {
    for (size_t w = 0; w < words; ++w) planes[w * stride + i] = share[w];
  };

  if (lane.role == Role::kClient) {
    Prg().fill(positions, count * sizeof(u16));
    u8* message = lane.flight.append(count * message_bytes(bits));
    for (size_t i = 0; i < count; ++i, message += message_bytes(bits)) {
      const Block seed = ots.offered_tree(i * bits);
      ggm::offer(seed, ots.keys(i * bits), ots.delta(), bits, leaves.data(), message);
      rotator.sum_vectors(seed, leaves.data(), share.data(), masked.data());
      positions[i] &= low_mask(bits);
      masked[positions[i] / 64] ^= u64{1} << (positions[i] % 64);
      std::memcpy(message + ggm::message_bytes(bits), masked.data(), words * sizeof(u64));
      keep_share(i);
    }
    lane.flight.exchange();
    return;
  }

  lane.flight.expect_bytes(count * message_bytes(bits));
  lane.flight.exchange();
  Words received(words);
  for (size_t i = 0; i < count; ++i) {
    const u8* message = lane.flight.next(message_bytes(bits));
    const Block seed = ots.chosen_tree(i * bits);
    positions[i] = static_cast<u16>(ggm::accept(seed, ots.chosen(i * bits), ots.choices(i * bits),
                                                bits, message, leaves.data()));
    // Whatever stands for the missing leaf cancels.
    rotator.sum_vectors(seed, leaves.data(), share.data(), masked.data());
    std::memcpy(received.data(), message + ggm::message_bytes(bits), words * sizeof(u64));
    for (size_t w = 0; w < words; ++w) masked[w] ^= received[w];
    rotator.add_moved(masked.data(), 2, positions[i], share.data());
    keep_share(i);
  }
}

}  // namespace obliq::rotation
