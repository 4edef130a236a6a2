// Division by 2^shift, rounded up or down at random so that there is no bias. A multiple of
// 2^shift is divided exactly, and a larger error cannot occur.
//
// truncate  Each party shifts its own share. The ring shrinks by `shift`, which drops the wrap.
//           A sole holder rounds to the nearest instead, into a ring of any width. Costs and
//           reveals nothing.
// rescale   Takes:   x with -2^(bits-2) <= x <= 2^(bits-2) - 2^shift, modulo 2^bits.
//           Gives:   the quotient in a wider ring. For any other x, some value whose magnitude
//                    is at most 3 * 2^(bits-2-shift).
//           Costs:   one SharedOr, for the wrap; 1 round.
//           Reveals: nothing beyond that SharedOr.
//
// Whether a value rounds up depends on the low bits of the client's share. With `hidden` it depends
// on a secret coin instead. That adds a HiddenRounding, in the same round for `rescale`.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories rescaling_instructions();

}  // namespace obliq
