// A prime that is 1 modulo twice the degree splits a plaintext into slots that multiply apart.
#pragma once

#include "primitives/random.h"
#include "rlwe/modular.h"
#include "rlwe/product.h"
#include "simd/dispatch.h"

namespace obliq::rlwe {

// Each conversion overwrites its `slots`.
class Slots {
 public:
  explicit Slots(const Moduli& moduli)
      : tables_(ntt_tables(moduli.degree, static_cast<u32>(moduli.plain_modulus))),
        inverse_degree_(inverse_mod(moduli.degree, tables_.prime)),
        message_factor_(Querier::message_factor(moduli)) {}

  // Coefficients of at most half the prime, for an EncodedMatrix.
  void to_weights(u32* slots, i64* out) const {
    simd::kernels().inverse_ntt(tables_, slots, inverse_degree_);
    simd::for_each(tables_.degree, [=, prime = tables_.prime](size_t i) {
      out[i] = i64{slots[i]} - (slots[i] > prime / 2 ? prime : 0);
    });
  }

  // Coefficients for a Querier. Lifting them at random makes the rounding error's mean 0, as the
  // noise bound assumes.
  void to_message(u32* slots, i64* out) const {
    const u32 prime = tables_.prime;
    simd::kernels().inverse_ntt(tables_, slots,
                                product_mod(inverse_degree_, message_factor_, prime));
    const auto dice = Prg().draw<u32>(tables_.degree);
    simd::for_each(tables_.degree, [=, die = dice.data()](size_t i) {
      out[i] = i64{slots[i]} - ((u64{die[i]} * prime) >> 32 < slots[i] ? prime : 0);
    });
  }

  void from_coefficients(u32* values) const { simd::kernels().ntt(tables_, values); }

 private:
  const simd::NttTables& tables_;
  u32 inverse_degree_;
  u64 message_factor_;
};

}  // namespace obliq::rlwe
