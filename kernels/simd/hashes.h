// The hash H(key, x) = AES(key, y) ^ y, for y a linear orthomorphism of x, in each of the shapes
// that the protocols need. For kernels.cpp alone.
#pragma once

#include "simd/key_schedules.h"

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

inline constexpr size_t kKeyBatch = KeySchedules::kKeys;

// Side 0 hashes the inputs, and side 1 the inputs XOR `offset`, under the same keys.
template <size_t kSides>
[[gnu::always_inline]] inline void tweaked_batch(Block seed, u64 tweak, const Block* in,
                                                 Block offset, Block* const (&out)[kSides]) {
  constexpr size_t kInputs = kInFlight / kSides;
  const Blocks shifts[2] = {Blocks{}, orthomorphism(repeat(offset))};
  KeySchedules keys;
  expand_keys(seed, tweak, keys);
  for (size_t first = 0; first < kKeyBatch; first += kInputs * kWidth) {
    Blocks mixed[kInputs];
    Blocks state[kInputs][kSides];
#pragma GCC unroll 11
    for (size_t round = 0; round <= 10; ++round) {
#pragma GCC unroll 8
      for (size_t i = 0; i < kInputs; ++i) {
        const auto key = load<Blocks>(&keys.rounds[round][first + i * kWidth]);
        if (round == 0) mixed[i] = orthomorphism(load<Blocks>(in + first + i * kWidth));
        for (size_t side = 0; side < kSides; ++side) {
          Blocks& x = state[i][side];
          x = round == 0 ? mixed[i] ^ shifts[side] ^ key : aes_round(x, key, round == 10);
        }
      }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kInputs; ++i) {
      for (size_t side = 0; side < kSides; ++side) {
        store(out[side] + first + i * kWidth, state[i][side] ^ mixed[i] ^ shifts[side]);
      }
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
void sum_column(const KeySchedules& keys, size_t column, const Blocks* mixed, size_t leaves,
                Block* plain, Block* weighted) {
  using Lanes [[gnu::vector_size(sizeof(Blocks))]] = Word;
  const auto key = [&](size_t round) { return load<Blocks>(&keys.rounds[round][column]); };
  Lanes sum{};
  Lanes moment{};
  for (size_t end = leaves; end > 0; end -= kTogether) {
    Blocks state[kTogether];
#pragma GCC unroll 8
    for (size_t i = 0; i < kTogether; ++i) state[i] = mixed[end - 1 - i] ^ key(0);
#pragma GCC unroll 10
    for (size_t round = 1; round <= 10; ++round) {
#pragma GCC unroll 8
      for (Blocks& x : state) x = aes_round(x, key(round), round == 10);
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
  KeySchedules keys;
  Blocks mixed[PadSums::kMaxLeaves];
  for (size_t tree = 0; tree < job.trees; ++tree) {
    for (size_t i = 0; i < leaves; ++i) {
      mixed[i] = orthomorphism(repeat(job.leaves[tree * leaves + i]));
    }
    for (size_t block = 0; block < job.blocks; block += kWidth) {
      const size_t place = tree * job.stride + block;
      if (block % kKeyBatch == 0) expand_keys(job.seeds[tree], job.tweak + block, keys);
      column(keys, block % kKeyBatch, mixed, leaves, job.plain + place, job.weighted + place);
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
