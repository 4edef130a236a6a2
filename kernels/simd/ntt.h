// Lazy NTTs and delayed-reduction products over 30-bit primes. For kernels.cpp alone.
#pragma once

#include "simd/kernels.h"
#include "simd/vector.h"

namespace obliq::simd {
namespace {

// From below 2 * bound to below bound.
inline V32 reduce(V32 x, u32 bound) {
  const V32 less = x - bound;
  return x < less ? x : less;
}

struct Twiddle {
  V32 value;
  V32 quotient;
  V64 odd_quotient;
};

inline Twiddle same_twiddle(u32 value, u32 quotient) {
  return {V32{} + value, V32{} + quotient, (V64)(V32{} + quotient)};
}

template <size_t kPeriod>
constexpr size_t periodic_source(size_t lane) {
  return lane % kPeriod;
}

template <size_t kPeriod>
Twiddle periodic_twiddle(const u32* values, const u32* quotients) {
  const V32 quotient = shuffle<periodic_source<kPeriod>>(load<V32>(quotients), V32{});
  return {shuffle<periodic_source<kPeriod>>(load<V32>(values), V32{}), quotient,
          (V64)quotient >> 32};
}

// Shoup's product, below 2 * prime.
inline V32 multiply(V32 x, const Twiddle& w, u32 prime) {
  const V32 estimate = high_halves(multiply_low((V64)x, (V64)w.quotient),
                                   multiply_low((V64)x >> 32, w.odd_quotient));
  return x * w.value - estimate * prime;
}

// Values stay below 4 * prime.
inline void butterfly(V32& x, V32& y, const Twiddle& w, u32 prime) {
  const V32 kept = reduce(x, 2 * prime);
  const V32 product = multiply(y, w, prime);
  x = kept + product;
  y = kept - product + 2 * prime;
}

// Values stay below 2 * prime.
inline void inverse_butterfly(V32& x, V32& y, const Twiddle& w, u32 prime) {
  const V32 difference = x - y + 2 * prime;
  x = reduce(x + y, 2 * prime);
  y = multiply(difference, w, prime);
}

// On the first `count` butterflies of each group.
template <auto kButterfly>
void wide_stage(u32* values, size_t groups, size_t stride, size_t count, const u32* roots,
                const u32* quotients, u32 prime) {
  for (size_t group = 0; group < groups; ++group) {
    const Twiddle w = same_twiddle(roots[groups + group], quotients[groups + group]);
    u32* first = values + 2 * group * stride;
    for (u32* at = first; at < first + count; at += kLanes32) {
      auto x = load<V32>(at);
      auto y = load<V32>(at + stride);
      kButterfly(x, y, w, prime);
      store(at, x);
      store(at + stride, y);
    }
  }
}

inline void wide_stages(const NttTables& tables, u32* values, size_t rows, size_t columns) {
  for (size_t groups = 1; groups < rows; groups *= 2) {
    const size_t stride = rows / (2 * groups) * columns;
    wide_stage<butterfly>(values, groups, stride, stride, tables.roots, tables.root_quotients,
                          tables.prime);
  }
}

template <size_t kHalf>
constexpr size_t zip_source(size_t lane) {
  return kHalf * kLanes32 / 2 + lane / 2 + lane % 2 * kLanes32;
}

template <size_t kHalf>
constexpr size_t unzip_source(size_t lane) {
  return 2 * lane + kHalf;
}

// The stages within a pair of vectors. Each zip rotates the index bits by one, which brings the
// next stage's partners into the same lane, and the last one restores the order. Four pairs are in
// flight because each stage waits for the one before.
inline constexpr size_t kPairs = 4;

template <size_t kPeriod = 1>
[[gnu::always_inline]] inline void narrow_stages(const NttTables& tables, V32 (&x)[kPairs],
                                                 V32 (&y)[kPairs], size_t node) {
  for (size_t i = 0; i < kPairs; ++i) {
    const size_t at = (node + i) * kPeriod;
    butterfly(x[i], y[i], periodic_twiddle<kPeriod>(tables.roots + at, tables.root_quotients + at),
              tables.prime);
    const V32 low = shuffle<zip_source<0>>(x[i], y[i]);
    y[i] = shuffle<zip_source<1>>(x[i], y[i]);
    x[i] = low;
  }
  if constexpr (kPeriod < kLanes32) narrow_stages<2 * kPeriod>(tables, x, y, node);
}

template <size_t kPeriod = kLanes32>
[[gnu::always_inline]] inline void inverse_narrow_stages(const NttTables& tables, V32 (&x)[kPairs],
                                                         V32 (&y)[kPairs], size_t node) {
  for (size_t i = 0; i < kPairs; ++i) {
    const size_t at = (node + i) * kPeriod;
    const V32 even = shuffle<unzip_source<0>>(x[i], y[i]);
    y[i] = shuffle<unzip_source<1>>(x[i], y[i]);
    x[i] = even;
    inverse_butterfly(
        x[i], y[i],
        periodic_twiddle<kPeriod>(tables.inverse_roots + at, tables.inverse_root_quotients + at),
        tables.prime);
  }
  if constexpr (kPeriod > 1) inverse_narrow_stages<kPeriod / 2>(tables, x, y, node);
}

template <bool kInverse>
void narrow_pass(const NttTables tables, u32* values) {
  const size_t pairs = tables.degree / (2 * kLanes32);
  for (size_t pair = 0; pair < pairs; pair += kPairs) {
    u32* at = values + 2 * pair * kLanes32;
    V32 x[kPairs];
    V32 y[kPairs];
    for (size_t i = 0; i < kPairs; ++i) {
      x[i] = load<V32>(at + 2 * i * kLanes32);
      y[i] = load<V32>(at + (2 * i + 1) * kLanes32);
    }
    if constexpr (kInverse) {
      inverse_narrow_stages(tables, x, y, pairs + pair);
    } else {
      narrow_stages(tables, x, y, pairs + pair);
      for (V32& value : x) value = reduce(reduce(value, 2 * tables.prime), tables.prime);
      for (V32& value : y) value = reduce(reduce(value, 2 * tables.prime), tables.prime);
    }
    for (size_t i = 0; i < kPairs; ++i) {
      store(at + 2 * i * kLanes32, x[i]);
      store(at + (2 * i + 1) * kLanes32, y[i]);
    }
  }
}

inline void ntt(const NttTables& tables, u32* values) {
  wide_stages(tables, values, tables.degree / (2 * kLanes32), 2 * kLanes32);
  narrow_pass<false>(tables, values);
}

inline void ntt_columns(const NttTables& tables, u32* values, size_t rows, size_t columns) {
  wide_stages(tables, values, rows, columns);
  const u32 prime = tables.prime;
  for (size_t i = 0; i < rows * columns; i += kLanes32) {
    store(values + i, reduce(reduce(load<V32>(values + i), 2 * prime), prime));
  }
}

// Vector v of a stage's output needs only those vectors of its input that equal v modulo the
// stride.
inline void inverse_ntt_window(const NttTables& tables, u32* values, u32 factor,
                               const Window& window) {
  const u32 prime = tables.prime;
  const size_t vectors = tables.degree / kLanes32;
  // Entry p + r says whether any wanted vector is r modulo p.
  bool wanted[2 * kMaxDegree / kLanes32] = {};
  for (size_t run = 0; run < window.runs; ++run) {
    const size_t first = window.first + run * window.stride;
    for (size_t v = first / kLanes32; v * kLanes32 < first + window.length; ++v) {
      wanted[vectors + v] = true;
    }
  }
  for (size_t period = vectors / 2; period > 1; period /= 2) {
    for (size_t r = 0; r < period; ++r) {
      wanted[period + r] = wanted[2 * period + r] | wanted[3 * period + r];
    }
  }
  // Calls body(first, count) for each stretch of wanted coefficients within one period.
  const auto for_each_stretch = [&](size_t period, auto body) {
    for (size_t begin = 0, end = 0; begin < period; begin = ++end) {
      while (end < period && wanted[period + end]) ++end;
      if (end > begin) body(begin * kLanes32, (end - begin) * kLanes32);
    }
  };

  narrow_pass<true>(tables, values);
  for (size_t period = 2; period < vectors; period *= 2) {
    for_each_stretch(period, [&](size_t first, size_t count) {
      wide_stage<inverse_butterfly>(values + first, vectors / (2 * period), period * kLanes32,
                                    count, tables.inverse_roots, tables.inverse_root_quotients,
                                    prime);
    });
  }
  const Twiddle scale = same_twiddle(factor, static_cast<u32>((u64{factor} << 32) / prime));
  for_each_stretch(vectors, [=](size_t first, size_t count) {
    for (u32* at = values + first; at < values + first + count; at += kLanes32) {
      store(at, reduce(multiply(load<V32>(at), scale, prime), prime));
    }
  });
}

inline void inverse_ntt(const NttTables& tables, u32* values, u32 factor) {
  inverse_ntt_window(tables, values, factor, {0, 0, 1, tables.degree});
}

// Montgomery's reduction of sums below prime * 2^32.
inline V32 divide_by_word(V64 even, V64 odd, const NttTables& tables) {
  const auto clear_low = [&](V64 x) {
    return x + multiply_low(multiply_low(x, V64{} + tables.negated_inverse), V64{} + tables.prime);
  };
  return reduce(high_halves(clear_low(even), clear_low(odd)), tables.prime);
}

constexpr size_t unzip_one_source(size_t lane) { return lane % kLanes64 * 2 + lane / kLanes64; }

// With its sign bit flipped a value is two unsigned words, and 2^63 too large.
inline void to_residues(const NttTables& shared, const i64* in, u32 factor, u32* out,
                        size_t count) {
  const NttTables tables = shared;
  const u64 prime = tables.prime;
  const u64 low = u64{factor} * tables.word % prime;
  const u64 high = low * tables.word % prime;
  const u64 offset = prime - (high << 31) % prime;
  const auto convert = [=](const i64* source, u32* target) {
    const auto sum = [=](size_t first) {
      const V64 x = load<V64>(source + first) ^ (u64{1} << 63);
      return multiply_low(x, V64{} + low) + multiply_low(x >> 32, V64{} + high) + offset;
    };
    // The sums reach 2 * prime * 2^32, which takes one more reduction.
    const V32 zipped = reduce(divide_by_word(sum(0), sum(kLanes64), tables), tables.prime);
    store(target, shuffle<unzip_one_source>(zipped, zipped));
  };
  size_t done = 0;
  for (; done + kLanes32 <= count; done += kLanes32) convert(in + done, out + done);
  if (done == count) return;
  i64 padded[kLanes32] = {};
  u32 residues[kLanes32];
  __builtin_memcpy(padded, in + done, (count - done) * sizeof(i64));
  convert(padded, residues);
  __builtin_memcpy(out + done, residues, (count - done) * sizeof(u32));
}

inline void multiply_pointwise(const NttTables& shared, const u32* a, const u32* b, u32* out) {
  const NttTables tables = shared;
  for (size_t i = 0; i < tables.degree; i += kLanes32) {
    const auto x = load<V64>(a + i);
    const auto y = load<V64>(b + i);
    store(out + i, divide_by_word(multiply_low(x, y), multiply_low(x >> 32, y >> 32), tables));
  }
}

template <size_t kOutputs, size_t kComponents, bool kShared>
void accumulate_tile(const NttTables& tables, const ChunkProduct& product, size_t output,
                     size_t lane) {
  const size_t run = tables.lazy_products;
  constexpr size_t kWeightWords = kShared ? 1 : kChunk;
  const size_t inputs = product.inputs;
  const u32* weights = product.weights + output * inputs * kWeightWords + (kShared ? 0 : lane);
  V64 sums[kOutputs][2 * kComponents] = {};  // even and odd lanes of each component
  for (size_t begin = 0; begin < inputs; begin += run) {
    const size_t end = smaller(begin + run, inputs);
    for (size_t i = begin; i < end; ++i) {
      V64 values[kComponents];
#pragma GCC unroll 2
      for (size_t c = 0; c < kComponents; ++c) {
        values[c] = load<V64>(product.ciphertexts + (kComponents * i + c) * kChunk + lane);
      }
#pragma GCC unroll 8
      for (size_t o = 0; o < kOutputs; ++o) {
        const u32* weight = weights + (o * inputs + i) * kWeightWords;
        const V64 even = kShared ? (V64)broadcast(weight) : load<V64>(weight);
        const V64 odd = kShared ? even : even >> 32;
#pragma GCC unroll 2
        for (size_t c = 0; c < kComponents; ++c) {
          sums[o][2 * c] += multiply_low(values[c], even);
          sums[o][2 * c + 1] += multiply_low(values[c] >> 32, odd);
        }
      }
    }
#pragma GCC unroll 8
    for (auto& own : sums) {
#pragma GCC unroll 4
      for (V64& sum : own) sum = (sum & 0xffffffff) + multiply_low(sum >> 32, V64{} + tables.word);
    }
  }
#pragma GCC unroll 8
  for (size_t o = 0; o < kOutputs; ++o) {
    u32* result = product.results + (output + o) * product.output_stride + lane;
#pragma GCC unroll 2
    for (size_t c = 0; c < kComponents; ++c) {
      store(result + c * tables.degree, divide_by_word(sums[o][2 * c], sums[o][2 * c + 1], tables));
    }
  }
}

template <size_t kComponents, bool kShared>
void accumulate_all(const NttTables& tables, const ChunkProduct& product) {
  // As many sums as the registers hold.
  constexpr size_t kTile = kVectorBytes == 64            ? 8 / kComponents
                           : kComponents == 1 && kShared ? 6
                                                         : 4 / kComponents;
  for (size_t output = 0; output < product.outputs;) {
    const bool whole = output + kTile <= product.outputs;
    for (size_t lane = 0; lane < kChunk; lane += kLanes32) {
      (whole ? accumulate_tile<kTile, kComponents, kShared>
             : accumulate_tile<1, kComponents, kShared>)(tables, product, output, lane);
    }
    output += whole ? kTile : 1;
  }
}

inline void multiply_accumulate(const NttTables& tables, const ChunkProduct& product) {
  if (product.components == 1) {
    (product.shared_weights ? accumulate_all<1, true> : accumulate_all<1, false>)(tables, product);
  } else {
    (product.shared_weights ? accumulate_all<2, true> : accumulate_all<2, false>)(tables, product);
  }
}

}  // namespace
}  // namespace obliq::simd
