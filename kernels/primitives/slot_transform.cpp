#include "primitives/slot_transform.h"

#include <bit>

#include "simd/dispatch.h"

namespace obliq {
namespace {

// As Factor::lazy, from products of 32 bits, which vectorise.
u64 lazy_product(u64 x, PlainModulus::Factor by, u64 prime) {
  const auto product = [](u64 a, u64 b) { return u64{static_cast<u32>(a)} * static_cast<u32>(b); };
  const u64 estimate = product(x >> 32, by.quotient >> 32) + (product(x >> 32, by.quotient) >> 32) +
                       (product(x, by.quotient >> 32) >> 32);
  // The estimate is up to 2 below that of the whole product.
  const u64 less = x * by.value - estimate * prime - 2 * prime;
  return less + (2 * prime & spread(less >> 63));
}

// Calls butterfly(x, y, root) on the pairs of one stage.
template <class Butterfly>
void stage(u64* values, size_t slots, size_t groups, size_t width, size_t stride,
           const PlainModulus::Factor* roots, Butterfly butterfly) {
  const size_t half = slots / (2 * groups);
  // Rows without gaps between them make one long run.
  const size_t runs = width == stride ? 1 : half;
  const size_t length = width == stride ? half * width : width;
  simd::vectorised([=] {
    for (size_t group = 0; group < groups; ++group) {
      const PlainModulus::Factor root = roots[groups + group];
      for (size_t run = 0; run < runs; ++run) {
        u64* __restrict x = values + (2 * group * half + run) * stride;
        u64* __restrict y = x + half * stride;
        for (size_t i = 0; i < length; ++i) butterfly(x[i], y[i], root);
      }
    }
  });
}

}  // namespace

SlotTransform::SlotTransform(const PlainModulus& modulus, size_t slots)
    : modulus_(modulus), slots_(slots) {
  if (slots == 1) return;
  const u64 prime = modulus.value();
  u64 base = 2;
  while (modulus.power(base, prime / 2) == 1) ++base;
  const u64 root = modulus.power(base, prime / (2 * slots));
  roots_.push_back(modulus.factor(1));
  for (size_t known = 1; known < slots; known *= 2) {
    const u64 step = modulus.power(root, slots / (2 * known));
    for (size_t i = 0; i < known; ++i) {
      roots_.push_back(modulus.factor(modulus.multiply(step, roots_[i])));
    }
  }
  inverse_roots_.push_back(roots_[0]);
  // In bit-reversed order, a root's inverse is minus its mirror image in the same level.
  for (size_t i = 1; i < slots; ++i) {
    inverse_roots_.push_back(modulus.factor(prime - roots_[3 * std::bit_floor(i) - 1 - i].value));
  }
}

// A value grows by at most twice the prime in each stage, which the top bits of a word hold.
void SlotTransform::to_slots(u64* values, size_t width, size_t stride) const {
  if (slots_ == 1) return;
  const PlainModulus modulus = modulus_;
  const u64 prime = modulus.value();
  for (size_t groups = 1; groups < slots_; groups *= 2) {
    stage(values, slots_, groups, width, stride, roots_.data(),
          [prime](u64& x, u64& y, PlainModulus::Factor root) {
            const u64 product = lazy_product(y, root, prime);
            y = x + 2 * prime - product;
            x += product;
          });
  }
  const PlainModulus::Factor one = roots_[0];
  for (size_t slot = 0; slot < slots_; ++slot) {
    u64* row = values + slot * stride;
    for (size_t i = 0; i < width; ++i) row[i] = modulus.multiply(row[i], one);
  }
}

// Values stay below twice the prime.
void SlotTransform::to_coefficients(u64* values, size_t width, size_t stride) const {
  if (slots_ == 1) return;
  const PlainModulus modulus = modulus_;
  const u64 prime = modulus.value();
  for (size_t groups = slots_ / 2; groups > 0; groups /= 2) {
    stage(values, slots_, groups, width, stride, inverse_roots_.data(),
          [prime](u64& x, u64& y, PlainModulus::Factor root) {
            const u64 difference = x + 2 * prime - y;
            const u64 less = x + y - 2 * prime;
            x = less + (2 * prime & spread(less >> 63));
            y = lazy_product(difference, root, prime);
          });
  }
  for (size_t slot = 0; slot < slots_; ++slot) {
    simd::for_each(width,
                   [=, row = values + slot * stride](size_t i) { row[i] = modulus.fold(row[i]); });
  }
}

}  // namespace obliq
