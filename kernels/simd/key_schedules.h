// The AES key schedule of many keys at once. For kernels.cpp alone.
//
// Vector j holds word j of many keys, so one S-box instruction serves four keys or more, and the
// rest of a round is four XORs.
#pragma once

#include "simd/aes.h"

namespace obliq::simd {
namespace {

struct alignas(64) KeySchedules {
  static constexpr size_t kKeys = 32;
  Block rounds[11][kKeys];
};

// Without VAES, 512-bit instructions would only slow the AES rounds beside them.
inline constexpr size_t kSliceBytes = kWidth == 1 && kVectorBytes > 32 ? 32 : kVectorBytes;
inline constexpr size_t kSliceWords = kSliceBytes / sizeof(u32);
inline constexpr size_t kSliceBlocks = kSliceBytes / sizeof(Block);
using Slice = u32 __attribute__((vector_size(kSliceBytes)));
using Slice64 = u64 __attribute__((vector_size(kSliceBytes)));
using Slice8 = u8 __attribute__((vector_size(kSliceBytes)));

// Interleaves one half of each block of two vectors.
template <size_t kHalf, class Vector>
Vector interleave(Vector a, Vector b) {
  constexpr size_t kLanes = sizeof a / sizeof a[0];
  constexpr size_t kEach = sizeof(Block) / sizeof a[0];
  return [&]<size_t... kLane>(std::index_sequence<kLane...>) {
    return __builtin_shufflevector(
        a, b,
        kLane / kEach * kEach + kHalf * kEach / 2 + kLane % kEach / 2 + kLane % 2 * kLanes...);
  }(std::make_index_sequence<kLanes>{});
}

// Within each block position, as a 4 x 4 matrix of words.
[[gnu::always_inline]] inline void transpose_words(const Slice (&in)[4], Slice (&out)[4]) {
  const auto low01 = (Slice64)interleave<0>(in[0], in[1]);
  const auto high01 = (Slice64)interleave<1>(in[0], in[1]);
  const auto low23 = (Slice64)interleave<0>(in[2], in[3]);
  const auto high23 = (Slice64)interleave<1>(in[2], in[3]);
  out[0] = (Slice)interleave<0>(low01, low23);
  out[1] = (Slice)interleave<1>(low01, low23);
  out[2] = (Slice)interleave<0>(high01, high23);
  out[3] = (Slice)interleave<1>(high01, high23);
}

// Rotates each word by a byte, and moves it against the ShiftRows that follows.
constexpr size_t rotated_source(size_t byte) {
  const size_t row = byte % 4;
  return byte / 16 * 16 + (byte / 4 + 4 - row) % 4 * 4 + (row + 1) % 4;
}

// SubWord(RotWord(word)) ^ constant, for each word.
[[gnu::always_inline]] inline Slice substitute_words(Slice words, u64 constant) {
  const auto rotated = [&]<size_t... kByte>(std::index_sequence<kByte...>) {
    return (Slice64)__builtin_shufflevector((Slice8)words, (Slice8)words, rotated_source(kByte)...);
  }(std::make_index_sequence<kSliceBytes>{});
  const Blocks key = repeat(Block{constant, constant});
#if defined(__AVX2__) && !defined(__VAES__)
  const auto both = (__m256i)rotated;
  return (Slice)_mm256_set_m128i(
      (__m128i)aes_round((Blocks)_mm256_extracti128_si256(both, 1), key, true),
      (__m128i)aes_round((Blocks)_mm256_castsi256_si128(both), key, true));
#else
  return (Slice)aes_round(rotated, key, true);
#endif
}

// Key i is seed ^ (tweak + i, 0). `count` is a multiple of kWidth.
inline void count_keys(Block seed, u64 tweak, Block* keys, size_t count) {
  Blocks counter = counters(0, tweak);
  for (size_t i = 0; i < count; i += kWidth, counter += repeat(Block{kWidth, 0})) {
    store(keys + i, repeat(seed) ^ counter);
  }
}

// From the keys in round 0.
inline void expand_keys(KeySchedules& out) {
  constexpr size_t kGroups = KeySchedules::kKeys / kSliceWords;
  Slice words[kGroups][4];
#pragma GCC unroll 4
  for (size_t group = 0; group < kGroups; ++group) {
    Slice keys[4];
    for (size_t i = 0; i < 4; ++i) {
      keys[i] = load<Slice>(&out.rounds[0][(4 * group + i) * kSliceBlocks]);
    }
    transpose_words(keys, words[group]);
  }
#pragma GCC unroll 10
  for (size_t round = 1; round <= 10; ++round) {
#pragma GCC unroll 4
    for (size_t group = 0; group < kGroups; ++group) {
      Slice(&own)[4] = words[group];
      own[0] ^= substitute_words(own[3], round_constant(round));
      for (size_t i = 1; i < 4; ++i) own[i] ^= own[i - 1];
      Slice keys[4];
      transpose_words(own, keys);
      for (size_t i = 0; i < 4; ++i) {
        store(&out.rounds[round][(4 * group + i) * kSliceBlocks], keys[i]);
      }
    }
  }
}

}  // namespace
}  // namespace obliq::simd
