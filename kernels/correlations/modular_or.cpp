#include "correlations/modular_or.h"

#include "simd/dispatch.h"

namespace obliq {

void ModularOr::allocate(Role role) {
  role_ = role;
  pads_ = Words(count_);
  if (role == Role::kClient) {
    choices_ = Bytes(count_);
  } else {
    differences_ = Words(count_);
  }
}

void ModularOr::generate(Lane& lane, size_t first, size_t count) {
  constexpr size_t kCached = 4096;
  const PlainModulus modulus = modulus_;
  lane.ots.refill(lane.flight, {count, 0});
  if (role_ == Role::kClient) std::copy_n(lane.ots.choices(0), count, &choices_[first]);
  for (size_t done = 0; done < count; done += kCached) {
    const size_t part = std::min(kCached, count - done);
    u64* pad = &pads_[first + done];
    if (role_ == Role::kClient) {
      const ot::Pads chosen = lane.ots.chosen_pads(done, part);
      for (size_t i = 0; i < part; ++i) pad[i] = modulus.from_pad(&chosen.values[2 * i]);
      continue;
    }
    const auto offered = lane.ots.offered_pads(done, part);
    u64* difference = &differences_[first + done];
    for (size_t i = 0; i < part; ++i) {
      pad[i] = modulus.from_pad(&offered[0].values[2 * i]);
      difference[i] = modulus.subtract(pad[i], modulus.from_pad(&offered[1].values[2 * i]));
    }
  }
}

// The client has the bit a and the choice r, and sends e = a ^ r. The server has the bit b and the
// pads p and q, and sends m = p - q + b.
void ModularOr::send(Flight& flight, Bytes bits) {
  bits_ = std::move(bits);
  if (role_ == Role::kClient) {
    Bytes opened(count_);
    simd::for_each(count_, [a = bits_.data(), r = choices_.data(), e = opened.data()](size_t i) {
      e[i] = a[i] ^ r[i];
    });
    flight.put(opened.data(), count_, 1);
    flight.expect(count_, modulus_.bits());
    return;
  }
  Words message = std::move(differences_);
  simd::for_each(count_, [modulus = modulus_, b = bits_.data(), m = message.data()](size_t i) {
    m[i] = modulus.add(m[i], b[i]);
  });
  flight.put(message.data(), count_, modulus_.bits());
  flight.expect(count_, 1);
}

// The client's pad + r * m is p + r * b. And a | b = a + b - e * b - (1 - 2e) * r * b.
Words ModularOr::finish(Flight& flight) && {
  const PlainModulus modulus = modulus_;
  u64* share = pads_.data();
  if (role_ == Role::kClient) {
    const Words message = flight.get(count_, modulus.bits());
    simd::for_each(count_,
                   [=, a = bits_.data(), r = choices_.data(), m = message.data()](size_t i) {
                     const u64 masked = modulus.add(share[i], modulus.fold(m[i]) & spread(r[i]));
                     share[i] = modulus.subtract(a[i], modulus.negate_if(a[i] ^ r[i], masked));
                   });
  } else {
    const Bytes opened = flight.get<u8>(count_, 1);
    simd::for_each(count_, [=, b = bits_.data(), e = opened.data()](size_t i) {
      share[i] = modulus.add(b[i] & ~e[i], modulus.negate_if(e[i], share[i]));
    });
  }
  return std::move(pads_);
}

}  // namespace obliq
