// Every security parameter, with its source. docs/security.md gives the arguments.
#pragma once

#include "base/types.h"

namespace obliq::parameters {

inline constexpr unsigned kComputationalBits = 128;
inline constexpr unsigned kStatisticalBits = 40;

// SoftSpokenOT's field size 2^k trades traffic for time, and has no bearing on security.
inline constexpr unsigned kSoftSpokenFieldBits = 4;

// Primal LPN with regular noise and a 10-local code, as analysed in emp-ot's lpn-security.md.
struct Lpn {
  unsigned secret_bits;  // log2 of the dimension
  size_t trees;          // the noise weight
  unsigned depth;        // log2 of the outputs for each noise position
};
inline constexpr unsigned kLpnLocality = 10;
inline constexpr Lpn kFerret{19, 4200, 12};          // 141 bits
inline constexpr Lpn kFerretBootstrap{16, 2400, 9};  // 144 bits

// RLWE has a ternary secret and centred binomial noise of 2 x 21 coins (deviation 3.24), like
// SEAL. SEAL checks each modulus against the Homomorphic Encryption Standard at 128 bits.
inline constexpr unsigned kNoiseCoins = 21;

// Noise is bounded at this many deviations: a sub-Gaussian passes it with probability below
// 2^-71, which leaves 2^-40 for 2^31 coefficients.
inline constexpr double kNoiseDeviations = 10;

}  // namespace obliq::parameters
