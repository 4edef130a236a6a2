// The one cost model: what bytes, rounds, OTs and arithmetic are worth on each link. The kernels
// choose by it, and the compiler reads it through the bindings.
#pragma once

#include <algorithm>

#include "correlations/correlation.h"

namespace obliq {

// What an OT takes from each source: bits on the wire, and nanoseconds of both processors.
struct OtCost {
  double bits;
  double work;
};
inline constexpr OtCost kFastOt{31, 22};      // SoftSpoken with k = 4
inline constexpr OtCost kCompactOt{15, 90};   // with k = 8
inline constexpr OtCost kSilentOt{0.45, 75};  // Ferret, without its bootstrap

// All prices are in nanoseconds.
struct LinkCost {
  // Of a processor, for what JobCost counts as a multiplication.
  static constexpr double kMultiplicationWork = 1.0 / 16;

  double byte;
  double round;
  // For a nanosecond of either party's processor. The parties compute at the same time, and a slow
  // link leaves them time for most of it.
  double work;
  // From the source that suits the link best.
  double ot = std::min({of(kFastOt), of(kCompactOt), of(kSilentOt)});

  constexpr double of(const OtCost& cost) const { return byte * cost.bits / 8 + work * cost.work; }
  double of(const JobCost& cost) const {
    return byte * static_cast<double>(cost.bytes) +
           ot * static_cast<double>(cost.ots.client + cost.ots.server) +
           work * kMultiplicationWork * static_cast<double>(cost.multiplications);
  }
};

// 3 Gbit/s with the copying of each byte, and a round trip of 0.8 ms.
inline constexpr LinkCost kFastLink{3.4, 4e5, 1};
// 100 Mbit/s, and a round trip of 50 ms.
inline constexpr LinkCost kSlowLink{80, 2.5e7, 0.25};

constexpr const LinkCost& link_cost(bool few_bytes) { return few_bytes ? kSlowLink : kFastLink; }

}  // namespace obliq
