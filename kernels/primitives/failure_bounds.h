// Upper bounds on the chance that a hashed table cannot be built. The compiler sizes each lookup by
// them, and each instruction holds its plan to them.
//
// By Hall's theorem, cuckoo hashing fails only if some k items have k - 1 homes in all. In a
// smallest such set, each of those homes belongs to two items or more. The bounds sum over these
// sets.
#pragma once

#include "base/types.h"

namespace obliq::failure {

// Each item has three distinct homes among all places.
double distinct_homes(size_t items, size_t places);

// Each item has one home in each of three parts of `positions` places.
double parted_homes(size_t items, size_t positions);

// The load that a bucket passes with probability at most `failure`, by Chernoff's bound, if each
// of the items lies in it with that `chance`.
size_t largest_load(size_t items, double chance, double failure);

}  // namespace obliq::failure
