// The masked batch PIR of "FABLE: Batched Evaluation on Confidential Lookup Tables in 2PC", for
// ids that the client knows. Knowing them, it needs no oblivious deduplication and no OPRF.
//
// Takes:   `groups` groups of the client's ids, and the server's 16-bit `weight` [rows, columns].
// Gives:   for each group, shares of one table row for each of `buckets` buckets, and the
//          client's 0/1 matrix [ids, buckets] that routes them to the ids. A matmul does that.
// Uses:    PIRANA's packing at Hamming weight 1: ciphertext j selects position j of every bucket,
//          with (bucket, column) in its slots. A SlotCarry takes the noisy fractions of a
//          reply to shares modulo p, and a SharedOr takes those to shares modulo 2^ring.
// Costs:   one ciphertext for each position of the fullest bucket, one reply for each
//          degree / buckets columns, and those two for each slot; 4 rounds.
// Reveals: nothing. Every bucket is queried, whatever the ids and their repeats, and the reply is
//          masked as in rlwe/product.h. If the ids find no placement the client queries nothing,
//          finishes, and raises the error by itself.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories fable_instructions();

}  // namespace obliq
