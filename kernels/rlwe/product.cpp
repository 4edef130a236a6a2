#include "rlwe/product.h"

#include <emmintrin.h>

#include <cstring>

#include "base/threads.h"
#include "rlwe/polynomials.h"
#include "rlwe/sampling.h"
#include "simd/dispatch.h"

namespace obliq::rlwe {
namespace {

using simd::kChunk;
constexpr u64 kWord = u64{1} << 32;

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

// Copies the first `used` values of each chunk to places that are `stride` apart.
void scatter_chunks(const Buffer<u32>& chunks, size_t used, u32* target, size_t stride) {
  // Whole cache lines go past the cache, which spares reading each of them first.
  const bool are_lines = used == kChunk && stride % kChunk == 0;
  for (size_t i = 0; i < chunks.size() / kChunk; ++i) {
    const auto* in = reinterpret_cast<const __m128i*>(&chunks[i * kChunk]);
    auto* out = reinterpret_cast<__m128i*>(target + i * stride);
    if (!are_lines) std::copy_n(&chunks[i * kChunk], used, target + i * stride);
    for (size_t part = 0; are_lines && part < kChunk * sizeof(u32) / sizeof *in; ++part) {
      _mm_stream_si128(out + part, in[part]);
    }
  }
  _mm_sfence();
}

}  // namespace

// Stored as [prime][slot][output][input]. A slot is one weight, or a whole chunk of them.
EncodedMatrix::EncodedMatrix(const Layout& layout,
                             const std::function<void(size_t, size_t, i64*)>& fill,
                             const std::function<void(i64*, size_t)>& mix)
    : chunks_per_slot_(ceil_div(layout.spacing, kChunk)),
      slot_words_(layout.terms() * layout.outputs * (layout.shares_weights() ? 1 : kChunk)),
      prime_words_(slot_words_ * layout.moduli.degree / (kChunk * chunks_per_slot_)),
      values_(layout.moduli.primes.size() * prime_words_) {
  const Moduli& moduli = layout.moduli;
  const size_t length = moduli.degree / layout.spacing;
  const size_t count = layout.terms() * layout.outputs;
  // Short polynomials are transformed side by side, one in each vector lane.
  const size_t group = layout.shares_weights() ? kChunk : 1;
  // Neighbouring outputs read the same cache lines of a matrix, so their tasks follow each other.
  const size_t tasks = ceil_div(count, group);
  const size_t per_output = ceil_div(layout.terms(), group);
  const size_t runs = ceil_div(tasks, per_output);
  parallel_for(runs * per_output, [&](size_t turn) {
    const size_t task = turn % runs * per_output + turn / runs;
    if (task >= tasks) return;
    const size_t first = task * group;
    const size_t used = std::min(group, count - first);
    Buffer<i64> polynomials(group * length, 0);
    Buffer<i64> columns(group > 1 ? group * length : 0);
    for (size_t i = 0; i < used; ++i) {
      fill((first + i) / layout.terms(), (first + i) % layout.terms(), &polynomials[i * length]);
    }
    i64* const transposed = columns.data();
    for (size_t row = 0, rows = group > 1 ? length : 0; row < rows; ++row) {
      const i64* in = polynomials.data() + row;
      for (size_t i = 0; i < kChunk; ++i) transposed[row * kChunk + i] = in[i * length];
    }
    Buffer<i64>& weights = group > 1 ? columns : polynomials;
    if (mix) mix(weights.data(), group);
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
      scatter_chunks(strip, group > 1 ? used : kChunk, target, slot_words_);
    }
  });
}

const u32* EncodedMatrix::chunk(size_t prime, size_t index) const {
  return values_.data() + prime * prime_words_ + index / chunks_per_slot_ * slot_words_;
}

Querier::Querier(const Layout& layout, u8* key)
    : Querier(layout, os_random_block(), key + sizeof(Block)) {
  std::memcpy(key, &seed_, sizeof seed_);
}

Querier::Querier(const Layout& layout, Block seed, u8* zero)
    : layout_(layout), negated_secret_(secret_key(layout.moduli)), seed_(seed) {
  const Moduli& moduli = layout.moduli;
  u32* secret = negated_secret_.data();
  for (const auto* primes : {&moduli.primes, &moduli.own_reply_primes}) {
    for (const u32 prime : *primes) {
      scale(secret, moduli.degree, Factor(prime - kWord % prime, prime));
      secret += moduli.degree;
    }
  }
  encrypt(0, {}, moduli.degree, zero);
}

void Querier::skip_to(size_t query) {
  const u64 first = layout_.first_stream(query);
  if (first < streams_) throw std::logic_error("a secret would meet one polynomial twice");
  streams_ = first;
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
  const std::span primes = moduli.reply_primes();
  const u32* secret = &negated_secret_[moduli.kept > 0 ? 0 : moduli.primes.size() * degree];
  parallel_for(layout_.outputs, [&](size_t output) {
    const u8* in = reply + output * moduli.reply_bytes();
    Buffer<u32> c1(degree);
    for (size_t index = 0; index < primes.size(); ++index) {
      in = read_residues(in, degree, primes[index], c1.data());
      simd::kernels().multiply_pointwise(ntt_tables(degree, primes[index]), c1.data(),
                                         secret + index * degree, c1.data());
      add_fractions({primes, index, degree, c1.data()}, layout_.window, true,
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
    in = read_polynomial(in, sent, degree, prime, out);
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
    add_fractions({moduli.primes, index, degree, ciphertext + 2 * index * degree}, layout_.window,
                  false, fractions);
  }
  write_reply(moduli, ciphertext + degree, 2 * degree, reply);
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
                  reply + output * moduli.reply_bytes());
  });
  return fractions;
}

}  // namespace obliq::rlwe
