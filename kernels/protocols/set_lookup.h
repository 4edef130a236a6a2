// The lookup behind `obliq psi`: the unbalanced and labeled PSI of chapters 6 and 7 of Peter
// Rindal's thesis "Keeping your Friends Secret" (Figures 6.4 and 7.2), up to the test for a match.
// docs/design/keys.md has the method, the privacy argument and the departures.
//
// Takes:   the client's own hashed strings; the server's `table`, as protocols/set_table.h has it.
// Gives:   with the distinct strings placed in `planes` times 2,048 buckets:
//          1. shares of [tag][way][bucket], for the first `tags` tags. All of one way are 0 if the
//             bucket's string is a key. Otherwise each is 0 once in 12,289 times;
//          2. to the client, each string's bucket;
//          3. if it is asked for, shares of [way][bucket][column]: in that way the key's row, and
//             elsewhere noise.
// Uses:    an RLWE product; a ModularMux for each coefficient of its replies, to carry them to
//          exact shares; one for each home, to pick the string's own; a SharedOr for each entry of
//          a row, to leave the prime for the ring.
// Costs:   `cells` ciphertexts up for each plane. Down, one for each group, way and value, however
//          many planes there are; 4 rounds, or 5 with rows.
// Reveals: nothing beyond those parts' masked values. Neither party learns which strings match. A
//          plan must merge the ways before it opens anything, since a key's way depends on others.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories set_instructions();

}  // namespace obliq
