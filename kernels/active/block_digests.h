// A random oracle for many short inputs: BLAKE2b, several messages at a time.
#pragma once

#include <algorithm>

#include "simd/dispatch.h"

namespace obliq::active {

// out[i] becomes the first half of the digest of `label` and each input's block i. `out` may be
// one of the inputs.
template <class... Blocks>
void digest_each(Block label, size_t count, Block* out, const Blocks*... inputs) {
  constexpr size_t kWords = 2 * (1 + sizeof...(inputs));
  alignas(64) u64 words[kWords][simd::kStripes] = {};
  alignas(64) u64 digests[4][simd::kStripes];
  const auto striped_digests = simd::kernels().striped_digests;
  for (size_t first = 0; first < count; first += simd::kStripes) {
    const size_t stripes = std::min(simd::kStripes, count - first);
    for (size_t stripe = 0; stripe < stripes; ++stripe) {
      const Block message[] = {label, inputs[first + stripe]...};
      for (size_t word = 0; word < kWords; ++word) {
        words[word][stripe] = message[word / 2][word % 2];
      }
    }
    striped_digests(reinterpret_cast<const u8*>(words), kWords, &digests[0][0]);
    for (size_t stripe = 0; stripe < stripes; ++stripe) {
      out[first + stripe] = Block{digests[0][stripe], digests[1][stripe]};
    }
  }
}

}  // namespace obliq::active
