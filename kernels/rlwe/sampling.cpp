#include "rlwe/sampling.h"

#include <bit>

#include "base/parameters.h"
#include "simd/dispatch.h"

namespace obliq::rlwe {
namespace {

// The set bits in each byte. Unlike popcount, this vectorises on every path.
constexpr u32 byte_counts(u32 x) {
  x -= (x >> 1) & 0x55555555;
  x = (x & 0x33333333) + ((x >> 2) & 0x33333333);
  return (x + (x >> 4)) & 0x0f0f0f0f;
}

}  // namespace

// `count` is a multiple of 64. The result is public, so rejection may take its time.
void sample_uniform(Prg& prg, u32 prime, u32* out, size_t count) {
  constexpr size_t kGroup = 64;
  const auto mask = static_cast<u32>(low_mask(std::bit_width(prime)));
  prg.fill(out, count * sizeof(u32));
  simd::vectorised([=, &prg] {
    std::array<u32, 128> spares{};
    size_t left = 0;
    for (u32* group = out; group < out + count; group += kGroup) {
      u32 largest = 0;
      for (size_t i = 0; i < kGroup; ++i) largest = std::max(largest, group[i] &= mask);
      for (size_t i = 0; largest >= prime && i < kGroup; ++i) {
        while (group[i] >= prime) {
          if (left == 0) {
            prg.fill(spares.data(), sizeof spares);
            left = spares.size();
          }
          group[i] = spares[--left] & mask;
        }
      }
    }
  });
}

Buffer<std::int32_t> sample_noise(Prg& prg, size_t count) {
  constexpr auto kCoins = static_cast<u32>(low_mask(parameters::kNoiseCoins));
  const auto coins = prg.draw<u32>(2 * count);
  Buffer<std::int32_t> noise(count);
  simd::for_each(count, [count, in = coins.data(), out = noise.data()](size_t i) {
    const u32 counts = byte_counts(in[i] & kCoins) + byte_counts(in[count + i] & kCoins);
    out[i] = static_cast<std::int32_t>((counts * 0x01010101 >> 24) - parameters::kNoiseCoins);
  });
  return noise;
}

Buffer<std::int32_t> sample_ternary(Prg& prg, size_t count) {
  constexpr u32 kThird = 0x55555555;
  auto values = prg.draw<std::int32_t>(count);
  simd::for_each(count, [out = values.data()](size_t i) {
    const auto x = static_cast<u32>(out[i]);
    out[i] = static_cast<int>(x < kThird) - static_cast<int>(~x < kThird);
  });
  return values;
}

}  // namespace obliq::rlwe
