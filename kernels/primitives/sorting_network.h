// Batcher's merge exchange: a sorting network for any length n, in about log2(n)^2 / 2 layers.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "base/buffer.h"

namespace obliq {

// Disjoint pairs of places. Putting the smaller value into each pair's low place sorts.
struct NetworkLayer {
  size_t run;    // the low places come in runs of this length, with gaps as long
  size_t first;  // 0 or `run`
  size_t distance;
  size_t pairs;

  size_t low(size_t pair) const { return first + 2 * pair - (pair & (run - 1)); }
  size_t high(size_t pair) const { return low(pair) + distance; }

  // For each pair, its high row less its low row.
  Words differences(const Words& rows, size_t width) const {
    Words gaps(pairs * width);
    for (size_t pair = 0; pair < pairs; ++pair) {
      const u64* below = &rows[low(pair) * width];
      const u64* above = &rows[high(pair) * width];
      for (size_t i = 0; i < width; ++i) gaps[pair * width + i] = above[i] - below[i];
    }
    return gaps;
  }

  // From each high row to its low row. Moving a pair's difference swaps it.
  void move(const Words& amounts, Words& rows, size_t width) const {
    for (size_t pair = 0; pair < pairs; ++pair) {
      u64* below = &rows[low(pair) * width];
      u64* above = &rows[high(pair) * width];
      for (size_t i = 0; i < width; ++i) {
        below[i] += amounts[pair * width + i];
        above[i] -= amounts[pair * width + i];
      }
    }
  }
};

inline std::vector<NetworkLayer> sorting_network(size_t length) {
  std::vector<NetworkLayer> layers;
  const auto add = [&](size_t run, size_t first, size_t distance) {
    const size_t lows = length - distance;
    const size_t rest = std::clamp(lows % (2 * run), first, first + run) - first;
    const size_t pairs = lows / (2 * run) * run + rest;
    if (pairs > 0) layers.push_back({run, first, distance, pairs});
  };
  const size_t half = std::bit_ceil(length) / 2;
  for (size_t run = half; run > 0; run /= 2) {
    add(run, 0, run);
    for (size_t reach = half; reach > run; reach /= 2) add(run, run, reach - run);
  }
  return layers;
}

}  // namespace obliq
