// AES's field and S-box, for the key schedule and the portable path.
#pragma once

#include "base/types.h"

namespace obliq::simd {
namespace {

constexpr u8 times_x(u8 value) { return static_cast<u8>((value << 1) ^ ((value >> 7) * 0x1b)); }

struct Sbox {
  u8 entries[256];
};

constexpr Sbox make_sbox() {
  u8 powers[255] = {1};  // of the generator x + 1
  for (size_t i = 1; i < 255; ++i) powers[i] = powers[i - 1] ^ times_x(powers[i - 1]);
  Sbox box{{0x63}};
  for (size_t i = 0; i < 255; ++i) {
    const unsigned inverse = powers[(255 - i) % 255];
    const unsigned mixed =
        inverse ^ (inverse << 1) ^ (inverse << 2) ^ (inverse << 3) ^ (inverse << 4);
    box.entries[powers[i]] = static_cast<u8>(mixed ^ (mixed >> 8) ^ 0x63);
  }
  return box;
}

inline constexpr Sbox kSbox = make_sbox();

}  // namespace
}  // namespace obliq::simd
