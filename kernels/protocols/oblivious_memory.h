// A shared array at shared indices, in the manner of Floram as "Efficient Actively Secure DPF and
// RAM-based 2PC with One-Bit Leakage" describes it. The compiler keeps the stash, and
// arrays.h has the shapes. `pick` is for indices that the client knows, as in section 7.3 of
// "Distributed Vector-OLE"; scatter.h has the writes at those.
//
// refresh  Takes:   the arrays.
//          Gives:   a read-only copy that both parties have, and a key for each party with a share.
//                   With `to_client` the client alone gets a copy, and the server alone a key.
//          Costs:   each party with a key sends its share; 1 round.
//          Reveals: each share plus AES of its place, under a key that is new and never sent.
// read     Takes:   a copy, its keys, and indices.
//          Gives:   the rows at those indices; some row for one beyond the array.
//          Costs:   for each index a PointFunction; for each key and two values, AES on shares and
//                   a Mux for each bit of the result. 12 rounds.
// pick     Takes:   the client's copy and indices, and the key unless the array is all the
// client's.
//          Gives:   as `read`.
//          Costs:   with a key, AES and the Muxes as for `read`, in 11 rounds; no pass over the
//          rows.
// write    Takes:   the arrays, indices, and a row for each.
//          Gives:   the arrays with each row added at its index, unless that is beyond them.
//          Costs:   for each index a PointFunction, and a Mux and an opening of its row. 2 rounds.
//          Reveals: the row less the peer's payload at the index, which is pseudorandom.
// mark     Takes:   indices into at most 4,096 rows.
//          Gives:   for each, `length` bits of which that at the index is set (ROTL).
//          Costs:   a OneHot; 1 round.
// None reveals more than this and its correlations' masked values, whatever its operands are.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories memory_instructions();

}  // namespace obliq
