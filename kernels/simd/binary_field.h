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

// In each block, the carry-less product of word kLeft of `a` and word kRight of `b`.
template <int kLeft, int kRight>
Blocks carryless_each(Blocks a, Blocks b) {
#if defined(__VAES__) && defined(__AVX512F__)
  return (Blocks)_mm512_clmulepi64_epi128((__m512i)a, (__m512i)b, kLeft | kRight << 4);
#elif defined(__VAES__)
  return (Blocks)_mm256_clmulepi64_epi128((__m256i)a, (__m256i)b, kLeft | kRight << 4);
#elif defined(__AES__)
  return (Blocks)_mm_clmulepi64_si128((__m128i)a, (__m128i)b, kLeft | kRight << 4);
#else
  return carryless<kRight>(kLeft == 0 ? a : swap_halves(a), b);
#endif
}

inline Block sum_of_blocks(Blocks x) {
  Block sum{};
  for (size_t i = 0; i < kWidth; ++i) sum ^= Block{x[2 * i], x[2 * i + 1]};
  return sum;
}

// Modulo x^64 + x^4 + x^3 + x + 1.
inline u64 reduce_carryless(Block product) {
  const u64 high = product[1] ^ product[1] >> 60 ^ product[1] >> 61 ^ product[1] >> 63;
  return product[0] ^ high ^ high << 1 ^ high << 3 ^ high << 4;
}

inline Block field_dot(const Block* factors, const Block* values, Block mask, size_t count) {
  Blocks lows{};
  Blocks highs{};
  size_t done = 0;
  for (; done + kWidth <= count; done += kWidth) {
    const auto factor = load<Blocks>(factors + done);
    const Blocks x = load<Blocks>(values + done) & repeat(mask);
    lows ^= carryless_each<0, 0>(factor, x);
    highs ^= carryless_each<0, 1>(factor, x);
  }
  Block low = sum_of_blocks(lows);
  Block high = sum_of_blocks(highs);
  for (; done < count; ++done) {
    low ^= carryless<0>(factors[done], values[done] & mask);
    high ^= carryless<1>(factors[done], values[done] & mask);
  }
  return Block{reduce_carryless(low), reduce_carryless(high)};
}

// Winograd's inner product: (x + k')(x' + k) = xk + x'k' + xx' + kk'. Both keys share xx', and all
// rows share kk', so a block takes three products and not four.
inline void hash_rows(const Block* rows, const Block* keys, Block* sums, size_t count) {
  constexpr size_t kVectors = kTileBlocks / kWidth;
  Blocks crossed[2][kVectors];
  Blocks of_keys[2] = {};
  for (size_t key = 0; key < 2; ++key) {
    for (size_t i = 0; i < kVectors; ++i) {
      const Blocks k = crossed[key][i] =
          swap_halves(load<Blocks>(keys + key * kTileBlocks + i * kWidth));
      of_keys[key] ^= carryless_each<0, 1>(k, k);
    }
  }
  for (size_t row = 0; row < count; ++row) {
    Blocks of_row{};
    Blocks sum[2] = {of_keys[0], of_keys[1]};
#pragma GCC unroll 16
    for (size_t i = 0; i < kVectors; ++i) {
      const auto x = load<Blocks>(rows + row * kTileBlocks + i * kWidth);
      of_row ^= carryless_each<0, 1>(x, x);
      for (size_t key = 0; key < 2; ++key) {
        const Blocks both = x ^ crossed[key][i];
        sum[key] ^= carryless_each<0, 1>(both, both);
      }
    }
    for (size_t key = 0; key < 2; ++key) sums[2 * row + key] ^= sum_of_blocks(sum[key] ^ of_row);
  }
}

inline void reduce_pairs(const Block* sums, Block* out, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    out[i] = Block{reduce_carryless(sums[2 * i]), reduce_carryless(sums[2 * i + 1])};
  }
}

}  // namespace
}  // namespace obliq::simd
