#include "primitives/random.h"

#include <sodium.h>

#include <cstring>

#include "simd/dispatch.h"
#include "simd/sbox.h"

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

simd::AesKey expand_key(Block key) {
  std::array<u8, sizeof(simd::AesKey)> bytes{};
  std::memcpy(bytes.data(), &key, sizeof key);
  u8 constant = 1;
  for (size_t round = 16; round < bytes.size(); round += 16) {
    for (size_t i = 0; i < 4; ++i) {
      bytes[round + i] =
          bytes[round - 16 + i] ^ simd::kSbox.entries[bytes[round - 4 + (i + 1) % 4]];
    }
    bytes[round] ^= constant;
    constant = simd::times_x(constant);
    for (size_t i = round + 4; i < round + 16; ++i) bytes[i] = bytes[i - 16] ^ bytes[i - 4];
  }
  simd::AesKey schedule;
  std::memcpy(&schedule, bytes.data(), sizeof schedule);
  return schedule;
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
