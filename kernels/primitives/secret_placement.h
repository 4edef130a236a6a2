// Cuckoo hashing of the client's own ids or strings.
//
// It takes the same steps whatever the keys and their repeats, and selects with masks, so that the
// server cannot learn about them from the time that passes between two messages. That is about
// n^2 steps for n keys.
#pragma once

#include "primitives/buckets.h"

namespace obliq {

struct SecretPlacement {
  // Of each key. Equal keys share a place. If none exists for some key, all are `count`, the number
  // of places.
  std::vector<u32> places;
  bool complete;
};

// Fails only if no placement exists.
SecretPlacement place_secretly(std::span<const Block> keys, std::span<const Homes> homes,
                               u32 count);

}  // namespace obliq
