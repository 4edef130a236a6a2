// Products from the LPN generator of "Distributed Vector-OLE".
//
// vole        Takes:   the server's `weight`, one scalar x of 64 bits.
//             Gives:   in one register, a pseudorandom vector u that the client holds, and after it
//                      shares of u * x. With `prime`, all is modulo 2^61 - 1: the shares are least
//                      residues, so their sum is u * x or that plus the prime.
//             Costs:   an LpnVole, and nothing online.
// lpn_linear  Takes:   shares of X [rows, inner], and the server's `weight` [inner, columns].
//             Gives:   shares of their product, with the attributes of `linear` and a batch of 1.
//             Costs:   an LpnVole. Online `ring` bits for each entry of X; 1 round.
//             Reveals: to the server, the client's share less the pseudorandom U.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories vole_instructions();

}  // namespace obliq
