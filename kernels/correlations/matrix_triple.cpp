#include "correlations/matrix_triple.h"

#include "simd/dispatch.h"

namespace obliq {
namespace {

void put_difference(Flight& flight, const u64* values, const Words& mask, PlainModulus modulus) {
  Words difference(mask.size());
  simd::for_each(mask.size(), [=, in = mask.data(), out = difference.data()](size_t i) {
    out[i] = modulus.subtract(values[i], in[i]);
  });
  flight.put(difference.data(), difference.size(), modulus.bits());
}

}  // namespace

template <class Right>
void TripleUse::multiply_add(const u64* left, unsigned bits, const Right* right,
                             u64* result) const {
  MatrixShape narrowed = shape;
  narrowed.ring = modulus.is_prime() ? bits : modulus.bits();
  const Words windows = shifts.size() > 1 ? windows_of(shape, shifts, left) : Words();
  obliq::multiply_add(narrowed, modulus, shifts.size() > 1 ? windows.data() : left, right, result);
}

template void TripleUse::multiply_add(const u64*, unsigned, const i16*, u64*) const;
template void TripleUse::multiply_add(const u64*, unsigned, const u64*, u64*) const;

void MatrixTriple::send(Flight& flight, const TripleUse& use, const u64* left,
                        const u64* right) const {
  if (use.queriers[role_]) {
    put_difference(flight, left, left_mask_, use.modulus);
    flight.expect(use.masked_right_size(), use.modulus.bits());
  }
  if (use.queriers[peer_of(role_)]) {
    put_difference(flight, right, right_mask_, use.modulus);
    flight.expect(use.left_size(), use.modulus.bits());
  }
}

// X0 * Y1 = (X0 - A) * Y1 + A * (Y1 - B) + A * B.
template <class Right>
Words MatrixTriple::finish(Flight& flight, const TripleUse& use, const u64* left,
                           const Right* right) && {
  const unsigned bits = use.modulus.bits();
  if (right != nullptr) {
    Words known = flight.get(use.left_size(), use.queriers[peer_of(role_)] ? bits : 0);
    simd::for_each(known.size(), [left, modulus = use.modulus, sum = known.data()](size_t i) {
      sum[i] = modulus.add(modulus.fold(sum[i]), left[i]);
    });
    use.multiply_add(known.data(), bits, right, product_.data());
  }
  if (use.queriers[role_] && !use.has_weights) {
    meet_opened_right(use, flight.get(use.masked_right_size(), bits).data());
  }
  return std::move(product_);
}

template Words MatrixTriple::finish(Flight&, const TripleUse&, const u64*, const i16*) &&;
template Words MatrixTriple::finish(Flight&, const TripleUse&, const u64*, const u64*) &&;

}  // namespace obliq
