// A matrix of plaintext polynomials times a vector of encrypted ones, left as shares.
//
// Takes:   the querier's polynomials, and the evaluator's encoded matrix.
// Gives:   for each wanted coefficient m of the product, two 64-bit fractions whose sum modulo 1
//          is m / plain_modulus plus noise.
// Costs:   a public key, then one seeded polynomial for each input; back, one polynomial at the
//          smaller modulus for each output.
// Reveals: nothing. The query is under a key that is used once. A reply is c1 alone, made uniform
//          by a fresh encryption of zero. The evaluator keeps c0 as its share, so the querier
//          never sees the noise, which depends on the weights.
#pragma once

#include <functional>

#include "rlwe/ring.h"

namespace obliq::rlwe {

struct Layout {
  Moduli moduli;
  size_t inputs;
  size_t outputs;
  // Weights are polynomials in X^spacing, so their NTT has only degree / spacing distinct values.
  // It is a power of two.
  size_t spacing;
  size_t filled;  // the leading coefficients of an input that carry its message
  // The leading coefficients of an input on which the window depends. If that is all of them, the
  // input travels in NTT form, which spares the evaluator a transform.
  size_t sent;
  simd::Window window;  // of each output
  // Each input takes part once for each of these, times that power of X. Only a StandingProduct has
  // any but 0.
  std::vector<size_t> powers{0};

  size_t terms() const { return inputs * powers.size(); }          // of each output's sum
  bool shares_weights() const { return spacing >= simd::kChunk; }  // one for a whole chunk
  // Of the seed's streams. Stream 0 is for the encryption of zero.
  u64 first_stream(size_t query) const { return 1 + query * inputs; }
  size_t zero_bytes() const { return moduli.bytes(moduli.degree, moduli.primes.size()); }
  size_t key_bytes() const { return sizeof(Block) + zero_bytes(); }
  size_t query_bytes() const { return inputs * moduli.bytes(sent, moduli.primes.size()); }
  size_t reply_bytes() const { return outputs * moduli.reply_bytes(); }
};

class EncodedMatrix {
 public:
  // fill(output, term, coefficients) sets the non-zero ones of degree / spacing coefficients. Then
  // mix(coefficients, count) may change those of `count` polynomials, as [coefficient][count].
  EncodedMatrix(const Layout& layout, const std::function<void(size_t, size_t, i64*)>& fill,
                const std::function<void(i64*, size_t)>& mix = {});
  // The weights that meet one chunk of coefficients.
  const u32* chunk(size_t prime, size_t index) const;

 private:
  size_t chunks_per_slot_;
  size_t slot_words_;
  size_t prime_words_;
  Buffer<u32> values_;
};

class Querier {
 public:
  // Makes a fresh secret, and writes the public key.
  Querier(const Layout& layout, u8* key);
  // The same with the evaluator's seed. It writes only the encryption of zero.
  Querier(const Layout& layout, Block seed, u8* zero);
  // The next query is the one of that number, which must not have been passed.
  void skip_to(size_t query);

  // -q modulo the plain modulus t. A message m is given as any small integer that equals
  // m * message_factor modulo t; that integer over t is the encoding's rounding error.
  static u64 message_factor(const Moduli& moduli);
  // fill(input, coefficients) sets the non-zero ones of `filled` coefficients.
  void write_query(const std::function<void(size_t, i64*)>& fill, u8* query);
  // Throws LinkError if a coefficient is out of range.
  Words read_reply(const u8* reply) const;

 private:
  void encrypt(u64 stream, std::span<const i64> message, size_t sent, u8* out) const;

  const Layout& layout_;
  Buffer<u32> negated_secret_;  // times 2^32
  Block seed_;
  u64 streams_ = 1;
};

class Evaluator {
 public:
  Evaluator(const Layout& layout, const u8* key);
  // The querier's next query. Throws LinkError if a coefficient is out of range.
  Buffer<u32> read_query(const u8* query);
  // A query may meet many matrices. `addend` joins c0, as [output][prime][degree] in NTT form.
  Words answer(const EncodedMatrix& matrix, const Buffer<u32>& query, u8* reply,
               const u32* addend = nullptr) const;
  Words answer(const EncodedMatrix& matrix, const u8* query, u8* reply) {
    return answer(matrix, read_query(query), reply);
  }

 private:
  void read_ciphertext(u64 stream, const u8* in, size_t sent, u32* out) const;
  void finish_output(u32* ciphertext, u64* fractions, u8* reply) const;

  const Layout& layout_;
  Block seed_{};
  Buffer<u32> public_key_;  // [prime][component][degree], times 2^32
  u64 streams_ = 1;
};

}  // namespace obliq::rlwe
