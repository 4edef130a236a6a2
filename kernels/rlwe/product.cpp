#include "rlwe/product.h"

#include <bit>
#include <cstring>

#include "base/threads.h"
#include "rlwe/modular.h"
#include "rlwe/sampling.h"
#include "simd/dispatch.h"
#include "simd/packing.h"

namespace obliq::rlwe {
namespace {

using simd::kChunk;
constexpr u64 kWord = u64{1} << 32;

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

// From the coefficients of a polynomial in X^spacing, whose NTT has each value `spacing` times.
void spaced_ntt(simd::NttTables tables, u32* values, size_t spacing) {
  tables.degree /= spacing;
  simd::kernels().ntt(tables, values);
  for (size_t count = tables.degree; spacing > 1; spacing /= 2, count *= 2) {
    Buffer<u32> distinct(count);
    std::copy_n(values, count, distinct.data());
    simd::for_each(
        count, [=, in = distinct.data()](size_t i) { values[2 * i] = values[2 * i + 1] = in[i]; });
  }
}

// Adds one prime's part of (polynomial / modulus) mod 1, by the Chinese remainder theorem.
void add_fractions(const Layout& layout, size_t prime_count, size_t index, bool negate, u32* values,
                   u64* fractions) {
  const Moduli& moduli = layout.moduli;
  const u32 prime = moduli.primes[index];
  u64 divisor = negate ? prime - moduli.degree : moduli.degree;
  for (size_t other = 0; other < prime_count; ++other) {
    if (other != index) divisor = product_mod(divisor, moduli.primes[other], prime);
  }
  const simd::Window window = layout.window;
  simd::kernels().inverse_ntt_window(ntt_tables(moduli.degree, prime), values,
                                     inverse_mod(divisor, prime), window);
  for (size_t run = 0; run < window.runs; ++run) {
    std::memmove(values + run * window.length, values + window.first + run * window.stride,
                 window.length * sizeof(u32));
  }
  const u128 reciprocal = (u128{1} << 96) / prime;
  const auto high = static_cast<u64>(reciprocal >> 32);
  const auto low = static_cast<u32>(reciprocal);
  simd::for_each(window.size(), [=](size_t i) {
    fractions[i] += values[i] * high + ((u64{values[i]} * low) >> 32);
  });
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

}  // namespace

size_t Layout::key_bytes() const {
  return sizeof(Block) + moduli.bytes(moduli.degree, moduli.primes.size());
}

// Stored as [prime][slot][output][input]. A slot is one weight, or a whole chunk of them.
EncodedMatrix::EncodedMatrix(const Layout& layout,
                             const std::function<void(size_t, size_t, i64*)>& fill)
    : chunks_per_slot_(ceil_div(layout.spacing, kChunk)),
      slot_words_(layout.inputs * layout.outputs * (layout.shares_weights() ? 1 : kChunk)),
      prime_words_(slot_words_ * layout.moduli.degree / (kChunk * chunks_per_slot_)),
      values_(layout.moduli.primes.size() * prime_words_) {
  const Moduli& moduli = layout.moduli;
  const size_t length = moduli.degree / layout.spacing;
  const size_t count = layout.inputs * layout.outputs;
  // Short polynomials are transformed side by side, one in each vector lane.
  const size_t group = layout.shares_weights() ? kChunk : 1;
  parallel_for(ceil_div(count, group), [&](size_t task) {
    const size_t first = task * group;
    const size_t used = std::min(group, count - first);
    Buffer<i64> polynomials(group * length, 0);
    Buffer<i64> columns(group > 1 ? group * length : 0);
    for (size_t i = 0; i < used; ++i) {
      fill((first + i) / layout.inputs, (first + i) % layout.inputs, &polynomials[i * length]);
    }
    for (size_t i = 0; i < columns.size(); ++i) {
      columns[i] = polynomials[i % kChunk * length + i / kChunk];
    }
    const Buffer<i64>& weights = group > 1 ? columns : polynomials;
    Buffer<u32> strip(group > 1 ? weights.size() : moduli.degree);
    for (size_t index = 0; index < moduli.primes.size(); ++index) {
      const auto& tables = ntt_tables(moduli.degree, moduli.primes[index]);
      simd::kernels().to_residues(tables, weights.data(), tables.word, strip.data(),
                                  weights.size());
      if (group > 1) {
        simd::kernels().ntt_columns(tables, strip.data(), length, kChunk);
      } else {
        spaced_ntt(tables, strip.data(), layout.spacing);
      }
      u32* target = values_.data() + index * prime_words_ + task * kChunk;
      for (size_t slot = 0; slot < strip.size() / kChunk; ++slot) {
        std::copy_n(&strip[slot * kChunk], group > 1 ? used : kChunk, target + slot * slot_words_);
      }
    }
  });
}

const u32* EncodedMatrix::chunk(size_t prime, size_t index) const {
  return values_.data() + prime * prime_words_ + index / chunks_per_slot_ * slot_words_;
}

Querier::Querier(const Layout& layout, u8* key)
    : layout_(layout), negated_secret_(secret_key(layout.moduli)), seed_(os_random_block()) {
  const Moduli& moduli = layout.moduli;
  for (size_t index = 0; index < moduli.primes.size(); ++index) {
    const u32 prime = moduli.primes[index];
    scale(&negated_secret_[index * moduli.degree], moduli.degree,
          Factor(prime - kWord % prime, prime));
  }
  std::memcpy(key, &seed_, sizeof seed_);
  encrypt(0, {}, moduli.degree, key + sizeof seed_);
}

u64 Querier::message_factor(const Moduli& moduli) {
  u128 product = moduli.plain_modulus - 1;
  for (const u32 prime : moduli.primes) product = product * prime % moduli.plain_modulus;
  return static_cast<u64>(product);
}

// c1 is drawn from the seed, and c0 = -c1 * s + noise + message / t.
void Querier::encrypt(u64 stream, std::span<const i64> message, size_t sent, u8* out) const {
  const Moduli& moduli = layout_.moduli;
  const size_t degree = moduli.degree;
  Prg shared(seed_, stream);
  Prg secret;
  const auto noise = sample_noise(secret, sent);
  Buffer<u32> polynomials(2 * degree);
  u32* c0 = polynomials.data();
  u32* payload = c0 + degree;
  for (size_t index = 0; index < moduli.primes.size(); ++index) {
    const u32 prime = moduli.primes[index];
    const auto& tables = ntt_tables(degree, prime);
    sample_uniform(shared, prime, c0, degree);
    simd::kernels().multiply_pointwise(tables, c0, &negated_secret_[index * degree], c0);
    simd::kernels().to_residues(tables, message.data(), inverse_mod(moduli.plain_modulus, prime),
                                payload, message.size());
    std::fill(payload + message.size(), payload + sent, 0);
    simd::for_each(sent, [=, e = noise.data()](size_t i) {
      payload[i] =
          reduce_once(reduce_once(payload[i] + static_cast<u32>(e[i]) + prime, prime), prime);
    });
    if (sent == degree) {
      simd::kernels().ntt(tables, payload);
    } else {
      simd::kernels().inverse_ntt_window(tables, c0, inverse_mod(degree, prime), {0, 0, 1, sent});
    }
    add_to(c0, payload, sent, prime);
    out = write_residues(c0, sent, prime, out);
  }
}

void Querier::write_query(const std::function<void(size_t, i64*)>& fill, u8* query) {
  const size_t bytes = layout_.query_bytes() / layout_.inputs;
  parallel_for(layout_.inputs, [&](size_t input) {
    Buffer<i64> message(layout_.filled, 0);
    fill(input, message.data());
    encrypt(streams_ + input, {message.data(), message.size()}, layout_.sent,
            query + input * bytes);
  });
  streams_ += layout_.inputs;
}

Words Querier::read_reply(const u8* reply) const {
  const Moduli& moduli = layout_.moduli;
  const size_t degree = moduli.degree;
  Words fractions(layout_.outputs * layout_.window.size(), 0);
  parallel_for(layout_.outputs, [&](size_t output) {
    const u8* in = reply + output * moduli.bytes(degree, moduli.kept);
    Buffer<u32> c1(degree);
    for (size_t index = 0; index < moduli.kept; ++index) {
      const u32 prime = moduli.primes[index];
      in = read_residues(in, degree, prime, c1.data());
      simd::kernels().multiply_pointwise(ntt_tables(degree, prime), c1.data(),
                                         &negated_secret_[index * degree], c1.data());
      add_fractions(layout_, moduli.kept, index, true, c1.data(),
                    &fractions[output * layout_.window.size()]);
    }
  });
  return fractions;
}

Evaluator::Evaluator(const Layout& layout, const u8* key)
    : layout_(layout), public_key_(2 * layout.moduli.primes.size() * layout.moduli.degree) {
  const Moduli& moduli = layout.moduli;
  std::memcpy(&seed_, key, sizeof seed_);
  read_ciphertext(0, key + sizeof seed_, moduli.degree, public_key_.data());
  for (size_t index = 0; index < moduli.primes.size(); ++index) {
    scale(&public_key_[2 * index * moduli.degree], 2 * moduli.degree,
          Factor(kWord, moduli.primes[index]));
  }
}

// Into [prime][component][degree], in NTT form.
void Evaluator::read_ciphertext(u64 stream, const u8* in, size_t sent, u32* out) const {
  const size_t degree = layout_.moduli.degree;
  Prg shared(seed_, stream);
  for (const u32 prime : layout_.moduli.primes) {
    in = read_residues(in, sent, prime, out);
    if (sent < degree) {
      std::fill(out + sent, out + degree, 0);
      simd::kernels().ntt(ntt_tables(degree, prime), out);
    }
    sample_uniform(shared, prime, out + degree, degree);
    out += 2 * degree;
  }
}

// Adds u * (public key) + (0, noise), keeps c0 as fractions, and sends c1 at the smaller modulus.
void Evaluator::finish_output(u32* ciphertext, u64* fractions, u8* reply) const {
  const Moduli& moduli = layout_.moduli;
  const size_t degree = moduli.degree;
  const size_t prime_count = moduli.primes.size();
  Prg secret;
  const auto ternary = sample_ternary(secret, degree);
  Buffer<u32> blind(degree);
  Buffer<u32> term(degree);
  for (size_t index = 0; index < prime_count; ++index) {
    const u32 prime = moduli.primes[index];
    const auto& tables = ntt_tables(degree, prime);
    small_to_ntt(ternary, prime, blind.data());
    for (size_t at = 2 * index * degree; at < 2 * (index + 1) * degree; at += degree) {
      simd::kernels().multiply_pointwise(tables, blind.data(), &public_key_[at], term.data());
      add_to(ciphertext + at, term.data(), degree, prime);
    }
    add_fractions(layout_, prime_count, index, false, ciphertext + 2 * index * degree, fractions);
  }
  auto noise = sample_noise(secret, degree);
  for (size_t last = prime_count - 1; last >= moduli.kept; --last) {
    drop_prime(moduli, last, noise.data(), ciphertext + degree, 2 * degree);
    std::fill_n(noise.data(), degree, 0);
  }
  for (size_t index = 0; index < moduli.kept; ++index) {
    reply =
        write_residues(ciphertext + (2 * index + 1) * degree, degree, moduli.primes[index], reply);
  }
}

Buffer<u32> Evaluator::read_query(const u8* query) {
  const Moduli& moduli = layout_.moduli;
  const size_t degree = moduli.degree;
  const size_t chunks = degree / kChunk;
  const size_t prime_count = moduli.primes.size();
  const size_t inputs = layout_.inputs;
  const size_t ciphertext_words = 2 * prime_count * degree;

  // Regrouped as [prime][chunk][input][component], so that one chunk's product stays in the cache.
  Buffer<u32> regrouped(inputs * ciphertext_words);
  parallel_for(inputs, [&](size_t input) {
    Buffer<u32> ciphertext(ciphertext_words);
    read_ciphertext(streams_ + input, query + input * (layout_.query_bytes() / inputs),
                    layout_.sent, ciphertext.data());
    simd::vectorised([=, in = ciphertext.data(), out = regrouped.data()] {
      for (size_t part = 0; part < 2 * prime_count; ++part) {
        for (size_t chunk = 0; chunk < chunks; ++chunk) {
          std::memcpy(
              out + (((part / 2 * chunks + chunk) * inputs + input) * 2 + part % 2) * kChunk,
              in + part * degree + chunk * kChunk, kChunk * sizeof(u32));
        }
      }
    });
  });
  streams_ += inputs;
  return regrouped;
}

Words Evaluator::answer(const EncodedMatrix& matrix, const Buffer<u32>& query, u8* reply,
                        const u32* addend) const {
  const Moduli& moduli = layout_.moduli;
  const size_t degree = moduli.degree;
  const size_t chunks = degree / kChunk;
  const size_t prime_count = moduli.primes.size();
  const size_t inputs = layout_.inputs;
  const size_t ciphertext_words = 2 * prime_count * degree;

  // The padding keeps the outputs out of each other's cache sets.
  const size_t output_stride = ciphertext_words + kChunk;
  Buffer<u32> results(layout_.outputs * output_stride);
  constexpr size_t kChunksPerTask = 16;
  parallel_for(prime_count * chunks / kChunksPerTask, [&](size_t task) {
    const size_t index = task * kChunksPerTask / chunks;
    const auto& tables = ntt_tables(degree, moduli.primes[index]);
    for (size_t i = task * kChunksPerTask; i < (task + 1) * kChunksPerTask; ++i) {
      simd::kernels().multiply_accumulate(
          tables, {&query[i * inputs * 2 * kChunk], matrix.chunk(index, i % chunks),
                   layout_.shares_weights(), inputs, layout_.outputs,
                   &results[2 * index * degree + i % chunks * kChunk], output_stride});
    }
  });

  Words fractions(layout_.outputs * layout_.window.size(), 0);
  parallel_for(layout_.outputs, [&](size_t output) {
    for (size_t index = 0; addend != nullptr && index < prime_count; ++index) {
      add_to(&results[output * output_stride + 2 * index * degree],
             addend + (output * prime_count + index) * degree, degree, moduli.primes[index]);
    }
    finish_output(&results[output * output_stride], &fractions[output * layout_.window.size()],
                  reply + output * moduli.bytes(degree, moduli.kept));
  });
  return fractions;
}

}  // namespace obliq::rlwe
