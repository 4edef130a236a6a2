// The millionaires' protocol of "ROTL: Faster Lookup Table Evaluation".
//
// Takes:   shares of x modulo 2^bits.
// Gives:   XOR shares of its top bit (`negative`), or of x == 0 (`is_zero`).
// Uses:    for each block of 4 bits, a table that says whether the block makes a carry and
//          whether it passes one on; then a tree of ANDs. Equality reads FLUTE+ tables.
// Costs:   for each block a Carry, or for equality a OneHot of 16 entries, and a BitAnd for each
//          block but one; 1 + ceil(log2(blocks)) rounds.
//          A plan may give `negative` a narrower `block`, which takes fewer bytes and more OTs.
//          With `joined`, the tree stops at n nodes, no more than that, and one FLUTE+ table of
//          4^(n - 1) entries merges them in a round.
// Reveals: nothing beyond those correlations' masked values.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories comparison_instructions();

}  // namespace obliq
