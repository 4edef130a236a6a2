// The steps on single polynomials that every RLWE product shares.
#pragma once

#include "rlwe/modular.h"
#include "rlwe/ring.h"

namespace obliq::rlwe {

// Each returns where the next residues go, or come from. Reading throws LinkError if a coefficient
// is out of range.
u8* write_residues(const u32* values, size_t count, u32 prime, u8* out);
const u8* read_residues(const u8* in, size_t count, u32 prime, u32* values);
// The first `sent` coefficients, or all in NTT form if that is the degree. Gives NTT form.
const u8* read_polynomial(const u8* in, size_t sent, size_t degree, u32 prime, u32* values);

void scale(u32* values, size_t count, Factor factor);

// A polynomial in NTT form, modulo one of the primes of a modulus.
struct Residues {
  std::span<const u32> primes;
  size_t index;
  size_t degree;
  u32* values;  // which are used up
};

// Adds this prime's part of (polynomial / modulus) mod 1 within the window, or of its negation.
void add_fractions(const Residues& residues, const simd::Window& window, bool negate,
                   u64* fractions);

// Adds fresh noise to c1, and writes it at the reply's modulus. Its residues are in NTT form and
// `stride` apart, and are used up.
void write_reply(const Moduli& moduli, u32* c1, size_t stride, u8* reply);

}  // namespace obliq::rlwe
