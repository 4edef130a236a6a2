// "FABLE: Batched Evaluation on Confidential Lookup Tables in 2PC", for shared ids.
//
// Takes:   shares of a batch of ids, and the server's `weight` [rows, columns] of `bits`-bit
//          entries. The low `id_bits` bits of an id count, and its ring has one more. A row's id is
//          its number, or for the paper's join (its section 6.4) its entry of the weight `keys`.
// Gives:   shares of each id's row, or of zeros for an id that no row has. With `keys`, one more
//          column says whether the row was found.
// Uses:    Deduplication, an OPRF with the key of this batch's BucketTables, BatchPir, a test of
//          the three slots that it brings for each id, and the expansion that undoes the first
//          step.
// Costs:   the PIR's ciphertexts, and the client's work, grow with the root of the table's size.
//          All else grows with its logarithm. About 50 rounds, and 2.5 for each of `id_bits`.
// Reveals: to the client, uniform permutations, and the hashes of distinct values under a key that
//          it does not have and that is used once. To the server, nothing.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories shared_fable_instructions();

}  // namespace obliq
