// How values enter and leave.
//
// input     The client's input number `position`. The server's share is 0.
// weight    The server's weight number `index`. The client's share is 0.
// constant  Public `values`, one or one for each element, as the share of the `client` or not.
// one_hot   For the client's own ids, rows that are 1 at the id. Local.
// reveal    Gives the client output number `position`, signed in `bits` bits. Costs those from the
//           server, 1 round. The server's share tells the client nothing but that number.
#pragma once

#include "protocols/instruction.h"

namespace obliq {

Factories source_instructions();

}  // namespace obliq
