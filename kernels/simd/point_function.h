// The loops of a distributed point function. For kernels.cpp alone.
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

}  // namespace
}  // namespace obliq::simd
