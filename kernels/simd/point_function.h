// The loops of a distributed point function and of its check. For kernels.cpp alone.
#pragma once

#include "simd/hashes.h"

namespace obliq::simd {
namespace {

[[gnu::always_inline]] inline void corrected_batch(const AesKey& key, const Block* in,
                                                   Block correction, Block* out, Block* siblings) {
  Blocks state[kInFlight];
  Blocks rest[kInFlight];
  for (size_t i = 0; i < kInFlight; ++i) {
    const auto x = load<Blocks>(in + i * kWidth);
    const Blocks control = -(x & repeat(Block{1, 0}));
    state[i] = orthomorphism(x);
    rest[i] = state[i] ^ ((control | swap_halves(control)) & repeat(correction));
  }
  encrypt(key, state);
  for (size_t i = 0; i < kInFlight; ++i) {
    const Blocks child = state[i] ^ rest[i];
    if (siblings != nullptr) store(siblings + i * kWidth, child ^ load<Blocks>(in + i * kWidth));
    store(out + i * kWidth, child);
  }
}

inline void corrected_hash(const AesKey& key, const Block* in, Block correction, Block* out,
                           Block* siblings, size_t count) {
  size_t done = 0;
  for (; done + kBatch <= count; done += kBatch) {
    corrected_batch(key, in + done, correction, out + done,
                    siblings == nullptr ? nullptr : siblings + done);
  }
  if (done == count) return;
  const size_t bytes = (count - done) * sizeof(Block);
  Block padded[2][kBatch] = {};
  __builtin_memcpy(padded[0], in + done, bytes);
  corrected_batch(key, padded[0], correction, padded[0], padded[1]);
  __builtin_memcpy(out + done, padded[0], bytes);
  if (siblings != nullptr) __builtin_memcpy(siblings + done, padded[1], bytes);
}

// The carry-less product of the low word of `factor` and word kWord of `x`.
#if defined(__AES__)
template <int kWord>
[[gnu::target("pclmul")]] inline Block carryless(Block factor, Block x) {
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

#if defined(__VAES__)
[[gnu::target("pclmul,vpclmulqdq")]]
#elif defined(__AES__)
[[gnu::target("pclmul")]]
#endif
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

}  // namespace
}  // namespace obliq::simd
