// Products entry by entry, each in 1 round. A term whose share is known to be 0 costs nothing.
//
// select    Each shared bit times a row of values. Uses a Mux.
// multiply  Each factor times a row of values. Uses an OtProduct or a RowProduct, whichever is
//           cheaper, of `bits` bits: the whole ring for a shared factor, the signed width for one
//           that a single party holds.
// Reveals: nothing beyond those correlations' masked values.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories product_instructions();

}  // namespace obliq
