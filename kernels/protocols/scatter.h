// Writes to shared arrays (arrays.h) at indices that the client knows, as in sections 7.1.1 and 7.3
// of "Distributed Vector-OLE: Improved Constructions and Implementation".
//
// scatter    Takes:   the arrays, the client's indices, and a row for each.
//            Gives:   the arrays with each row added at its index, unless that is beyond them.
//            Uses:    KnownPoints, with a tree for each index. With `buckets` it is the paper's
//                     multi-point function instead: every row of the arrays lies in three public
//                     buckets, and each bucket has a tree. Shuffles bring the sum of each distinct
//                     index's rows to a bucket of its own.
//            Costs:   a pass over an array for each index, in 2 rounds; or with `buckets` three
//                     passes in all, in 4 rounds. Nothing where the client has the rows too.
//            Reveals: nothing beyond those correlations' masked values. If the indices find no
//                     buckets the client adds nothing, finishes, and raises the error by itself.
// keep_last  Takes:   the client's indices of `bits` bits for `batch` arrays, and a row for each.
//            Gives:   the rows, with zeros for each whose index comes again later.
//            Costs:   a Mux for each row, in 1 round. Nothing where the client has the rows too.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

// Through buckets. A Shuffle is one job, which holds the OTs of all its swaps.
inline constexpr size_t kMaxScatteredRows = size_t{1} << 17;

Factories scatter_instructions();

}  // namespace obliq
