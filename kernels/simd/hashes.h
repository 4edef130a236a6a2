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

// A column is one vector's width of the pads of one tree. Its round keys serve all the leaves.
template <class Word>
void sum_pads_in(const PadSums& job) {
  using Lanes [[gnu::vector_size(sizeof(Blocks))]] = Word;
  const size_t per_tree = (job.blocks + kWidth - 1) / kWidth;
  const size_t columns = job.trees * per_tree;
  for (size_t first = 0; first < columns; first += kInFlight) {
    Blocks keys[11][kInFlight];
    const Block* leaves[kInFlight];
    size_t places[kInFlight];
    for (size_t i = 0; i < kInFlight; ++i) {
      const size_t column = first + i < columns ? first + i : first;
      const size_t tree = column / per_tree;
      const size_t block = column % per_tree * kWidth;
      keys[0][i] = repeat(job.seeds[tree]) ^ counters(0, job.tweak + block);
      leaves[i] = job.leaves + tree * job.leaves_each;
      places[i] = tree * job.stride + block;
    }
#pragma GCC unroll 10
    for (size_t round = 1; round <= 10; ++round) {
#pragma GCC unroll 8
      for (size_t i = 0; i < kInFlight; ++i) {
        keys[round][i] = next_round_key(keys[round - 1][i], round);
      }
    }
    // From the last leaf down, the weighted sum is the sum of the partial sums.
    Lanes plain[kInFlight] = {};
    Lanes weighted[kInFlight] = {};
    for (size_t leaf = job.leaves_each; leaf-- > 0;) {
      Blocks mixed[kInFlight];
      Blocks state[kInFlight];
#pragma GCC unroll 8
      for (size_t i = 0; i < kInFlight; ++i) {
        mixed[i] = orthomorphism(repeat(leaves[i][leaf]));
        state[i] = mixed[i] ^ keys[0][i];
      }
#pragma GCC unroll 10
      for (size_t round = 1; round <= 10; ++round) {
#pragma GCC unroll 8
        for (size_t i = 0; i < kInFlight; ++i) {
          state[i] = aes_round(state[i], keys[round][i], round == 10);
        }
      }
#pragma GCC unroll 8
      for (size_t i = 0; i < kInFlight; ++i) {
        weighted[i] += plain[i];
        plain[i] += (Lanes)(state[i] ^ mixed[i]);
      }
    }
    for (size_t i = 0; i < kInFlight; ++i) {
      store(job.plain + places[i], plain[i]);
      store(job.weighted + places[i], weighted[i]);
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
