#include "correlations/shared_or.h"

#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {

void SharedOr::allocate(Role role) {
  role_ = role;
  masks_ = Bytes(count_);
  products_ = Words(count_);
}

void SharedOr::generate(Lane& lane, size_t first, size_t count) {
  lane.ots.refill(lane.flight, {count, 0});
  u8* mask = &masks_[first];
  u64* product = &products_[first];
  if (role_ == Role::kServer) {
    Prg().fill(mask, count);
    const auto pads = lane.ots.offered_pads(0, count);
    Words correction(count);
    simd::for_each(count, [=, zero = pads[0].values.data(), one = pads[1].values.data(),
                           out = correction.data()](size_t i) {
      mask[i] &= 1;
      out[i] = zero[2 * i] - one[2 * i] + mask[i];
      product[i] = 0 - zero[2 * i];
    });
    lane.flight.put(correction.data(), count, ring_);
    lane.flight.exchange();
    return;
  }
  std::copy_n(lane.ots.choices(0), count, mask);
  const auto pads = lane.ots.chosen_pads(0, count);
  lane.flight.expect(count, ring_);
  lane.flight.exchange();
  const Words correction = lane.flight.get(count, ring_);
  simd::for_each(count, [=, pad = pads.values.data(), in = correction.data()](size_t i) {
    product[i] = pad[2 * i] + (in[i] & spread(mask[i]));
  });
}

void SharedOr::send(Flight& flight, const u64* values, unsigned shift) {
  opened_ = Bytes(count_);
  simd::for_each(count_, [=, mask = masks_.data(), out = opened_.data()](size_t i) {
    out[i] = ((values[i] >> shift) & 1) ^ mask[i];
  });
  flight.swap(opened_.data(), count_, 1);
}

// With a = e ^ r and b = f ^ s:  ab = ef + f(1-2e)r + e(1-2f)s + (1-2e)(1-2f)rs.
Words SharedOr::finish(Flight& flight) && {
  const Bytes peer = flight.get<u8>(count_, 1);
  simd::for_each(
      count_, [client = static_cast<u64>(role_ == Role::kClient), own = opened_.data(),
               other = peer.data(), mask = masks_.data(), share = products_.data()](size_t i) {
        const u64 e = own[i];
        const u64 f = other[i];
        const u64 both = (e & f & client) + negate_if(e, f & mask[i]) + negate_if(e ^ f, share[i]);
        share[i] = (e ^ mask[i]) - both;
      });
  return std::move(products_);
}

}  // namespace obliq
