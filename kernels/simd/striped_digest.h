// BLAKE2b-256 (RFC 7693) of several messages at once, one in each lane. For kernels.cpp alone.
//
// libsodium hashes one message at a time, which would take most of the time of the OT checks.
#pragma once

#include "simd/kernels.h"
#include "simd/vector.h"

namespace obliq::simd {
namespace {

inline constexpr size_t kBlakeWords = 16;
inline constexpr u64 kBlakeStart[8] = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b,
                                       0xa54ff53a5f1d36f1, 0x510e527fade682d1, 0x9b05688c2b3e6c1f,
                                       0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};
// The order in which each round reads the message: one hexadecimal digit for each word.
inline constexpr u64 kBlakeOrder[10] = {0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194,
                                        0x7931dcbe265a40f8, 0x905724afe1bc683d, 0x2c6a0b834d75fe19,
                                        0xc51fed4a0763928b, 0xdb7ec13950f4862a, 0x6fe9b308c2d714a5,
                                        0xa2847615fb9e3cd0};

template <unsigned kBits>
V64 rotate_right(V64 x) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // AVX2 has no rotation, but moves whole bytes in one instruction.
  if constexpr (kBits % 8 == 0) {
    using V8 = u8 __attribute__((vector_size(kVectorBytes)));
    return [x]<size_t... kByte>(std::index_sequence<kByte...>) {
      return (V64)__builtin_shufflevector((V8)x, (V8)x,
                                          kByte / 8 * 8 + (kByte + kBits / 8) % 8 ...);
    }(std::make_index_sequence<kVectorBytes>{});
  }
#endif
  return x >> kBits | x << (64 - kBits);
}

[[gnu::always_inline]] inline void blake_mix(V64& a, V64& b, V64& c, V64& d, V64 x, V64 y) {
  a += b + x;
  d = rotate_right<32>(d ^ a);
  c += d;
  b = rotate_right<24>(b ^ c);
  a += b + y;
  d = rotate_right<16>(d ^ a);
  c += d;
  b = rotate_right<63>(b ^ c);
}

inline void blake_compress(V64* state, const V64* message, u64 bytes_so_far, bool is_last) {
  V64 v[kBlakeWords];
  for (size_t i = 0; i < 8; ++i) {
    v[i] = state[i];
    v[8 + i] = V64{} + kBlakeStart[i];
  }
  v[12] ^= bytes_so_far;
  if (is_last) v[14] = ~v[14];
#pragma GCC unroll 12
  for (size_t round = 0; round < 12; ++round) {
    // Four columns of the 4 x 4 state, and then four diagonals.
#pragma GCC unroll 8
    for (size_t step = 0; step < 8; ++step) {
      const size_t slant = step / 4;
      const u64 words = kBlakeOrder[round % 10] >> (56 - 8 * step);
      blake_mix(v[step % 4], v[4 + (step + slant) % 4], v[8 + (step + 2 * slant) % 4],
                v[12 + (step + 3 * slant) % 4], message[words >> 4 & 15], message[words & 15]);
    }
  }
  for (size_t i = 0; i < 8; ++i) state[i] ^= v[i] ^ v[8 + i];
}

inline void striped_digests(const u8* rows, size_t count, u64* digests) {
  constexpr u64 kUnkeyed256Bits = 0x01010020;
  for (size_t stripe = 0; stripe < kStripes; stripe += kLanes64) {
    V64 state[8];
    for (size_t i = 0; i < 8; ++i) state[i] = V64{} + kBlakeStart[i];
    state[0] ^= kUnkeyed256Bits;
    for (size_t first = 0; first < count; first += kBlakeWords) {
      const size_t words = smaller(kBlakeWords, count - first);
      V64 message[kBlakeWords];
      for (size_t i = 0; i < kBlakeWords; ++i) {
        message[i] = i < words ? load<V64>(rows + 8 * ((first + i) * kStripes + stripe)) : V64{};
      }
      blake_compress(state, message, 8 * (first + words), first + words == count);
    }
    for (size_t i = 0; i < 4; ++i) store(digests + i * kStripes + stripe, state[i]);
  }
}

}  // namespace
}  // namespace obliq::simd
