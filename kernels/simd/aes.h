// AES with many blocks in flight, and the bit transpose. For kernels.cpp alone.
#pragma once

#include "simd/kernels.h"
#include "simd/vector.h"

namespace obliq::simd {
namespace {

#if defined(__VAES__) && defined(__AVX512F__)
using Blocks = V64;
inline Blocks repeat(Block block) {
  return (Blocks)_mm512_maskz_broadcast_i32x4(0xffff, (__m128i)block);
}
inline Blocks aes_round(Blocks x, Blocks key, bool last) {
  return (Blocks)(last ? _mm512_aesenclast_epi128((__m512i)x, (__m512i)key)
                       : _mm512_aesenc_epi128((__m512i)x, (__m512i)key));
}
inline Blocks swap_halves(Blocks x) {
  return __builtin_shufflevector(x, x, 1, 0, 3, 2, 5, 4, 7, 6);
}
inline Blocks pick_bytes(Blocks x, Block sources) {
  return (Blocks)_mm512_shuffle_epi8((__m512i)x, (__m512i)repeat(sources));
}
inline constexpr Blocks kPositions{0, 0, 1, 0, 2, 0, 3, 0};
#elif defined(__VAES__)
using Blocks = V64;
inline Blocks repeat(Block block) { return (Blocks)_mm256_broadcastsi128_si256((__m128i)block); }
inline Blocks aes_round(Blocks x, Blocks key, bool last) {
  return (Blocks)(last ? _mm256_aesenclast_epi128((__m256i)x, (__m256i)key)
                       : _mm256_aesenc_epi128((__m256i)x, (__m256i)key));
}
inline Blocks swap_halves(Blocks x) { return __builtin_shufflevector(x, x, 1, 0, 3, 2); }
inline Blocks pick_bytes(Blocks x, Block sources) {
  return (Blocks)_mm256_shuffle_epi8((__m256i)x, (__m256i)repeat(sources));
}
inline constexpr Blocks kPositions{0, 0, 1, 0};
#else
using Blocks = Block;
inline Blocks repeat(Block block) { return block; }
inline Blocks swap_halves(Blocks x) { return __builtin_shufflevector(x, x, 1, 0); }
inline constexpr Blocks kPositions{0, 0};
#if defined(__AES__)
inline Blocks aes_round(Blocks x, Blocks key, bool last) {
  return (Blocks)(last ? _mm_aesenclast_si128((__m128i)x, (__m128i)key)
                       : _mm_aesenc_si128((__m128i)x, (__m128i)key));
}
inline Blocks pick_bytes(Blocks x, Block sources) {
  return (Blocks)_mm_shuffle_epi8((__m128i)x, (__m128i)sources);
}
#else
// A source of 0xff gives zero.
inline Blocks pick_bytes(Blocks x, Block sources) {
  u8 in[17] = {};
  u8 out[16];
  store(in, x);
  store(out, sources);
  for (u8& byte : out) byte = in[byte < 16 ? byte : 16];
  return load<Blocks>(out);
}

constexpr u8 times_x(u8 value) { return static_cast<u8>((value << 1) ^ ((value >> 7) * 0x1b)); }

struct Sbox {
  u8 entries[256];
};

constexpr Sbox make_sbox() {
  u8 powers[255] = {1};  // of the generator x + 1
  for (size_t i = 1; i < 255; ++i) powers[i] = powers[i - 1] ^ times_x(powers[i - 1]);
  Sbox box{{0x63}};
  for (size_t i = 0; i < 255; ++i) {
    const unsigned inverse = powers[(255 - i) % 255];
    const unsigned mixed =
        inverse ^ (inverse << 1) ^ (inverse << 2) ^ (inverse << 3) ^ (inverse << 4);
    box.entries[powers[i]] = static_cast<u8>(mixed ^ (mixed >> 8) ^ 0x63);
  }
  return box;
}

inline constexpr Sbox kSbox = make_sbox();

[[gnu::noinline]] inline Blocks aes_round(Blocks x, Blocks key, bool last) {
  u8 in[16];
  u8 out[16];
  store(in, x);
  for (size_t column = 0; column < 4; ++column) {
    u8 cell[4];
    for (size_t row = 0; row < 4; ++row) {
      cell[row] = kSbox.entries[in[(column + row) % 4 * 4 + row]];
    }
    const u8 all = cell[0] ^ cell[1] ^ cell[2] ^ cell[3];
    for (size_t row = 0; row < 4; ++row) {
      const u8 mix = all ^ times_x(cell[row] ^ cell[(row + 1) % 4]);
      out[column * 4 + row] = last ? cell[row] : cell[row] ^ mix;
    }
  }
  return load<Blocks>(out) ^ key;
}
#endif
#endif

inline constexpr size_t kWidth = sizeof(Blocks) / 16;
inline constexpr size_t kInFlight = 8;
inline constexpr size_t kBatch = kWidth * kInFlight;

[[gnu::always_inline]] inline void encrypt(const AesKey& key, Blocks (&state)[kInFlight]) {
#pragma GCC unroll 11
  for (size_t round = 0; round <= 10; ++round) {
    const Blocks round_key = repeat(key.rounds[round]);
#pragma GCC unroll 8
    for (Blocks& x : state) x = round == 0 ? x ^ round_key : aes_round(x, round_key, round == 10);
  }
}

// In both words.
inline u64 round_constant(size_t round) {
  constexpr u64 kBoth = 0x100000001;
  return kBoth * (round <= 8 ? 1U << (round - 1) : 0x1bU << (round - 9));
}

// The last round of a state with four equal columns is the S-box alone.
[[gnu::always_inline]] inline Blocks next_round_key(Blocks key, size_t round) {
  constexpr Block kLastWordRotated{0x0c0f0e0d0c0f0e0d, 0x0c0f0e0d0c0f0e0d};
  constexpr Block kSecondWordUp{~u64{0}, 0x0706050407060504};
  const u64 constant = round_constant(round);
  const Blocks substituted =
      aes_round(pick_bytes(key, kLastWordRotated), repeat(Block{constant, constant}), true);
  key ^= key << 32;
  return key ^ pick_bytes(key, kSecondWordUp) ^ substituted;
}

inline AesKey expand_key(Block key) {
  AesKey schedule{{key}};
  Blocks round_key = repeat(key);
#pragma GCC unroll 10
  for (size_t round = 1; round <= 10; ++round) {
    round_key = next_round_key(round_key, round);
    schedule.rounds[round] = Block{round_key[0], round_key[1]};
  }
  return schedule;
}

inline Blocks counters(u64 nonce, u64 first) { return repeat(Block{first, nonce}) + kPositions; }

// Calls batch(in, out, position) on whole batches; the last one goes through a padded copy.
template <class Batch>
void in_batches(const Block* in, Block* out, size_t count, Batch batch) {
  size_t done = 0;
  for (; done + kBatch <= count; done += kBatch) batch(in + done, out + done, done);
  if (done == count) return;
  Block padded[kBatch] = {};
  __builtin_memcpy(padded, in + done, (count - done) * sizeof(Block));
  batch(padded, padded, done);
  __builtin_memcpy(out + done, padded, (count - done) * sizeof(Block));
}

inline void aes_counter(const AesKey& key, u64 nonce, u64 counter, Block* out, size_t count) {
  in_batches(out, out, count, [&](const Block*, Block* target, size_t position) {
    Blocks state[kInFlight];
    const Blocks first = counters(nonce, counter + position);
    for (size_t i = 0; i < kInFlight; ++i) state[i] = first + repeat(Block{i * kWidth, 0});
    encrypt(key, state);
    for (size_t i = 0; i < kInFlight; ++i) store(target + i * kWidth, state[i]);
  });
}

// Swaps the off-diagonal quarters of every square of side 2 * kSide.
template <unsigned kSide>
void swap_quarters(V64& upper, V64& lower) {
  constexpr u64 kKept = ~u64{0} / ((u64{1} << kSide) + 1);
  const V64 difference = ((upper >> kSide) ^ lower) & kKept;
  upper ^= difference << kSide;
  lower ^= difference;
}

// Three levels of the transpose on eight rows that are kSide apart, in registers.
template <unsigned kSide>
void transpose_eight(Block* first) {
  V64 rows[8];
  for (size_t i = 0; i < 8; ++i) rows[i] = load<V64>(first + i * kSide * kTileBlocks);
  for (size_t i = 0; i < 4; ++i) swap_quarters<kSide>(rows[2 * i], rows[2 * i + 1]);
  for (size_t i = 0; i < 4; ++i) swap_quarters<2 * kSide>(rows[i + (i & 2)], rows[i + (i & 2) + 2]);
  for (size_t i = 0; i < 4; ++i) swap_quarters<4 * kSide>(rows[i], rows[i + 4]);
  for (size_t i = 0; i < 8; ++i) store(first + i * kSide * kTileBlocks, rows[i]);
}

template <size_t kHalf>
constexpr size_t half_block_source(size_t lane) {
  return lane / 4 * 4 + 2 * kHalf + lane % 2 + lane / 2 % 2 * kLanes32;
}

inline void transpose_tile(Block* tile) {
  for (size_t column = 0; column < kTileBlocks; column += kVectorBytes / sizeof(Block)) {
    Block* top = tile + column;
    for (size_t i = 0; i < 16; ++i) transpose_eight<1>(top + 8 * i * kTileBlocks);
    for (size_t i = 0; i < 16; ++i) transpose_eight<8>(top + (i % 8 + i / 8 * 64) * kTileBlocks);
    for (size_t i = 0; i < 64; ++i) {
      const auto upper = load<V32>(top + i * kTileBlocks);
      const auto lower = load<V32>(top + (i + 64) * kTileBlocks);
      store(top + i * kTileBlocks, shuffle<half_block_source<0>>(upper, lower));
      store(top + (i + 64) * kTileBlocks, shuffle<half_block_source<1>>(upper, lower));
    }
  }
}

}  // namespace
}  // namespace obliq::simd
