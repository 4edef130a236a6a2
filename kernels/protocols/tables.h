// Public tables at secret indices, from "ROTL: Faster Lookup Table Evaluation".
//
// flute   FLUTE+.
//         Takes:   k shared bits.
//         Gives:   the bits of `table` at that index, one output for each.
//         Costs:   a OneHot of 2^k entries; 1 round.
// rotl    ROTL.
//         Takes:   additive shares of an index of `bits` bits.
//         Gives:   the entry at that index of each of the `tables`, each in its own ring.
//         Costs:   a OneHot, and a Mux for the sign of each result of more than one bit; 2 rounds,
//                  or 1 if all are bits.
// spline  ROTL, with a polynomial in each entry.
//         Takes:   x, whose shares each party cuts into `shift` low bits, `cell_bits` bits and
//                  `top_bits` bits. The low parts sum to d, which spans two cells; the middle
//                  parts sum to the cell, which is floor(x / 2^shift) or one less.
//         Gives:   the sum of coefficients[j][cell] * d^j, the cell taken cyclically. With top
//                  bits also two bits: whether the cell is below the table, and whether inside.
//         Costs:   a OneHot for the cell; an OtProduct of `shift` bits for each degree; one Mux
//                  for ROTL's sign. With top bits, a OneHot for them, and a BitAnd for the
//                  cell's carry. 2 + degree rounds.
//         With `hidden`, the cell is floor((x - coin) / 2^shift) for a secret coin, and so does
//         not depend on the client's share; d has the same distribution. That adds a round, a
//         HiddenRounding, and for each degree a Mux and one bit of the OtProduct.
//         With `up_to_sign` it stops a round early, without the Mux. The value is then negated
//         where a last result, a shared bit, is set. That bit must never be opened.
// Reveals: nothing beyond those correlations' masked values.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories table_instructions();

}  // namespace obliq
