// The product of rlwe/product.h for matrices that never change, whose reply is made only once.
//
// The polynomials a of all queries come from one public seed. A reply, sum w * a + u * a0 + e, then
// depends on no query. Each query has a fresh secret, and is answered with nothing: the evaluator
// only computes its own share, sum w * b + u * b0.
//
// Takes:   the evaluator's matrices, here called pages; later, queries under fresh secrets.
// Gives:   fractions, as in rlwe/product.h.
// Costs:   once, a polynomial at the smaller modulus for each output. For each secret, an
//          encryption of zero; for each query, a polynomial for each input.
// Reveals: nothing. Each output's reply is one RLWE sample under a secret u of its own, however
//          often it is sent. Samples with the same a under independent secrets stay pseudorandom.
#pragma once

#include "rlwe/product.h"

namespace obliq::rlwe {

// The public part.
struct StandingReply {
  Block seed;
  Bytes pages;
};

class StandingProduct {
 public:
  // `encode(page)` gives each of the matrices.
  StandingProduct(Layout layout, size_t pages, const std::function<EncodedMatrix(size_t)>& encode);

  const StandingReply& reply() const { return reply_; }

  // Each throws LinkError if a coefficient is out of range.
  Buffer<u32> read_zero(const u8* zero) const;
  // `layout` may differ from the product's own in its window, and in what it fills and sends.
  Words evaluate(const Layout& layout, size_t page, const Buffer<u32>& zero, const u8* query) const;

 private:
  struct Page {
    EncodedMatrix matrix;
    Buffer<u32> blinds;  // u, as [output][prime][degree] in NTT form, times 2^32
  };
  // Polynomials in NTT form are [prime][degree].
  using Read = std::function<void(size_t input, u32* polynomial)>;
  using Finish = std::function<void(size_t output, u32* polynomial)>;

  size_t words() const { return layout_.moduli.primes.size() * layout_.moduli.degree; }
  void draw_public(u64 stream, u32* polynomial) const;
  Buffer<u32> draw_blinds() const;
  Buffer<u32> regrouped(const Read& read) const;
  void multiply(const Page& page, const u32* zero, const Read& read, const Finish& finish) const;

  Layout layout_;
  Buffer<u32> monomials_;  // X^power, as [power][prime][degree] in NTT form, times 2^32
  std::vector<Page> pages_;
  StandingReply reply_;
};

}  // namespace obliq::rlwe
