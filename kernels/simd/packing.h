// Values of any width, packed without gaps into packed_bytes(count, bits) bytes.
#pragma once

#include "base/types.h"

namespace obliq::simd {

// Only the low `bits` bits of each value leave. T is u8, u16, u32 or u64.
template <class T>
void pack(const T* values, size_t count, unsigned bits, u8* out);

template <class T>
void unpack(const u8* in, size_t count, unsigned bits, T* values);

}  // namespace obliq::simd
