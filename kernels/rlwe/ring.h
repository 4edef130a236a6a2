// RLWE parameters. SEAL picks the primes and validates each set once, within the limits of
// base/parameters.h. Our vector loops work on its layout, in 32-bit words.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/buffer.h"
#include "simd/kernels.h"

namespace obliq::rlwe {

// Public facts about one product, from which its noise is bounded.
struct NoiseBudget {
  size_t degree;
  u64 plain_modulus;
  double weight_bound;
  size_t terms;  // non-zero weight coefficients that meet in one reply
  // The reply may have primes of its own. That costs more transforms, and saves bits in the query.
  bool own_reply_primes = false;
};

struct ModulusBits {
  unsigned query;
  unsigned reply;
  bool own_reply_primes;
};

// The sizes that keep the noise of the product, and that of switching the reply's modulus, each
// below an eighth of a plaintext step. Empty if that would be insecure at this degree.
std::optional<ModulusBits> modulus_bits(const NoiseBudget& budget);

struct Moduli {
  size_t degree;
  u64 plain_modulus;
  std::vector<u32> primes;
  // A reply has the first `kept` primes. If that is none, it has those that follow.
  size_t kept;
  std::vector<u32> own_reply_primes{};

  std::span<const u32> reply_primes() const {
    return kept > 0 ? std::span(primes).first(kept) : own_reply_primes;
  }
  size_t reply_bytes() const;

  // `modulus_bits(budget)` must not be empty.
  static Moduli choose(const NoiseBudget& budget);
  // For `count` coefficients modulo the first `prime_count` primes.
  size_t bytes(size_t count, size_t prime_count) const;
};

// Cached for the life of the process.
const simd::NttTables& ntt_tables(size_t degree, u32 prime);

// Residues are below the prime before and after.
void add_to(u32* sum, const u32* term, size_t count, u32 prime);

// For a polynomial whose coefficients are smaller than the prime, of either sign.
void small_to_ntt(const Buffer<std::int32_t>& coefficients, u32 prime, u32* out);

// A fresh ternary secret in NTT form, one polynomial for each prime, and then for each of the
// reply's own.
Buffer<u32> secret_key(const Moduli& moduli);

}  // namespace obliq::rlwe
