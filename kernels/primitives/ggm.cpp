#include "primitives/ggm.h"

#include "simd/dispatch.h"

namespace obliq::ggm {
namespace {

// Replaces `parents` nodes by their children, and returns the XOR of the left ones.
Block grow(const simd::AesKey& hash, Block* nodes, size_t parents) {
  Block* right = nodes + parents;
  simd::kernels().circular_hash(hash, nodes, right, parents);
  Block sum{};
  for (size_t i = 0; i < parents; ++i) {
    const Block left = right[i];
    right[i] ^= nodes[i];
    nodes[i] = left;
    sum ^= left;
  }
  return sum;
}

}  // namespace

void expand(const simd::AesKey& hash, Block first, Block offset, unsigned depth, Block* leaves,
            Block* left_sums) {
  leaves[0] = left_sums[0] = first;
  leaves[1] = first ^ offset;
  for (unsigned level = 1; level < depth; ++level) {
    left_sums[level] = grow(hash, leaves, size_t{1} << level);
  }
}

// The missing node is kept at the XOR of the others. Each level then XORs to zero, so its two
// sides have the same sum, and one correction repairs both children of the missing node.
size_t reconstruct(const simd::AesKey& hash, const Block* sums, const u8* sides, unsigned depth,
                   Block* leaves) {
  leaves[0] = leaves[1] = sums[0];
  size_t missing = sides[0] ^ 1U;
  for (unsigned level = 1; level < depth; ++level) {
    const size_t parents = size_t{1} << level;
    const Block correction = grow(hash, leaves, parents) ^ sums[level];
    leaves[missing] ^= correction;
    leaves[missing + parents] ^= correction;
    missing |= size_t{sides[level] ^ 1U} << level;
  }
  return missing;
}

}  // namespace obliq::ggm
