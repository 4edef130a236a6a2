// Maps that each party applies to its own share. They cost and reveal nothing.
//
// view      out[i0, i1, ..] = in[offset + i0 * strides[0] + ..], over `shape`.
// take      From [outer, length, inner], the `indices` along the middle axis.
// concat    Joins [outer, any] matrices side by side.
// add, sub  Elementwise.
// scale     Times public `values`, one or one for each element.
// sum       Over the middle axis of [outer, length, inner].
// digest    One 64-bit value that is 0 if all inputs are 0 modulo 2^bits, and otherwise random:
//           shares of zero are each other's negation, so both parties hash the same bytes.
//           With several results, the input is [outer, results, inner], and each has its own.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories linear_map_instructions();

}  // namespace obliq
