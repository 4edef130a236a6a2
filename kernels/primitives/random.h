// Randomness from the operating system, and AES in counter mode to stretch it.
#pragma once

#include <span>

#include "base/buffer.h"
#include "simd/kernels.h"

namespace obliq {

// Initialises libsodium. Safe to call often.
void require_sodium();
Block os_random_block();
simd::AesKey expand_key(Block key);
// BLAKE2b, cut to a block.
Block digest_of(std::span<const std::byte> message);

// BLAKE2b of two parts, long enough that no collision can be found.
using WideDigest = std::array<Block, 2>;
WideDigest wide_digest(std::span<const std::byte> first, std::span<const std::byte> second = {});

class Prg {
 public:
  // For secrets: a fresh key from the operating system. The first counter is random too, so that
  // a guess at a key cannot be tried on many generators at once.
  Prg();
  // For streams that the other party repeats. Each stream number gives an independent one.
  explicit Prg(Block seed, u64 stream = 0, u64 first = 0)
      : key_(expand_key(seed)), stream_(stream), counter_(first) {}
  Prg(const Prg&) = delete;
  Prg& operator=(const Prg&) = delete;

  template <class T>
  Buffer<T> draw(size_t count) {
    Buffer<T> values(count);
    fill(values.data(), count * sizeof(T));
    return values;
  }
  void fill(void* out, size_t bytes);

 private:
  simd::AesKey key_;
  u64 stream_;
  u64 counter_;
};

}  // namespace obliq
