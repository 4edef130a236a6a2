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

// Values that are hashed under the same keys as another side's. `out` may be any side's `in`.
struct Side {
  const Block* in;
  Block* out;
};

// The second side's inputs are XORed with `offset`.
template <size_t kSides>
[[gnu::always_inline]] inline void tweaked_batch(Block seed, u64 tweak, const Side (&sides)[kSides],
                                                 Block offset) {
  constexpr size_t kInputs = kSides == 1 ? kInFlight : kInFlight / 2;
  const Blocks shift = orthomorphism(repeat(offset));
  KeySchedules keys;
  count_keys(seed, tweak, keys.rounds[0], kKeyBatch);
  expand_keys(keys);
  for (size_t first = 0; first < kKeyBatch; first += kInputs * kWidth) {
    Blocks mixed[kInputs][kSides];
    Blocks state[kInputs][kSides];
#pragma GCC unroll 11
    for (size_t round = 0; round <= 10; ++round) {
#pragma GCC unroll 8
      for (size_t i = 0; i < kInputs; ++i) {
        const size_t at = first + i * kWidth;
        const auto key = load<Blocks>(&keys.rounds[round][at]);
#pragma GCC unroll 3
        for (size_t side = 0; side < kSides; ++side) {
          Blocks& y = mixed[i][side];
          if (round == 0) {
            y = side == 1 ? mixed[i][0] ^ shift : orthomorphism(load<Blocks>(sides[side].in + at));
          }
          Blocks& x = state[i][side];
          x = round == 0 ? y ^ key : aes_round(x, key, round == 10);
        }
      }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kInputs; ++i) {
#pragma GCC unroll 3
      for (size_t side = 0; side < kSides; ++side) {
        store(sides[side].out + first + i * kWidth, state[i][side] ^ mixed[i][side]);
      }
    }
  }
}

template <size_t kSides>
void tweaked_sides(Block seed, u64 tweak, const Side (&sides)[kSides], Block offset, size_t count) {
  Block padded[kSides][kKeyBatch] = {};
  for (size_t done = 0; done < count; done += kKeyBatch) {
    const bool whole = done + kKeyBatch <= count;
    const size_t rest = (count - done) * sizeof(Block);
    Side batch[kSides];
    for (size_t side = 0; side < kSides; ++side) {
      batch[side] = whole ? Side{sides[side].in + done, sides[side].out + done}
                          : Side{padded[side], padded[side]};
      if (!whole) __builtin_memcpy(padded[side], sides[side].in + done, rest);
    }
    tweaked_batch(seed, tweak + done, batch, offset);
    for (size_t side = 0; !whole && side < kSides; ++side) {
      __builtin_memcpy(sides[side].out + done, padded[side], rest);
    }
  }
}

inline void tweaked_hash(Block seed, u64 tweak, const Block* in, Block* out, size_t count) {
  tweaked_sides(seed, tweak, {{in, out}}, Block{}, count);
}

inline void tweaked_hash_pair(Block seed, u64 tweak, const Block* in, Block offset, Block* plain,
                              Block* shifted, size_t count) {
  tweaked_sides(seed, tweak, {{in, plain}, {in, shifted}}, offset, count);
}

inline void tweaked_hash_triple(Block seed, u64 tweak, const Block* in, Block offset, Block* plain,
                                Block* shifted, const Block* other, Block* other_out,
                                size_t count) {
  tweaked_sides(seed, tweak, {{in, plain}, {in, shifted}, {other, other_out}}, offset, count);
}

// Consecutive blocks of one tree's pads, under the schedules from `first_key` on.
struct PadRun {
  size_t tree;
  size_t first_block;
  size_t first_key;
  size_t blocks;
};

// From the last leaf down, the weighted sum is the sum of the partial sums.
template <class Word, size_t kTogether>
void sum_run(const PadSums& job, const KeySchedules& keys, PadRun run) {
  using Lanes [[gnu::vector_size(sizeof(Blocks))]] = Word;
  const size_t leaves = job.leaves_each;
  Blocks mixed[PadSums::kMaxLeaves];
  for (size_t i = 0; i < leaves; ++i) {
    mixed[i] = orthomorphism(repeat(job.leaves[run.tree * leaves + i]));
  }
  Block* const plain = job.plain + run.tree * job.stride + run.first_block;
  Block* const weighted = job.weighted + run.tree * job.stride + run.first_block;
  for (size_t block = 0; block < run.blocks; block += kWidth) {
    Lanes sum{};
    Lanes moment{};
    for (size_t end = leaves; end > 0; end -= kTogether) {
      Blocks state[kTogether];
#pragma GCC unroll 11
      for (size_t round = 0; round <= 10; ++round) {
        const auto key = load<Blocks>(&keys.rounds[round][run.first_key + block]);
#pragma GCC unroll 8
        for (size_t i = 0; i < kTogether; ++i) {
          state[i] = round == 0 ? mixed[end - 1 - i] ^ key : aes_round(state[i], key, round == 10);
        }
      }
#pragma GCC unroll 8
      for (size_t i = 0; i < kTogether; ++i) {
        moment += sum;
        sum += (Lanes)(state[i] ^ mixed[end - 1 - i]);
      }
    }
    store(plain + block, sum);
    store(weighted + block, moment);
  }
}

// Short pads of several trees share one batch of key schedules.
template <class Word>
void sum_pads_in(const PadSums& job) {
  const auto sum = job.leaves_each >= 8   ? sum_run<Word, 8>
                   : job.leaves_each == 4 ? sum_run<Word, 4>
                                          : sum_run<Word, 2>;
  const size_t blocks = (job.blocks + kWidth - 1) / kWidth * kWidth;
  KeySchedules keys{};
  PadRun runs[kKeyBatch];
  size_t run_count = 0;
  size_t key_count = 0;
  for (size_t tree = 0; tree < job.trees; ++tree) {
    for (size_t block = 0; block < blocks;) {
      const size_t length = smaller(blocks - block, kKeyBatch - key_count);
      count_keys(job.seeds[tree], job.tweak + block, keys.rounds[0] + key_count, length);
      runs[run_count++] = {tree, block, key_count, length};
      key_count += length;
      block += length;
      if (key_count < kKeyBatch && tree + 1 < job.trees) continue;
      expand_keys(keys);
      for (size_t i = 0; i < run_count; ++i) sum(job, keys, runs[i]);
      run_count = key_count = 0;
    }
  }
}

inline void sum_pads(const PadSums& job) {
  static_assert(PadSums::kStrideUnit % kWidth == 0);
  if (job.word_bytes == sizeof(u8)) {
    sum_pads_in<u8>(job);
  } else if (job.word_bytes == sizeof(u16)) {
    sum_pads_in<u16>(job);
  } else if (job.word_bytes == sizeof(u32)) {
    sum_pads_in<u32>(job);
  } else {
    sum_pads_in<u64>(job);
  }
}

}  // namespace
}  // namespace obliq::simd
