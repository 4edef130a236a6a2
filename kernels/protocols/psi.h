// Unbalanced and labeled PSI, after chapters 6 and 7 of Peter Rindal's thesis, with the result
// left as shares. docs/design/keys.md has the method and the privacy argument.
//
// Takes:   the client's own hashed strings, in `groups` equal groups; the server's `count` hashed
//          `keys`, and its `table` with a 16-bit row of `columns` entries for each (0 for none).
// Gives:   for each group, with its distinct strings placed in `buckets` buckets:
//          1. for each bucket, shares of a 64-bit number that is 0 if its string is a key, and
//             otherwise 0 with probability below 2^-63;
//          2. to the client, the 0/1 matrix [bucket][string] that routes buckets to strings;
//          3. if there are columns, shares of [column][bucket]: the key's row, or noise.
// Uses:    an RLWE product; a ModularMux for each coefficient of its replies, to carry them to
//          exact shares; one for each partition, to pick the string's own; a SharedOr for each
//          entry of a row, to leave the slot prime for the ring.
// Costs:   `cells` ciphertexts up, and partitions * (4 + columns) slots a bucket down, which both
//          grow as the square root of the server's set; 4 rounds, or 5 with rows.
// Reveals: nothing beyond those parts' masked values. Neither party learns which strings match.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories psi_instructions();

}  // namespace obliq
