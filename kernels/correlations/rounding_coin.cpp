#include "correlations/rounding_coin.h"

#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {

JobCost RoundingCoin::job_cost(size_t /*first*/, size_t count) const {
  JobCost cost{{count * bits_, 0}, 0, 1};
  for (unsigned bit = 0; bit < bits_; ++bit) cost.bytes += packed_bytes(count, bits_ - bit);
  return cost;
}

void RoundingCoin::generate(Lane& lane, size_t first, size_t count) {
  lane.ots.refill(lane.flight, {count * bits_, 0});
  if (lane.role == Role::kServer) {
    offer(lane, &shares_[first], count);
  } else {
    choose(lane, &shares_[first], count);
  }
}

// The server's share of a_j * b_j is minus the pad for 0.
void RoundingCoin::offer(Lane& lane, u64* shares, size_t count) const {
  const Words coins = Prg().draw<u64>(count);
  simd::for_each(
      count, [=, b = coins.data(), used = low_mask(bits_)](size_t i) { shares[i] = b[i] & used; });
  Words correction(count);
  for (unsigned bit = 0; bit < bits_; ++bit) {
    const auto pads = lane.ots.offered_pads(bit * count, count);
    simd::for_each(count, [=, zero = pads[0].values.data(), one = pads[1].values.data(),
                           b = coins.data(), out = correction.data()](size_t i) {
      out[i] = zero[2 * i] - one[2 * i] + ((b[i] >> bit) & 1);
      shares[i] += zero[2 * i] << (bit + 1);
    });
    lane.flight.put(correction.data(), count, bits_ - bit);
  }
  lane.flight.exchange();
}

// The client's share is its pad, plus the correction where it chose 1.
void RoundingCoin::choose(Lane& lane, u64* shares, size_t count) const {
  std::fill_n(shares, count, 0);
  for (unsigned bit = 0; bit < bits_; ++bit) {
    const ot::Pads pads = lane.ots.chosen_pads(bit * count, count);
    simd::for_each(count, [=, a = lane.ots.choices(bit * count), pad = pads.values.data()](
                              size_t i) { shares[i] += (a[i] - 2 * pad[2 * i]) << bit; });
    lane.flight.expect(count, bits_ - bit);
  }
  lane.flight.exchange();
  for (unsigned bit = 0; bit < bits_; ++bit) {
    const Words correction = lane.flight.get(count, bits_ - bit);
    simd::for_each(count, [=, a = lane.ots.choices(bit * count), in = correction.data()](size_t i) {
      shares[i] -= (in[i] & spread(a[i])) << (bit + 1);
    });
  }
}

}  // namespace obliq
