#include "simd/packing.h"

#include <algorithm>
#include <cstring>

#include "simd/dispatch.h"

namespace obliq::simd {
namespace {

// In a whole group, each of eight lanes packs every eighth value into words of T's size, so all
// lanes shift alike. What is left over is packed in order. Bytes are widened to 32-bit lanes.
constexpr size_t kLanes = 8;

template <class T>
struct Layout {
  using Word = std::conditional_t<sizeof(T) == 8, u64, u32>;
  using Lanes [[gnu::vector_size(kLanes * sizeof(Word))]] = Word;
  using Values [[gnu::vector_size(kLanes * sizeof(T))]] = T;
  static constexpr unsigned kWordBits = 8 * sizeof(Word);
  static constexpr size_t kGroup = kLanes * kWordBits;
};

template <class T>
void pack_groups(const T* values, size_t count, unsigned bits, u8* out) {
  using L = Layout<T>;
  const auto mask = static_cast<typename L::Word>(low_mask(bits));
  typename L::Lanes word{};
  unsigned filled = 0;
  for (size_t i = 0; i < count; i += kLanes) {
    typename L::Values narrow;
    std::memcpy(&narrow, values + i, sizeof narrow);
    const typename L::Lanes value = __builtin_convertvector(narrow, typename L::Lanes) & mask;
    word |= value << filled;
    filled += bits;
    if (filled >= L::kWordBits) {
      std::memcpy(out, &word, sizeof word);
      out += sizeof word;
      filled -= L::kWordBits;
      word = value >> 1 >> (bits - filled - 1);
    }
  }
}

template <class T>
void unpack_groups(const u8* in, size_t count, unsigned bits, T* values) {
  using L = Layout<T>;
  const auto mask = static_cast<typename L::Word>(low_mask(bits));
  typename L::Lanes word{};
  unsigned left = 0;
  for (size_t i = 0; i < count; i += kLanes) {
    typename L::Lanes value = word;
    if (left < bits) {
      std::memcpy(&word, in, sizeof word);
      in += sizeof word;
      value |= word << left;
      word = word >> 1 >> (bits - left - 1);
      left += L::kWordBits;
    } else {
      word >>= bits;
    }
    left -= bits;
    const auto narrow = __builtin_convertvector(value & mask, typename L::Values);
    std::memcpy(values + i, &narrow, sizeof narrow);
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
