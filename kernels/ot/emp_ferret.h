// COTs from the Ferret of emp-ot 0.3 or 1.x, semi-honest, in a build that found emp-ot.
//
// Takes:   seeds with an odd delta, and LPN secrets from our own bootstrap.
// Gives:   random COTs, whose lowest bit is the choice for the chooser and 0 for the sender.
// Costs:   for each tree, to the chooser: depth blocks with 1.x, and 2 * depth + 1 with 0.3.
//          At least 5 rounds to start, then 1 a call.
// Reveals: nothing.
//
// emp-ot never sees a socket, a file or a length from the peer. Its own set-up, which ends the
// process on a bad curve point, is not run.
#pragma once

#include "ot/softspoken.h"

namespace obliq::ot {

bool has_emp();
size_t emp_unit();

// A source of those OTs, in whole units.
std::unique_ptr<CotSource> emp_ferret(transport::Flight& flight, const Seeds& seeds,
                                      SoftSpoken& base, Counts ots);
// The bytes that it moves in all, without frame headers, and the rounds that it takes to start.
transport::Traffic emp_traffic(Counts ots);

// The parts of those two that each release has in a file of its own.
std::unique_ptr<CotSource> emp_source(transport::Flight& flight, const Seeds& seeds,
                                      SoftSpoken& base, Counts ots);
transport::Traffic emp_source_traffic(Counts ots);

}  // namespace obliq::ot
