// The security levels, and the parameters that rest on an outside analysis, each with its source.
// The sizes of a lookup's hash tables come from its plan, and primitives/failure_bounds.h bounds
// their chance to fail. docs/design/security.md gives the arguments.
#pragma once

#include "base/types.h"

namespace obliq::parameters {

inline constexpr unsigned kComputationalBits = 128;
inline constexpr unsigned kStatisticalBits = 40;
inline constexpr double kQueryFailure = 1.0 / static_cast<double>(u64{1} << kStatisticalBits);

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
// SEAL.
inline constexpr unsigned kNoiseCoins = 21;

// The largest modulus for 128 bits at each degree, from "Security Guidelines for Implementing
// Homomorphic Encryption". SEAL 4.1's own limits are older, and up to 4 bits higher.
struct RlweLimit {
  size_t degree;
  unsigned modulus_bits;
};
inline constexpr std::array kRlweLimits{RlweLimit{2048, 53}, RlweLimit{4096, 106},
                                        RlweLimit{8192, 214}};

// Noise is bounded at this many deviations. A sub-Gaussian passes that with this probability.
inline constexpr double kNoiseDeviations = 10;
inline constexpr double kNoiseFailure = 0x1p-71;

// The stages of the VOLE generator: primal LPN with the 10-local code, and rows / spacing noisy
// rows at uniform places. docs/design/vole.md has the estimates, and the bound for cuckoo hashing.
struct VoleStage {
  size_t dimension;
  size_t rows;  // at most
  size_t spacing;
  unsigned depth;  // of a bucket's tree
};
inline constexpr size_t kBucketsPerNoise = 2;
// emp-ot's ferret_b9, which its lpn-security.md rates at 144 bits in both fields, with fewer rows.
inline constexpr VoleStage kVoleLong{1 << 16, 1 << 20, 512, 10};
// 155 bits by that page's formulas.
inline constexpr VoleStage kVoleShort{1 << 13, 69'632, 64, 8};

// Dual execution has its MACs and its random checks in GF(2^64), where "Efficient
// Actively Secure DPF and RAM-based 2PC with One-Bit Leakage" has GF(2^128). A value and its MAC
// then fill one AES block. docs/design/active.md sums the chances of a forgery.
inline constexpr unsigned kMacBits = 64;

// A key is recognised by this many residues modulo the slot prime, compared in 64 bits. Another
// string passes with probability below 2^-63.9, which leaves 2^-40 for 2^23 strings.
inline constexpr size_t kTagSlots = 4;
inline constexpr double kTagFailure = 1.07 * 0x1p-64;

// LowMC with blocks and keys of 128 bits. The designers' determine_rounds.py asks for these rounds
// when an attacker has the whole code book.
inline constexpr unsigned kLowMcBoxes = 32;
inline constexpr unsigned kLowMcRounds = 19;

// The server of a lookup at shared ids tries this many keys. The compiler sizes its cuckoo tables
// to overflow under one key in 2^8; docs/design/shared-lookups.md has the bound.
inline constexpr unsigned kCuckooKeys = 8;
inline constexpr double kOverflowPerKey = 0x1p-8;

}  // namespace obliq::parameters
