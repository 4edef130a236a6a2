// The plain moduli of lookups whose replies are left as shares.
#pragma once

#include "base/buffer.h"

namespace obliq::rlwe {

// It has slots at degrees 2048 and 4096, and an offset 16-bit entry stays below half of it.
inline constexpr u32 kSlotPrime = 147457;
inline constexpr u32 kEntryOffset = 1U << 15;
// The smallest with slots at degree 2048, and so the one whose ciphertexts are the shortest.
inline constexpr u32 kSetPrime = 12289;

// Multiplies by the prime, returns the whole parts and leaves the rests. The client adds a quarter,
// so that the rests sum to less than a half and carry exactly when either's top bit is set.
inline Buffer<u32> split_fractions(Words& fractions, bool client, u32 prime = kSlotPrime) {
  Buffer<u32> whole(fractions.size());
  for (size_t i = 0; i < fractions.size(); ++i) {
    const u128 scaled = u128{fractions[i]} * prime + (client ? u64{1} << 62 : 0);
    whole[i] = static_cast<u32>(scaled >> 64);
    fractions[i] = static_cast<u64>(scaled);
  }
  return whole;
}

}  // namespace obliq::rlwe
