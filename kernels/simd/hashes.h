// The hash H(key, x) = AES(key, y) ^ y, for y a linear orthomorphism of x, in each of the shapes
// that the protocols need. For kernels.cpp alone.
#pragma once

#include "simd/aes.h"

namespace obliq::simd {
namespace {

inline Blocks orthomorphism(Blocks x) { return swap_halves(x) ^ (x & repeat(Block{0, ~u64{0}})); }

inline void circular_hash(const AesKey& key, const Block* in, Block* out, size_t count) {
  in_batches(in, out, count, [&](const Block* source, Block* target, size_t) {
    Blocks mixed[kInFlight];
    Blocks state[kInFlight];
    for (size_t i = 0; i < kInFlight; ++i) {
      state[i] = mixed[i] = orthomorphism(load<Blocks>(source + i * kWidth));
    }
    encrypt(key, state);
    for (size_t i = 0; i < kInFlight; ++i) store(target + i * kWidth, state[i] ^ mixed[i]);
  });
}

// Round keys are made as they are needed, so they take registers too. AES-NI reaches only 16.
inline constexpr size_t kKeysInFlight = kWidth > 1 ? 8 : 4;
inline constexpr size_t kKeyBatch = kWidth * kKeysInFlight;

// Side 0 hashes the inputs, and side 1 the inputs XOR `offset`, under the same keys.
template <size_t kSides>
[[gnu::always_inline]] inline void tweaked_batch(Block seed, u64 tweak, const Block* in,
                                                 Block offset, Block* const (&out)[kSides]) {
  const Blocks shifts[2] = {Blocks{}, orthomorphism(repeat(offset))};
  Blocks keys[kKeysInFlight];
  Blocks mixed[kKeysInFlight];
  Blocks state[kKeysInFlight][kSides];
#pragma GCC unroll 8
  for (size_t i = 0; i < kKeysInFlight; ++i) {
    keys[i] = repeat(seed) ^ (counters(0, tweak) + repeat(Block{i * kWidth, 0}));
    mixed[i] = orthomorphism(load<Blocks>(in + i * kWidth));
    for (size_t side = 0; side < kSides; ++side) state[i][side] = mixed[i] ^ keys[i] ^ shifts[side];
  }
#pragma GCC unroll 10
  for (size_t round = 1; round <= 10; ++round) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kKeysInFlight; ++i) {
      keys[i] = next_round_key(keys[i], round);
      for (Blocks& x : state[i]) x = aes_round(x, keys[i], round == 10);
    }
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kKeysInFlight; ++i) {
    for (size_t side = 0; side < kSides; ++side) {
      store(out[side] + i * kWidth, state[i][side] ^ mixed[i] ^ shifts[side]);
    }
  }
}

template <size_t kSides>
void tweaked_sides(Block seed, u64 tweak, const Block* in, Block offset,
                   Block* const (&out)[kSides], size_t count) {
  Block padded[kSides][kKeyBatch] = {};
  for (size_t done = 0; done < count; done += kKeyBatch) {
    const bool whole = done + kKeyBatch <= count;
    const size_t rest = (count - done) * sizeof(Block);
    Block* targets[kSides];
    for (size_t side = 0; side < kSides; ++side) {
      targets[side] = whole ? out[side] + done : padded[side];
    }
    if (!whole) __builtin_memcpy(padded[0], in + done, rest);
    tweaked_batch(seed, tweak + done, whole ? in + done : padded[0], offset, targets);
    for (size_t side = 0; !whole && side < kSides; ++side) {
      __builtin_memcpy(out[side] + done, padded[side], rest);
    }
  }
}

inline void tweaked_hash(Block seed, u64 tweak, const Block* in, Block* out, size_t count) {
  tweaked_sides(seed, tweak, in, Block{}, {out}, count);
}

inline void tweaked_hash_pair(Block seed, u64 tweak, const Block* in, Block offset, Block* plain,
                              Block* shifted, size_t count) {
  tweaked_sides(seed, tweak, in, offset, {plain, shifted}, count);
}

// One vector's width of a tree's pads, under one key schedule. From the last leaf down, the
// weighted sum is the sum of the partial sums.
template <class Word, size_t kTogether>
void sum_column(Blocks key, const Blocks* mixed, size_t leaves, Block* plain, Block* weighted) {
  using Lanes [[gnu::vector_size(sizeof(Blocks))]] = Word;
  Blocks keys[11] = {key};
#pragma GCC unroll 10
  for (size_t round = 1; round <= 10; ++round) keys[round] = next_round_key(keys[round - 1], round);
  Lanes sum{};
  Lanes moment{};
  for (size_t end = leaves; end > 0; end -= kTogether) {
    Blocks state[kTogether];
#pragma GCC unroll 8
    for (size_t i = 0; i < kTogether; ++i) state[i] = mixed[end - 1 - i] ^ keys[0];
#pragma GCC unroll 10
    for (size_t round = 1; round <= 10; ++round) {
#pragma GCC unroll 8
      for (Blocks& x : state) x = aes_round(x, keys[round], round == 10);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kTogether; ++i) {
      moment += sum;
      sum += (Lanes)(state[i] ^ mixed[end - 1 - i]);
    }
  }
  store(plain, sum);
  store(weighted, moment);
}

template <class Word>
void sum_pads_in(const PadSums& job) {
  const size_t leaves = job.leaves_each;
  const auto column = leaves >= kInFlight ? sum_column<Word, kInFlight> : sum_column<Word, 2>;
  Blocks mixed[PadSums::kMaxLeaves];
  for (size_t tree = 0; tree < job.trees; ++tree) {
    for (size_t i = 0; i < leaves; ++i) {
      mixed[i] = orthomorphism(repeat(job.leaves[tree * leaves + i]));
    }
    for (size_t block = 0; block < job.blocks; block += kWidth) {
      const size_t place = tree * job.stride + block;
      column(repeat(job.seeds[tree]) ^ counters(0, job.tweak + block), mixed, leaves,
             job.plain + place, job.weighted + place);
    }
  }
}

inline void sum_pads(const PadSums& job) {
  static_assert(PadSums::kStrideUnit % kWidth == 0);
  if (job.word_bytes == sizeof(u16)) {
    sum_pads_in<u16>(job);
  } else if (job.word_bytes == sizeof(u32)) {
    sum_pads_in<u32>(job);
  } else {
    sum_pads_in<u64>(job);
  }
}

}  // namespace
}  // namespace obliq::simd
