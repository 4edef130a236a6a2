// The widest vectors of the instruction set being compiled. For kernels.cpp alone.
//
// Everything that kernels.cpp compiles has internal linkage. The linker could otherwise pick an
// AVX-512 copy of an inline function for a caller on the portable path.
#pragma once

#include <immintrin.h>

#include <utility>

#include "base/types.h"

namespace obliq::simd {
namespace {

#if defined(__AVX512F__)
inline constexpr size_t kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr size_t kVectorBytes = 32;
#else
inline constexpr size_t kVectorBytes = 16;
#endif

using V32 = u32 __attribute__((vector_size(kVectorBytes)));
using V64 = u64 __attribute__((vector_size(kVectorBytes)));
inline constexpr size_t kLanes32 = kVectorBytes / 4;
inline constexpr size_t kLanes64 = kVectorBytes / 8;

// In place of std::min, which has external linkage.
constexpr size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

template <class Vector>
Vector load(const void* source) {
  Vector value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

template <class Vector>
void store(void* target, Vector value) {
  __builtin_memcpy(target, &value, sizeof value);
}

// Some processors spend a vector unit on spreading an integer, but none on spreading a float.
inline V32 broadcast(const void* source) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return (V32)_mm256_set1_ps(load<float>(source));
#else
  return V32{} + load<u32>(source);
#endif
}

// The products of the low halves of the 64-bit lanes.
inline V64 multiply_low(V64 a, V64 b) {
#if defined(__AVX512F__)
  return (V64)_mm512_maskz_mul_epu32(0xff, (__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
  return (V64)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#else
  return (V64)_mm_mul_epu32((__m128i)a, (__m128i)b);
#endif
}

// Lane i of the result is lane kSource(i) of a followed by b.
template <auto kSource>
V32 shuffle(V32 a, V32 b) {
  return [&]<size_t... kLane>(std::index_sequence<kLane...>) {
    return __builtin_shufflevector(a, b, kSource(kLane)...);
  }(std::make_index_sequence<kLanes32>{});
}

constexpr size_t high_half_source(size_t lane) { return (lane | 1) + lane % 2 * kLanes32; }

inline V32 high_halves(V64 even, V64 odd) { return shuffle<high_half_source>((V32)even, (V32)odd); }

}  // namespace
}  // namespace obliq::simd
