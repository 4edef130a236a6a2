#include "primitives/ggm.h"

#include <algorithm>

#include "simd/dispatch.h"

namespace obliq::ggm {
namespace {

using TwoBlocks [[gnu::vector_size(32), gnu::aligned(16), gnu::may_alias]] = u64;

void hash(Block seed, u64 tweak, const Block* in, Block* out, size_t count) {
  const simd::Kernels& path = simd::kernels();
  path.circular_hash(path.expand_key(seed ^ Block{tweak, 0}), in, out, count);
}

// Replaces a level's nodes by their children, and returns the XOR of the left ones.
Block grow(Block seed, Block* nodes, unsigned level) {
  const size_t parents = size_t{1} << level;
  Block* right = nodes + parents;
  hash(seed, level, nodes, right, parents);
  Block sum{};
  simd::vectorised([&sum, nodes, right, parents] {
    TwoBlocks sums{};
    for (size_t i = 0; i < parents; i += 2) {
      const TwoBlocks left = *reinterpret_cast<TwoBlocks*>(right + i);
      *reinterpret_cast<TwoBlocks*>(right + i) ^= *reinterpret_cast<TwoBlocks*>(nodes + i);
      *reinterpret_cast<TwoBlocks*>(nodes + i) = left;
      sums ^= left;
    }
    sum = Block{sums[0] ^ sums[2], sums[1] ^ sums[3]};
  });
  return sum;
}

}  // namespace

void expand(Block seed, Block first, Block offset, unsigned depth, Block* leaves,
            Block* left_sums) {
  leaves[0] = left_sums[0] = first;
  leaves[1] = first ^ offset;
  for (unsigned level = 1; level < depth; ++level) {
    left_sums[level] = grow(seed, leaves, level);
  }
}

// The missing node is kept at the XOR of the others. Each level then XORs to zero, so its two
// sides have the same sum, and one correction repairs both children of the missing node.
size_t reconstruct(Block seed, const Block* sums, const u8* sides, unsigned depth, Block* leaves) {
  leaves[0] = leaves[1] = sums[0];
  size_t missing = sides[0] ^ 1U;
  for (unsigned level = 1; level < depth; ++level) {
    const size_t parents = size_t{1} << level;
    const Block correction = grow(seed, leaves, level) ^ sums[level];
    leaves[missing] ^= correction;
    leaves[missing + parents] ^= correction;
    missing |= size_t{sides[level] ^ 1U} << level;
  }
  return missing;
}

void offer(Block seed, const Block* keys, Block delta, unsigned depth, Block* leaves, u8* message) {
  std::array<Block, kMaxDepth> sums{};
  expand(seed, keys[0], delta, depth, leaves, sums.data());
  for (unsigned level = 1; level < depth; ++level) sums[level] ^= keys[level];
  std::copy_n(reinterpret_cast<const u8*>(&sums[1]), message_bytes(depth), message);
}

size_t accept(Block seed, const Block* chosen, const u8* choices, unsigned depth, const u8* message,
              Block* leaves) {
  std::array<Block, kMaxDepth> sums{};
  // A tree of one level has no message, whose null pointer memcpy must not be given.
  std::copy_n(message, message_bytes(depth), reinterpret_cast<u8*>(&sums[1]));
  for (unsigned level = 0; level < depth; ++level) sums[level] ^= chosen[level];
  return reconstruct(seed, sums.data(), choices, depth, leaves);
}

void pads(Block seed, const Block* leaves, size_t count, u64 number, Block* out) {
  hash(seed, kFirstPadTweak + number, leaves, out, count);
}

}  // namespace obliq::ggm
