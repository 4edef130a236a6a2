// Sums of products in GF(2^64), for the checks of a peer that may cheat. For kernels.cpp alone.
#pragma once

#include "simd/aes.h"

namespace obliq::simd {
namespace {

// The carry-less product of the low word of `factor` and word kWord of `x`.
#if defined(__AES__)
template <int kWord>
inline Block carryless(Block factor, Block x) {
  return (Block)_mm_clmulepi64_si128((__m128i)factor, (__m128i)x, kWord << 4);
}
#else
template <int kWord>
Block carryless(Block factor, Block x) {
  u128 product = 0;
  for (unsigned bit = 0; bit < 64; ++bit)
    product ^= u128{x[kWord] & -(factor[0] >> bit & 1)} << bit;
  return Block{static_cast<u64>(product), static_cast<u64>(product >> 64)};
}
#endif

// Modulo x^64 + x^4 + x^3 + x + 1.
inline u64 reduce_carryless(Block product) {
  const u64 high = product[1] ^ product[1] >> 60 ^ product[1] >> 61 ^ product[1] >> 63;
  return product[0] ^ high ^ high << 1 ^ high << 3 ^ high << 4;
}

inline Block field_dot(const Block* factors, const Block* values, Block mask, size_t count) {
  Block low{};
  Block high{};
  size_t done = 0;
#if defined(__VAES__)
  Blocks lows{};
  Blocks highs{};
  for (; done + kWidth <= count; done += kWidth) {
    const auto factor = load<__m512i>(factors + done);
    const auto x = (__m512i)(load<Blocks>(values + done) & repeat(mask));
    lows ^= (Blocks)_mm512_clmulepi64_epi128(factor, x, 0x00);
    highs ^= (Blocks)_mm512_clmulepi64_epi128(factor, x, 0x10);
  }
  for (size_t i = 0; i < kWidth; ++i) {
    low ^= Block{lows[2 * i], lows[2 * i + 1]};
    high ^= Block{highs[2 * i], highs[2 * i + 1]};
  }
#endif
  for (; done < count; ++done) {
    low ^= carryless<0>(factors[done], values[done] & mask);
    high ^= carryless<1>(factors[done], values[done] & mask);
  }
  return Block{reduce_carryless(low), reduce_carryless(high)};
}

// In each block, the sum of the carry-less products of both words.
inline Blocks carryless_dot(Blocks a, Blocks b) {
#if defined(__VAES__)
  return (Blocks)_mm512_clmulepi64_epi128((__m512i)a, (__m512i)b, 0x00) ^
         (Blocks)_mm512_clmulepi64_epi128((__m512i)a, (__m512i)b, 0x11);
#else
  return carryless<0>(a, b) ^ carryless<1>(swap_halves(a), b);
#endif
}

inline void hash_rows(const Block* rows, const Block* keys, Block* sums, size_t count) {
  for (size_t row = 0; row < count; ++row) {
    for (size_t key = 0; key < 2; ++key) {
      Blocks sum{};
      for (size_t i = 0; i < kTileBlocks; i += kWidth) {
        sum ^= carryless_dot(load<Blocks>(keys + key * kTileBlocks + i),
                             load<Blocks>(rows + row * kTileBlocks + i));
      }
      Block total = sums[2 * row + key];
      for (size_t i = 0; i < kWidth; ++i) total ^= Block{sum[2 * i], sum[2 * i + 1]};
      sums[2 * row + key] = total;
    }
  }
}

inline void reduce_pairs(const Block* sums, Block* out, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    out[i] = Block{reduce_carryless(sums[2 * i]), reduce_carryless(sums[2 * i + 1])};
  }
}

}  // namespace
}  // namespace obliq::simd
