// Products, each in 1 round. A term whose share is known to be 0 costs nothing.
//
// select    Each shared bit times a row of values. Uses a Mux.
// multiply  Each factor times a row of values. Uses an OtProduct or a RowProduct, whichever is
//           cheaper, of `bits` bits: the whole ring for a shared factor, the signed width for one
//           that a single party holds.
// linear    [batch, rows, inner] times the server's `weight` [batch, inner, columns], of 16 bits
//           or of `weight_bits`. Uses a matrix VOLE.
// matmul    The same for two shared matrices. Uses a Beaver triple.
// squares   The sum of squares of each row of length `inner`. Uses half a Beaver triple, since
//           its two cross terms are equal.
// Reveals: nothing beyond those correlations' masked values.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories product_instructions();

}  // namespace obliq
