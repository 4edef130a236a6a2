// Correlated GGM trees, from "Half-Tree: Halving the Cost of Tree Expansion in COT and DPF".
//
// The nodes of every level XOR to one offset, so a parent costs one hash: its left child is
// H(parent), and its right child the parent XOR that. Level i decides bit i of a leaf's index.
//
// A tree's `seed` is public, and gives each level and each block of the pads a hash key of its own.
// The seeds of two trees must differ in their high words, or be independent.
#pragma once

#include "simd/kernels.h"

namespace obliq::ggm {

// Fills 2^depth leaves. The first level is (first, first ^ offset). left_sums[i] becomes the XOR
// of level i's left nodes; that of its right nodes is left_sums[i] ^ offset.
void expand(Block seed, Block first, Block offset, unsigned depth, Block* leaves, Block* left_sums);

// Rebuilds all leaves but one from sums[i], the XOR of side sides[i] of level i. The missing leaf
// lies on the other side at every level. Returns its index, and sets it to its value ^ offset.
size_t reconstruct(Block seed, const Block* sums, const u8* sides, unsigned depth, Block* leaves);

// A punctured tree from one COT for each level, whose delta is the offset: all leaves but one in
// an oblivious transfer. The message has a block for each level but the first.
inline constexpr unsigned kMaxDepth = 16;
constexpr size_t message_bytes(unsigned depth) { return (depth - 1) * sizeof(Block); }
void offer(Block seed, const Block* keys, Block delta, unsigned depth, Block* leaves, u8* message);
// As `reconstruct`, with the COTs' choices as the sides.
size_t accept(Block seed, const Block* chosen, const u8* choices, unsigned depth, const u8* message,
              Block* leaves);

// Leaves are correlated, so they must not be used as they are. Gives block `number` of each one's
// pad, which is pseudorandom for the missing leaf.
inline constexpr u64 kFirstPadTweak = kMaxDepth;
void pads(Block seed, const Block* leaves, size_t count, u64 number, Block* out);

}  // namespace obliq::ggm
