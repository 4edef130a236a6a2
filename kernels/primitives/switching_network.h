// Beneš's network, for any length n: 2 log2(n) - 1 layers of switches that can make any
// permutation.
//
// The first and the last layer pair neighbours. Between them the even places form one such network,
// and the odd places another.
#pragma once

#include "primitives/sorting_network.h"

namespace obliq {

inline std::vector<NetworkLayer> switching_network(size_t length) {
  std::vector<NetworkLayer> layers;
  for (size_t run = 1; run < length; run *= 2) {
    const size_t pairs = length / (2 * run) * run + std::max(length % (2 * run), run) - run;
    layers.push_back({run, 0, run, pairs});
  }
  for (size_t level = layers.size(); level-- > 1;) layers.push_back(layers[level - 1]);
  return layers;
}

// For each place, the inner network (0 or 1) that its row takes. Two rows that start or end at one
// switch must take different ones, and a place without a switch belongs to the first.
inline std::vector<u8> inner_networks(const std::vector<u32>& targets,
                                      const std::vector<u32>& sources, size_t distance) {
  constexpr u8 kOpen = 2;
  const size_t length = targets.size();
  std::vector<u8> sides(length, kOpen);
  const auto follow = [&](size_t place) {
    while (sides[place] == kOpen) {
      sides[place] = 0;
      if ((targets[place] ^ distance) >= length) return;
      const size_t rival = sources[targets[place] ^ distance];
      sides[rival] = 1;
      place = rival ^ distance;
    }
  };
  for (size_t place = 0; place < length; ++place) {
    if ((place ^ distance) >= length) follow(place);
  }
  for (size_t place = 0; place < length; ++place) follow(place);
  return sides;
}

// For each layer, the switches that cross when each row i goes to targets[i].
inline std::vector<std::vector<u8>> switch_settings(std::vector<u32> targets) {
  const std::vector<NetworkLayer> layers = switching_network(targets.size());
  std::vector<std::vector<u8>> settings(layers.size());
  std::vector<u32> sources(targets.size());
  for (size_t level = 0; 2 * level < layers.size(); ++level) {
    const NetworkLayer& layer = layers[level];
    for (u32 place = 0; place < targets.size(); ++place) sources[targets[place]] = place;
    const std::vector<u8> sides = inner_networks(targets, sources, layer.distance);
    std::vector<u8>& entering = settings[level];
    std::vector<u8>& leaving = settings[layers.size() - 1 - level];
    entering.resize(layer.pairs);
    leaving.resize(layer.pairs);
    // The middle layer is both, so its two settings add up.
    for (size_t pair = 0; pair < layer.pairs; ++pair) {
      entering[pair] ^= sides[layer.low(pair)];
      leaving[pair] ^= sides[sources[layer.low(pair)]];
    }
    for (u32 target = 0; target < targets.size(); ++target) {
      const size_t side = sides[sources[target]] * layer.distance;
      targets[(sources[target] & ~layer.distance) | side] = (target & ~layer.distance) | side;
    }
  }
  return settings;
}

}  // namespace obliq
