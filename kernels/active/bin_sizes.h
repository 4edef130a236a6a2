// How many cells each bin of the client's set gets: enough for the fullest bin that is likely, or
// for a differentially private overestimate of its own load, as in section 5.6.1 of Peter Rindal's
// thesis.
#pragma once

#include <cmath>

#include "base/parameters.h"
#include "primitives/failure_bounds.h"
#include "primitives/random.h"

namespace obliq::active {

class BinSizes {
 public:
  static constexpr size_t kMeanLoad = 256;
  static constexpr size_t kMostCells = 512;
  // Below this, the noise would be larger than any bin, and slow to draw.
  static constexpr double kLeastEpsilon = 0.01;
  static constexpr double kMostEpsilon = 16;

  explicit BinSizes(size_t items)
      : bins_(ceil_div(items, kMeanLoad)),
        // A bin can fail in three ways: by its load, by its noise, and by its rank.
        failure_(parameters::kQueryFailure / 3 / static_cast<double>(bins_)),
        // Random rows in `slack` more columns are dependent with probability below 2^-slack.
        slack_(static_cast<size_t>(std::ceil(-std::log2(failure_)))),
        most_load_(failure::largest_load(items, 1 / static_cast<double>(bins_), failure_)) {
    if (most() > kMostCells) throw std::logic_error("a bin would have too many cells");
  }

  size_t bins() const { return bins_; }
  size_t least() const { return slack_; }
  size_t most() const { return most_load_ + slack_; }

  // Replacing one item changes two loads by 1, so each is released with epsilon / 2. The noise is
  // the discrete Laplace distribution: the difference of two geometric counts.
  u16 noisy(size_t load, double epsilon, Prg& coins) const {
    const double rate = epsilon / 2;
    const auto margin = static_cast<i64>(std::ceil(-std::log(failure_) / rate));
    // Rounded up by more than the error of exp, towards more noise.
    const auto goes_on = static_cast<u64>(std::ldexp(std::exp(-rate) * (1 + 0x1p-48), 64));
    const auto geometric = [&] {
      for (i64 count = 0;; ++count) {
        u64 coin = 0;
        coins.fill(&coin, sizeof coin);
        if (coin > goes_on) return count;
      }
    };
    const i64 estimate = static_cast<i64>(load) + margin + geometric() - geometric();
    return static_cast<u16>(std::clamp<i64>(estimate, 0, static_cast<i64>(most_load_)) + slack_);
  }

 private:
  size_t bins_;
  double failure_;
  size_t slack_;
  size_t most_load_;
};

}  // namespace obliq::active
