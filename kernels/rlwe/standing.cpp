#include "rlwe/standing.h"

#include <cstring>

#include "base/threads.h"
#include "rlwe/polynomials.h"
#include "rlwe/sampling.h"
#include "simd/dispatch.h"

namespace obliq::rlwe {
namespace {

using simd::kChunk;

// Writes a small polynomial as a factor for multiply_pointwise, for each prime.
void to_factor(const Moduli& moduli, const Buffer<std::int32_t>& coefficients, u32* out) {
  for (const u32 prime : moduli.primes) {
    small_to_ntt(coefficients, prime, out);
    scale(out, moduli.degree, Factor(u64{1} << 32, prime));
    out += moduli.degree;
  }
}

}  // namespace

StandingProduct::StandingProduct(Layout layout, size_t pages,
                                 const std::function<EncodedMatrix(size_t)>& encode)
    : layout_(std::move(layout)),
      monomials_(layout_.powers.size() * words()),
      reply_{os_random_block(), Bytes(pages * layout_.reply_bytes())} {
  const Moduli& moduli = layout_.moduli;
  for (size_t i = 0; i < layout_.powers.size(); ++i) {
    Buffer<std::int32_t> monomial(moduli.degree, 0);
    monomial[layout_.powers[i]] = 1;
    to_factor(moduli, monomial, &monomials_[i * words()]);
  }
  Buffer<u32> zero(words());
  draw_public(0, zero.data());
  for (size_t page = 0; page < pages; ++page) {
    u8* replies = &reply_.pages[page * layout_.reply_bytes()];
    multiply(
        pages_.emplace_back(Page{encode(page), draw_blinds()}), zero.data(),
        [&](size_t input, u32* a) { draw_public(layout_.first_stream(page) + input, a); },
        [&](size_t output, u32* c1) {
          write_reply(moduli, c1, moduli.degree, replies + output * moduli.reply_bytes());
        });
  }
}

void StandingProduct::draw_public(u64 stream, u32* polynomial) const {
  Prg shared(reply_.seed, stream);
  for (const u32 prime : layout_.moduli.primes) {
    sample_uniform(shared, prime, polynomial, layout_.moduli.degree);
    polynomial += layout_.moduli.degree;
  }
}

Buffer<u32> StandingProduct::draw_blinds() const {
  Buffer<u32> blinds(layout_.outputs * words());
  parallel_for(layout_.outputs, [&](size_t output) {
    Prg secret;
    to_factor(layout_.moduli, sample_ternary(secret, layout_.moduli.degree),
              &blinds[output * words()]);
  });
  return blinds;
}

// As [prime][chunk][term], so that one chunk's product stays in the cache.
Buffer<u32> StandingProduct::regrouped(const Read& read) const {
  const Moduli& moduli = layout_.moduli;
  const size_t terms = layout_.terms();
  const size_t powers = layout_.powers.size();
  Buffer<u32> all(terms * words());
  parallel_for(layout_.inputs, [&](size_t input) {
    Buffer<u32> polynomial(words());
    Buffer<u32> shifted(words());
    read(input, polynomial.data());
    for (size_t power = 0; power < powers; ++power) {
      const bool moves = layout_.powers[power] > 0;
      for (size_t index = 0; moves && index < moduli.primes.size(); ++index) {
        const size_t at = index * moduli.degree;
        simd::kernels().multiply_pointwise(ntt_tables(moduli.degree, moduli.primes[index]),
                                           &polynomial[at], &monomials_[power * words() + at],
                                           &shifted[at]);
      }
      simd::vectorised([terms, chunks = words() / kChunk,
                        in = moves ? shifted.data() : polynomial.data(),
                        out = &all[(input * powers + power) * kChunk]] {
        for (size_t chunk = 0; chunk < chunks; ++chunk) {
          std::memcpy(out + chunk * terms * kChunk, in + chunk * kChunk, kChunk * sizeof(u32));
        }
      });
    }
  });
  return all;
}

// Gives each output's sum w * input + u * zero. A few outputs at a time stay in the cache.
void StandingProduct::multiply(const Page& page, const u32* zero, const Read& read,
                               const Finish& finish) const {
  constexpr size_t kOutputsPerTask = 48;
  const Moduli& moduli = layout_.moduli;
  const size_t degree = moduli.degree;
  const size_t chunks = degree / kChunk;
  const size_t terms = layout_.terms();
  const size_t weight_words = terms * (layout_.shares_weights() ? 1 : kChunk);
  // The padding keeps the outputs out of each other's cache sets.
  const size_t stride = words() + kChunk;
  const Buffer<u32> inputs = regrouped(read);
  parallel_for(ceil_div(layout_.outputs, kOutputsPerTask), [&](size_t task) {
    const size_t first = task * kOutputsPerTask;
    const size_t count = std::min(kOutputsPerTask, layout_.outputs - first);
    Buffer<u32> sums(count * stride);
    Buffer<u32> blind(degree);
    for (size_t index = 0; index < moduli.primes.size(); ++index) {
      const auto& tables = ntt_tables(degree, moduli.primes[index]);
      for (size_t chunk = 0; chunk < chunks; ++chunk) {
        const size_t at = (index * chunks + chunk) * kChunk;
        simd::kernels().multiply_accumulate(
            tables, {&inputs[at * terms], page.matrix.chunk(index, chunk) + first * weight_words,
                     layout_.shares_weights(), terms, count, &sums[at], stride, 1});
      }
      for (size_t i = 0; i < count; ++i) {
        simd::kernels().multiply_pointwise(tables, zero + index * degree,
                                           &page.blinds[(first + i) * words() + index * degree],
                                           blind.data());
        add_to(&sums[i * stride + index * degree], blind.data(), degree, tables.prime);
      }
    }
    for (size_t i = 0; i < count; ++i) finish(first + i, &sums[i * stride]);
  });
}

Buffer<u32> StandingProduct::read_zero(const u8* zero) const {
  const Moduli& moduli = layout_.moduli;
  Buffer<u32> polynomial(words());
  for (size_t index = 0; index < moduli.primes.size(); ++index) {
    zero = read_residues(zero, moduli.degree, moduli.primes[index],
                         &polynomial[index * moduli.degree]);
  }
  return polynomial;
}

Words StandingProduct::evaluate(const Layout& layout, size_t page, const Buffer<u32>& zero,
                                const u8* query) const {
  const Moduli& moduli = layout.moduli;
  const size_t degree = moduli.degree;
  const size_t wanted = layout.window.size();
  Words fractions(layout.outputs * wanted);
  multiply(
      pages_.at(page), zero.data(),
      [&](size_t input, u32* b) {
        const u8* in = query + input * (layout.query_bytes() / layout.inputs);
        for (size_t index = 0; index < moduli.primes.size(); ++index) {
          in = read_polynomial(in, layout.sent, degree, moduli.primes[index], b + index * degree);
        }
      },
      [&](size_t output, u32* c0) {
        std::fill_n(&fractions[output * wanted], wanted, 0);
        for (size_t index = 0; index < moduli.primes.size(); ++index) {
          add_fractions({moduli.primes, index, degree, c0 + index * degree}, layout.window, false,
                        &fractions[output * wanted]);
        }
      });
  return fractions;
}

}  // namespace obliq::rlwe
