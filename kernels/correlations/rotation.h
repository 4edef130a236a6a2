// The secret-shared rotation of "ROTL: Faster Lookup Table Evaluation" (its Figure 9), on a one-hot
// vector of n = 2^k bits, for k from 7 to 12.
//
// Gives:   each party a private position, and XOR shares of the vector that is 1 at their sum, or
//          their XOR.
// Uses:    one tree, punctured at the server's position s. Leaf i seeds a vector d_i. With r the
// sum
//          of all d_i, and a the sum of each moved back by i, a moved by s differs from r by terms
//          that the server knows: d_s drops out.
// Costs:   k OTs, 128(k - 1) + n bits, and n^2 / 128 AES blocks in each party.
// Reveals: the client's own one-hot vector XOR a, which d_s masks.
#pragma once

#include "correlations/correlation.h"

namespace obliq::rotation {

inline constexpr unsigned kMinBits = 7;

// The caller refills the OTs.
JobCost cost(size_t count, unsigned bits);
// Word w of vector i is planes[w * stride + i].
void generate(Lane& lane, bool additive, size_t count, unsigned bits, u64* planes, size_t stride,
              u16* positions);

}  // namespace obliq::rotation
