// Correlated GGM trees, from "Half-Tree: Halving the Cost of Tree Expansion in COT and DPF".
//
// The nodes of every level XOR to one offset, so a parent costs one hash: its left child is
// H(parent), and its right child the parent XOR that. Level i decides bit i of a leaf's index.
#pragma once

#include "simd/kernels.h"

namespace obliq::ggm {

// Fills 2^depth leaves. The first level is (first, first ^ offset). left_sums[i] becomes the XOR
// of level i's left nodes; that of its right nodes is left_sums[i] ^ offset.
void expand(const simd::AesKey& hash, Block first, Block offset, unsigned depth, Block* leaves,
            Block* left_sums);

// Rebuilds all leaves but one from sums[i], the XOR of side sides[i] of level i. The missing leaf
// lies on the other side at every level. Returns its index, and sets it to its value ^ offset.
size_t reconstruct(const simd::AesKey& hash, const Block* sums, const u8* sides, unsigned depth,
                   Block* leaves);

}  // namespace obliq::ggm
