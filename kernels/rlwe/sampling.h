// The distributions of RLWE.
#pragma once

#include "primitives/random.h"

namespace obliq::rlwe {

void sample_uniform(Prg& prg, u32 prime, u32* out, size_t count);
Buffer<std::int32_t> sample_noise(Prg& prg, size_t count);
Buffer<std::int32_t> sample_ternary(Prg& prg, size_t count);

}  // namespace obliq::rlwe
