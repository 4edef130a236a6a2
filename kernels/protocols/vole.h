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
// ope         Takes:   the client's point z, and the `degree` + 1 coefficients in the server's
//                      `weight`, the lowest first.
//             Gives:   shares of the polynomial at z, modulo 2^64 or the prime as for `vole`.
//             Costs:   an LpnVole of `degree` entries, whose vector is the server's. Online a
//                      residue for z and one for each coefficient; 2 rounds. The paper's
//                      section 7.2.
//             Reveals: z less a random scalar; and each coefficient less an entry of the vector, or
//                      less the server's random share.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories vole_instructions();

}  // namespace obliq
