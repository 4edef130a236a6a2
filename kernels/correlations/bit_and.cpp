#include "correlations/bit_and.h"

#include "simd/dispatch.h"

namespace obliq {

void BitAnd::allocate(Role /*role*/) {
  masks_ = Bytes(count_);
  products_ = Bytes(count_);
}

// The chosen pad is zero ^ choice * (zero ^ one): shares of a random bit times a random word.
void BitAnd::generate(Lane& lane, size_t first, size_t count) {
  lane.ots.refill(lane.flight, {count, count});
  const auto [offered, chosen] = lane.ots.two_way_pads(0, count);
  simd::for_each(count, [zero = offered[0].values.data(), one = offered[1].values.data(),
                         pad = chosen.values.data(), choice = lane.ots.choices(0),
                         mask = &masks_[first], product = &products_[first]](size_t i) {
    mask[i] = static_cast<u8>(choice[i] | ((zero[2 * i] ^ one[2 * i]) << 1));
    product[i] = static_cast<u8>(zero[2 * i] ^ pad[2 * i]);
  });
}

void BitAnd::send(Flight& flight, Bytes operands) {
  operands_ = std::move(operands);
  Bytes masked(count_);
  simd::for_each(count_, [in = operands_.data(), mask = masks_.data(),
                          out = masked.data()](size_t i) { out[i] = in[i] ^ mask[i]; });
  flight.swap(masked.data(), count_, width_ + 1);
}

// For the shares b0, b1 of the bit and w0, w1 of the word, each party has a random bit r and a
// random word u, and has opened e = b ^ r and f = w ^ u. Then
//   (b0 ^ b1) * w0 = (b0 ^ e1) * w0 ^ r1 * f0 ^ r1 * u0
// Party 0 knows the first term and party 1 the second, and they share the third from the OT.
Bytes BitAnd::finish(Flight& flight) && {
  const Bytes masked = flight.get<u8>(count_, width_ + 1);
  simd::for_each(
      count_, [word = static_cast<u8>(low_mask(width_)), own = operands_.data(),
               peer = masked.data(), mask = masks_.data(), out = products_.data()](size_t i) {
        const u8 of_own_word = (own[i] >> 1) & static_cast<u8>(-((own[i] ^ peer[i]) & 1));
        const u8 of_peer_word = (peer[i] >> 1) & static_cast<u8>(-(mask[i] & 1));
        out[i] = (out[i] ^ of_own_word ^ of_peer_word) & word;
      });
  return std::move(products_);
}

}  // namespace obliq
