// One party's tree of a distributed point function (DPF), from "Half-Tree: Halving the Cost of
// Tree Expansion in COT and DPF".
//
// The two parties' nodes are equal except on the path to one leaf, where they differ by the XOR
// of the roots. That offset must be odd: a node's lowest bit says whether it takes its level's
// correction. Each level hashes under a key of its own, so a peer that picks a correction cannot
// make a hash recur. Only the upper levels are kept; the rest is made again in the cache.
#pragma once

#include <mutex>
#include <vector>

#include "base/threads.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {

inline Block select_block(u64 bit, Block value) { return value & spread(bit); }

inline Block xor_of(const Block* blocks, size_t count) {
  Block sum{};
  simd::vectorised([&sum, words = reinterpret_cast<const u64*>(blocks), count] {
    u64 low = 0;
    u64 high = 0;
    for (size_t i = 0; i < count; ++i) {
      low ^= words[2 * i];
      high ^= words[2 * i + 1];
    }
    sum = Block{low, high};
  });
  return sum;
}

class PointTree {
 public:
  static constexpr unsigned kPageBits = 11;
  static constexpr size_t kPage = size_t{1} << kPageBits;

  // `seed` is public, and gives the hash keys. The tree will have 2^bits leaves.
  PointTree(Block root, Block seed, unsigned bits)
      : seed_(seed), bits_(bits), kept_(kept_nodes(bits)) {
    kept_[0] = root;
    for (u64 level = 0; level <= bits; ++level) hashes_.push_back(expand_key(seed ^ Block{level}));
  }

  static size_t kept_nodes(unsigned bits) { return size_t{1} << kept_levels(bits); }

  // The bit of a leaf's index that a level decides. This order keeps a page's leaves adjacent.
  static unsigned bit_at(unsigned level, unsigned bits) {
    constexpr unsigned kRootBits = kPageBits - kMadeAgain;
    if (bits <= kPageBits || level < kRootBits) return level;
    return level < kept_levels(bits) ? level + kMadeAgain : level - kept_levels(bits) + kRootBits;
  }

  // With the peer's sum, and the offset unless the path turns right, this makes the correction.
  Block hash_sum() const {
    std::mutex mutex;
    Block sum{};
    for_each_page([&](size_t /*first*/, Block* nodes, size_t count) {
      simd::kernels().circular_hash(hashes_[corrections_.size()], nodes, nodes, count);
      const Block part = xor_of(nodes, count);
      const std::lock_guard lock(mutex);
      sum ^= part;
    });
    return sum;
  }

  void grow(Block correction) {
    const size_t level = corrections_.size();
    corrections_.push_back(correction);
    if (level < kept_levels(bits_)) split(level, kept_.data(), size_t{1} << level);
  }

  // Calls visit(index of the first, nodes, count) on the lowest level so far, from several
  // threads. It may overwrite the nodes.
  template <class Visit>
  void for_each_page(Visit visit) const {
    const size_t depth = corrections_.size();
    const size_t top = std::min<size_t>(depth, kept_levels(bits_));
    const size_t size = std::min(kPage, size_t{1} << depth);
    const size_t roots = size >> (depth - top);
    const size_t pages = (size_t{1} << depth) / size;
    parallel_for(ceil_div(pages, kPagesPerTask), [&](size_t task) {
      alignas(64) Block nodes[kPage];
      const size_t end = std::min(pages, (task + 1) * kPagesPerTask);
      for (size_t page = task * kPagesPerTask; page < end; ++page) {
        std::copy_n(&kept_[page * roots], roots, nodes);
        for (size_t level = top; level < depth; ++level)
          split(level, nodes, roots << (level - top));
        visit(page * size, nodes, size);
      }
    });
  }

  // Turns leaves into payloads, which the parties share as zeros except at the one leaf.
  void payloads(const Block* leaves, Block correction, Block* out, size_t count) const {
    simd::kernels().corrected_hash(hashes_[bits_], leaves, correction, out, nullptr, count);
  }
  // Block `number` of longer payloads, uncorrected. Each block has a key of its own too.
  void payload_blocks(const Block* leaves, u64 number, Block* out, size_t count) const {
    simd::kernels().circular_hash(expand_key(seed_ ^ Block{bits_ + number}), leaves, out, count);
  }

 private:
  static constexpr unsigned kMadeAgain = 6;
  static constexpr size_t kPagesPerTask = 64;

  static unsigned kept_levels(unsigned bits) {
    return bits <= kPageBits ? bits : bits - kMadeAgain;
  }

  void split(size_t level, Block* nodes, size_t parents) const {
    simd::kernels().corrected_hash(hashes_[level], nodes, corrections_[level], nodes,
                                   nodes + parents, parents);
  }

  Block seed_;
  unsigned bits_;
  Buffer<Block> kept_;
  std::vector<simd::AesKey> hashes_;
  std::vector<Block> corrections_;
};

}  // namespace obliq
