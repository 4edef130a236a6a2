// COTs from emp-ot's FerretCOT, semi-honest, in a build that found emp-ot.
//
// Takes:   seeds with an odd delta, and a first LPN secret from our own bootstrap.
// Gives:   random COTs, whose lowest bit is the choice for the chooser and 0 for the sender.
// Costs:   2 * depth + 1 blocks for each tree, to the chooser; 4 rounds to start, then 1 a call.
// Reveals: nothing.
//
// emp-ot never sees a socket, a file or a length from the peer. Its own set-up, which reads and
// writes ./data and calls exit() on a bad curve point, is not run.
#pragma once

#include "ot/softspoken.h"

namespace obliq::ot {

inline constexpr size_t kEmpUnit = 1;

bool has_emp();

// A source of exactly those OTs.
std::unique_ptr<CotSource> emp_ferret(transport::Flight& flight, const Seeds& seeds,
                                      SoftSpoken& base, Counts ots);
// The bytes that it moves in all, without frame headers, and the rounds that it takes to start.
transport::Traffic emp_traffic(Counts ots);

}  // namespace obliq::ot
