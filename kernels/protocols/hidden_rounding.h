// A division by 2^shift whose rounding depends on a coin that the client does not know, and on none
// of its shares. It is a step of `truncate`, `rescale` and `spline`.
//
// Takes:   shares of x.
// Gives:   shares of floor((x - coin) / 2^shift), but for the wrap of x's own shares; and shares
//          of what that leaves of x.
// Uses:    a RoundingCoin. Its shares' low bits u and w sum to coin + k * 2^shift. The coin's bit
//          number `shift` is 0, so for those bits U and W of its shares, k = 2 * (U | W) - U - W.
//          For the low bits c and v of x's shares, the client sends t = c - u + borrow * 2^shift.
//          Then c + v - coin = (t + v - w) + (k - borrow) * 2^shift, and the server knows the
//          first term.
// Costs:   that coin and a SharedOr. Online `shift` more bits; 1 round.
// Reveals: nothing. u masks c, since the server does not know the coin either.
#pragma once

#include "correlations/rounding_coin.h"
#include "correlations/shared_or.h"
#include "protocols/instruction.h"
#include "simd/dispatch.h"

namespace obliq {

class HiddenRounding {
 public:
  struct Division {
    Words quotients;
    // x - quotient * 2^shift is the sum of both parties' `rests`, less 2^shift where the XOR of
    // their `excess` bits is set. A rest has shift + 1 bits.
    Words rests;
    Words excess;
  };

  // For quotients modulo 2^ring.
  static void declare(Correlations& needed, size_t count, unsigned shift, unsigned ring) {
    needed.add(RoundingCoin(count, shift));
    needed.add(SharedOr(count, std::max(ring - 1, 1U)));
  }
  static size_t direct_bytes(size_t count, unsigned shift) { return packed_bytes(count, shift); }

  // Sends. `shares` must outlive this, and an exchange must come before `finish`.
  HiddenRounding(Frame& frame, const Words& shares, unsigned shift)
      : frame_(frame),
        shares_(shares),
        shift_(shift),
        coin_(frame.stock.take<RoundingCoin>().shares()),
        wrap_(frame.stock.take<SharedOr>()) {
    wrap_.send(*frame.flight, coin_.data(), shift);
    if (!frame.is_client()) {
      frame.flight->expect(shares.size(), shift);
      return;
    }
    Words masked(shares.size());
    simd::for_each(shares.size(), [c = shares.data(), u = coin_.data(),
                                   t = masked.data()](size_t i) { t[i] = c[i] - u[i]; });
    frame.flight->put(masked.data(), shares.size(), shift);
  }

  Division finish() && {
    const size_t count = shares_.size();
    const bool client = frame_.is_client();
    Words quotients = std::move(wrap_).finish(*frame_.flight);
    // With t = 0 the client's sum is c - u, whose floor is minus the borrow.
    Words rests = frame_.flight->get(count, client ? 0 : shift_);
    simd::for_each(count, [shift = shift_, low = low_mask(shift_), server = spread(client ? 0 : 1),
                           x = shares_.data(), coin = coin_.data(), rest = rests.data(),
                           quotient = quotients.data()](size_t i) {
      const u64 own = coin[i] & low;
      const u64 top = (coin[i] >> shift) & 1;
      const u64 sum = (rest[i] & server) + (x[i] & low) - own;
      const auto carry = static_cast<u64>(static_cast<i64>(sum) >> shift);
      quotient[i] = (x[i] >> shift) + carry + 2 * quotient[i] - top;
      rest[i] = own + (sum & low & server);
      coin[i] = top;
    });
    return {std::move(quotients), std::move(rests), std::move(coin_)};
  }

 private:
  Frame& frame_;
  const Words& shares_;
  unsigned shift_;
  Words coin_;
  SharedOr wrap_;
};

}  // namespace obliq
