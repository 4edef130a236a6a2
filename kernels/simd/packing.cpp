#include "simd/packing.h"

#include <algorithm>
#include <cstring>

#include "simd/dispatch.h"

namespace obliq::simd {
namespace {

// In a whole group, each of eight lanes packs every eighth value into words of T's size, so all
// lanes shift alike. What is left over is packed in order. Bytes are widened to 32-bit lanes.
constexpr size_t kLanes = 8;

// The lanes go in parts of 32 bytes, since GCC keeps a vector that is wider than the processor's
// on the stack.
template <class T>
struct Layout {
  using Word = std::conditional_t<sizeof(T) == 8, u64, u32>;
  static constexpr size_t kPartLanes = 32 / sizeof(Word);
  static constexpr size_t kParts = kLanes / kPartLanes;
  using Part [[gnu::vector_size(kPartLanes * sizeof(Word))]] = Word;
  using Values [[gnu::vector_size(kPartLanes * sizeof(T))]] = T;
  static constexpr unsigned kWordBits = 8 * sizeof(Word);
  static constexpr size_t kGroup = kLanes * kWordBits;
};

template <class T>
void pack_groups(const T* values, size_t count, unsigned bits, u8* out) {
  using L = Layout<T>;
  const auto mask = static_cast<typename L::Word>(low_mask(bits));
  typename L::Part words[L::kParts] = {};
  unsigned filled = 0;
  for (size_t i = 0; i < count; i += kLanes) {
    for (size_t part = 0; part < L::kParts; ++part) {
      typename L::Values narrow;
      std::memcpy(&narrow, values + i + part * L::kPartLanes, sizeof narrow);
      const typename L::Part value = __builtin_convertvector(narrow, typename L::Part) & mask;
      typename L::Part word = words[part] | value << filled;
      if (filled + bits >= L::kWordBits) {
        std::memcpy(out, &word, sizeof word);
        out += sizeof word;
        word = value >> 1 >> (L::kWordBits - filled - 1);
      }
      words[part] = word;
    }
    filled = (filled + bits) % L::kWordBits;
  }
}

template <class T>
void unpack_groups(const u8* in, size_t count, unsigned bits, T* values) {
  using L = Layout<T>;
  const auto mask = static_cast<typename L::Word>(low_mask(bits));
  typename L::Part words[L::kParts] = {};
  unsigned left = 0;
  for (size_t i = 0; i < count; i += kLanes) {
    for (size_t part = 0; part < L::kParts; ++part) {
      typename L::Part value = words[part];
      if (left < bits) {
        typename L::Part word;
        std::memcpy(&word, in, sizeof word);
        in += sizeof word;
        value |= word << left;
        words[part] = word >> 1 >> (bits - left - 1);
      } else {
        words[part] >>= bits;
      }
      const auto narrow = __builtin_convertvector(value & mask, typename L::Values);
      std::memcpy(values + i + part * L::kPartLanes, &narrow, sizeof narrow);
    }
    left = (left - bits) % L::kWordBits;
  }
}

}  // namespace

template <class T>
void pack(const T* values, size_t count, unsigned bits, u8* out) {
  if (bits == 0) return;
  const size_t grouped = count - count % Layout<T>::kGroup;
  vectorised([=] { pack_groups(values, grouped, bits, out); });
  out += packed_bytes(grouped, bits);
  u128 pending = 0;
  unsigned filled = 0;
  for (size_t i = grouped; i < count; ++i) {
    pending |= u128{values[i] & low_mask(bits)} << filled;
    for (filled += bits; filled >= 8; filled -= 8, pending >>= 8) *out++ = static_cast<u8>(pending);
  }
  if (filled > 0) *out = static_cast<u8>(pending);
}

template <class T>
void unpack(const u8* in, size_t count, unsigned bits, T* values) {
  if (bits == 0) {
    std::fill_n(values, count, 0);
    return;
  }
  const size_t grouped = count - count % Layout<T>::kGroup;
  vectorised([=] { unpack_groups(in, grouped, bits, values); });
  in += packed_bytes(grouped, bits);
  u128 pending = 0;
  unsigned filled = 0;
  for (size_t i = grouped; i < count; ++i) {
    for (; filled < bits; filled += 8) pending |= u128{*in++} << filled;
    values[i] = static_cast<T>(pending & low_mask(bits));
    pending >>= bits;
    filled -= bits;
  }
}

template void pack(const u8*, size_t, unsigned, u8*);
template void pack(const u16*, size_t, unsigned, u8*);
template void pack(const u32*, size_t, unsigned, u8*);
template void pack(const u64*, size_t, unsigned, u8*);
template void unpack(const u8*, size_t, unsigned, u8*);
template void unpack(const u8*, size_t, unsigned, u16*);
template void unpack(const u8*, size_t, unsigned, u32*);
template void unpack(const u8*, size_t, unsigned, u64*);

}  // namespace obliq::simd
