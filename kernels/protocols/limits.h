// The sizes that instructions take at the most. The compiler reads them from `_kernels.limits`.
#pragma once

#include "base/types.h"

namespace obliq::limits {

inline constexpr unsigned kRing = 64;
// Weights of up to this many bits are stored as they are, and wider ones in 64 bits.
inline constexpr unsigned kNarrowWeightBits = 16;
inline constexpr size_t kSplineDegree = 3;
// Of a comparison, by one table of 4^6 entries.
inline constexpr size_t kJoinedBlocks = 7;

// Of one block. One offline phase makes them all.
inline constexpr size_t kRuns = 64;

// The slots of the smallest ciphertext of `fable`. Each bucket needs one.
inline constexpr size_t kFableSlots = 2048;

inline constexpr size_t kSharedIds = size_t{1} << 14;
inline constexpr unsigned kSharedIdBits = 24;
inline constexpr size_t kSharedBuckets = size_t{1} << 15;

// The noise of this many products still fits a secure modulus.
inline constexpr size_t kKeyCells = 2048;

// The size of the key register that `refresh` gives: an AES key, and its whitening.
inline constexpr size_t kMemoryKeyWords = 4;

}  // namespace obliq::limits
