// The authenticated unit vector of Figure 5, step 2, in "Efficient Actively Secure DPF and
// RAM-based 2PC with One-Bit Leakage".
//
// Takes:   the wires of an address.
// Gives:   a tree whose leaves are XOR shares of both deltas at that address, and of 0 elsewhere.
// Costs:   a block in each direction and a round for each bit; a hash for each leaf.
// Reveals: nothing. A correction is masked by the hash of the node that the peer lacks.
#pragma once

#include "active/authenticator.h"
#include "primitives/point_tree.h"

namespace obliq::active {

// The roots are the deltas, so every level is an authenticated unit vector.
inline PointTree unit_vector(Authenticator& authenticator, WireSpan address) {
  Flight& flight = authenticator.flight();
  const Block delta = authenticator.delta();
  const auto bits = static_cast<unsigned>(address.size());
  PointTree tree(delta, authenticator.next_seed(), bits);
  for (unsigned level = 0; level < bits; ++level) {
    const Block own = tree.hash_sum() ^ delta ^ address[PointTree::bit_at(level, bits)].share();
    swap_block(flight, own);
    flight.exchange();
    tree.grow(own ^ next_block(flight));
  }
  return tree;
}

// The XOR of the blocks whose leaf is odd: over all leaves, a share of the block at the address.
inline Block picked(const Block* leaves, const Block* blocks, size_t count) {
  Block sum{};
  simd::vectorised([&sum, count, leaf = reinterpret_cast<const u64*>(leaves),
                    words = reinterpret_cast<const u64*>(blocks)] {
    u64 low = 0;
    u64 high = 0;
    for (size_t i = 0; i < count; ++i) {
      low ^= words[2 * i] & spread(leaf[2 * i]);
      high ^= words[2 * i + 1] & spread(leaf[2 * i]);
    }
    sum = Block{low, high};
  });
  return sum;
}

}  // namespace obliq::active
