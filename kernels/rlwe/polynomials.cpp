#include "rlwe/polynomials.h"

#include <bit>
#include <cstring>

#include "rlwe/sampling.h"
#include "simd/dispatch.h"
#include "simd/packing.h"

namespace obliq::rlwe {
namespace {

// The product of the other primes, which the Chinese remainder theorem divides by.
u32 cofactor(std::span<const u32> primes, size_t index) {
  u32 product = 1;
  for (size_t other = 0; other < primes.size(); ++other) {
    if (other != index) product = product_mod(product, primes[other], primes[index]);
  }
  return product;
}

// Adds values / prime, as fractions of 64 bits.
void add_quotients(const u32* values, size_t count, u32 prime, u64* fractions) {
  const u128 reciprocal = (u128{1} << 96) / prime;
  const auto high = static_cast<u64>(reciprocal >> 32);
  const auto low = static_cast<u32>(reciprocal);
  simd::for_each(
      count, [=](size_t i) { fractions[i] += values[i] * high + ((u64{values[i]} * low) >> 32); });
}

// Replaces x by round((x + noise) / last prime), in NTT form. Residues are `stride` apart.
void drop_prime(const Moduli& moduli, size_t last, const std::int32_t* noise, u32* residues,
                size_t stride) {
  const size_t degree = moduli.degree;
  const u32 dropped = moduli.primes[last];
  u32* remainder = residues + last * stride;
  simd::kernels().inverse_ntt(ntt_tables(degree, dropped), remainder, inverse_mod(degree, dropped));
  // What to add so that the sum is divisible: the noise, less the centred remainder.
  simd::for_each(degree, [=](size_t i) {
    const auto e = static_cast<u32>(noise[i]);
    const u32 shifted = reduce_once(reduce_once(remainder[i] + e + dropped / 2, dropped), dropped);
    remainder[i] = e + dropped / 2 - shifted;
  });
  Buffer<u32> scratch(degree);
  for (size_t index = 0; index < last; ++index) {
    const u32 prime = moduli.primes[index];
    const Factor divide(inverse_mod(dropped, prime), prime);
    const auto lift = static_cast<u32>(round_up(dropped, prime));
    u32* term = scratch.data();
    u32* values = residues + index * stride;
    simd::for_each(degree, [=](size_t i) { term[i] = divide(remainder[i] + lift); });
    simd::kernels().ntt(ntt_tables(degree, prime), term);
    simd::for_each(degree,
                   [=](size_t i) { values[i] = reduce_once(divide(values[i]) + term[i], prime); });
  }
}

// Replaces x by round((x + noise) * reply modulus / modulus), in NTT form at the reply's primes.
void switch_primes(const Moduli& moduli, const std::int32_t* noise, u32* residues, size_t stride,
                   u8* reply) {
  const size_t degree = moduli.degree;
  Words fractions(degree, 0);
  for (size_t index = 0; index < moduli.primes.size(); ++index) {
    const u32 prime = moduli.primes[index];
    u32* values = residues + index * stride;
    simd::kernels().inverse_ntt(ntt_tables(degree, prime), values, inverse_mod(degree, prime));
    const Factor divide(inverse_mod(cofactor(moduli.primes, index), prime), prime);
    simd::for_each(degree, [=](size_t i) {
      values[i] = divide(values[i] + prime + static_cast<u32>(noise[i]));
    });
    add_quotients(values, degree, prime, fractions.data());
  }
  u64 target = 1;
  for (const u32 prime : moduli.own_reply_primes) target *= prime;
  Buffer<i64> rounded(degree);
  for (size_t i = 0; i < degree; ++i) {
    rounded[i] = static_cast<i64>((u128{fractions[i]} * target + (u64{1} << 63)) >> 64);
  }
  for (const u32 prime : moduli.own_reply_primes) {
    const auto& tables = ntt_tables(degree, prime);
    simd::kernels().to_residues(tables, rounded.data(), 1, residues, degree);
    simd::kernels().ntt(tables, residues);
    reply = write_residues(residues, degree, prime, reply);
  }
}

}  // namespace

u8* write_residues(const u32* values, size_t count, u32 prime, u8* out) {
  simd::pack(values, count, std::bit_width(prime), out);
  return out + packed_bytes(count, std::bit_width(prime));
}

const u8* read_residues(const u8* in, size_t count, u32 prime, u32* values) {
  simd::unpack(in, count, std::bit_width(prime), values);
  u32 largest = 0;
  simd::vectorised([=, &largest] {
    u32 seen = 0;
    for (size_t i = 0; i < count; ++i) seen = std::max(seen, values[i]);
    largest = seen;
  });
  if (largest >= prime)
    throw LinkError("the peer sent a ciphertext with a coefficient out of range");
  return in + packed_bytes(count, std::bit_width(prime));
}

void scale(u32* values, size_t count, Factor factor) {
  simd::for_each(count, [=](size_t i) { values[i] = factor(values[i]); });
}

const u8* read_polynomial(const u8* in, size_t sent, size_t degree, u32 prime, u32* values) {
  in = read_residues(in, sent, prime, values);
  if (sent < degree) {
    std::fill(values + sent, values + degree, 0);
    simd::kernels().ntt(ntt_tables(degree, prime), values);
  }
  return in;
}

void add_fractions(const Residues& residues, const simd::Window& window, bool negate,
                   u64* fractions) {
  const auto [primes, index, degree, values] = residues;
  const u32 prime = primes[index];
  const u32 divisor = product_mod(negate ? prime - degree : degree, cofactor(primes, index), prime);
  simd::kernels().inverse_ntt_window(ntt_tables(degree, prime), values, inverse_mod(divisor, prime),
                                     window);
  for (size_t run = 0; window.stride != window.length && run < window.runs; ++run) {
    const u32* in = values + window.first + run * window.stride;
    if (window.length == 1) {
      values[run] = *in;
    } else {
      std::memmove(values + run * window.length, in, window.length * sizeof(u32));
    }
  }
  const size_t first = window.stride == window.length ? window.first : 0;
  add_quotients(values + first, window.size(), prime, fractions);
}

void write_reply(const Moduli& moduli, u32* c1, size_t stride, u8* reply) {
  Prg secret;
  auto noise = sample_noise(secret, moduli.degree);
  if (moduli.kept == 0) return switch_primes(moduli, noise.data(), c1, stride, reply);
  for (size_t last = moduli.primes.size() - 1; last >= moduli.kept; --last) {
    drop_prime(moduli, last, noise.data(), c1, stride);
    std::fill_n(noise.data(), moduli.degree, 0);
  }
  for (size_t index = 0; index < moduli.kept; ++index) {
    reply = write_residues(c1 + index * stride, moduli.degree, moduli.primes[index], reply);
  }
}

}  // namespace obliq::rlwe
