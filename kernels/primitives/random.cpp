#include "primitives/random.h"

#include <sodium.h>

#include <cstring>

#include "simd/dispatch.h"

namespace obliq {

void require_sodium() {
  static const bool ready = sodium_init() >= 0;
  if (!ready) throw std::runtime_error("libsodium found no source of randomness on this system");
}

Block os_random_block() {
  require_sodium();
  Block block;
  randombytes_buf(&block, sizeof block);
  return block;
}

Block digest_of(std::span<const std::byte> message) {
  require_sodium();
  Block digest;
  crypto_generichash(reinterpret_cast<u8*>(&digest), sizeof digest,
                     reinterpret_cast<const u8*>(message.data()), message.size(), nullptr, 0);
  return digest;
}

WideDigest wide_digest(std::span<const std::byte> first, std::span<const std::byte> second) {
  require_sodium();
  WideDigest digest{};
  crypto_generichash_state state;
  crypto_generichash_init(&state, nullptr, 0, sizeof digest);
  for (const auto part : {first, second}) {
    crypto_generichash_update(&state, reinterpret_cast<const u8*>(part.data()), part.size());
  }
  crypto_generichash_final(&state, reinterpret_cast<u8*>(digest.data()), sizeof digest);
  return digest;
}

simd::AesKey expand_key(Block key) { return simd::kernels().expand_key(key); }

Prg::Prg() {
  require_sodium();
  std::array<u64, 4> words{};
  randombytes_buf(words.data(), sizeof words);
  key_ = expand_key(Block{words[0], words[1]});
  stream_ = words[2];
  counter_ = words[3];
}

void Prg::fill(void* out, size_t bytes) {
  const size_t whole = bytes / sizeof(Block);
  simd::kernels().aes_counter(key_, stream_, counter_, static_cast<Block*>(out), whole);
  counter_ += whole;
  if (const size_t rest = bytes % sizeof(Block); rest > 0) {
    Block last{};
    simd::kernels().aes_counter(key_, stream_, counter_++, &last, 1);
    std::memcpy(static_cast<Block*>(out) + whole, &last, rest);
  }
}

}  // namespace obliq
