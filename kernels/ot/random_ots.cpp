#include "ot/random_ots.h"

#include "simd/dispatch.h"

namespace obliq::ot {
namespace {

Pads empty_pads(size_t count, size_t words) {
  const size_t stride = 2 * ceil_div(words, 2);
  return {Words(stride * count), stride};
}

Block* blocks_of(Pads& pads) { return reinterpret_cast<Block*>(pads.values.data()); }

// The input of each block's hash. A long pad repeats its COT, in the place of the result.
const Block* hash_inputs(const Block* cots, size_t count, Pads& pads) {
  const size_t blocks = pads.stride / 2;
  if (blocks == 1) return cots;
  for (size_t i = 0; i < count; ++i) std::fill_n(blocks_of(pads) + i * blocks, blocks, cots[i]);
  return blocks_of(pads);
}

}  // namespace

void RandomOts::refill(transport::Flight& flight, Counts counts) {
  const Role own = seeds_.role;
  const Role peer = peer_of(own);
  if (refills_ == last_refill_) throw std::logic_error("a job took OTs more than once");
  salt_ = next_salt();
  Counts spare;
  spare[own] = made_.chosen.size() - end_[own];
  spare[peer] = made_.keys.size() - end_[peer];
  if (counts.client <= spare.client && counts.server <= spare.server) {
    start_ = end_;
    for (const Role role : kRoles) end_[role] += counts[role];
    return;
  }
  if (last_refill_) throw std::logic_error("a job took more OTs than it declared");
  Counts units;
  Counts total;
  for (const Role role : kRoles) {
    units[role] = ceil_div(counts[role] - std::min(counts[role], spare[role]), source_.unit());
    total[role] = spare[role] + units[role] * source_.unit();
  }
  Cots next(own, total);
  std::copy_n(made_.keys.data() + end_[peer], spare[peer], next.keys.data());
  std::copy_n(made_.chosen.data() + end_[own], spare[own], next.chosen.data());
  std::copy_n(made_.choices.data() + end_[own], spare[own], next.choices.data());
  made_ = std::exchange(next, {});
  start_ = {};
  end_ = counts;
  source_.produce(flight, units,
                  {made_.keys.data() + spare[peer], made_.chosen.data() + spare[own],
                   made_.choices.data() + spare[own]});
}

RandomOts RandomOts::split_off(Counts counts) {
  const Role own = seeds_.role;
  RandomOts part(seeds_, source_, stream_);
  part.made_ = Cots(own, counts);
  std::copy_n(keys(0), counts[peer_of(own)], part.made_.keys.data());
  std::copy_n(chosen(0), counts[own], part.made_.chosen.data());
  std::copy_n(choices(0), counts[own], part.made_.choices.data());
  for (const Role role : kRoles) start_[role] += counts[role];
  part.salt_ = next_salt();
  part.refills_ = refills_;
  part.last_refill_ = ++refills_;
  return part;
}

Pads RandomOts::chosen_pads(size_t first, size_t count, size_t words) {
  const Role chooser = seeds_.role;
  Pads pads = empty_pads(count, words);
  const size_t blocks = pads.values.size() / 2;
  simd::kernels().tweaked_hash(hash_seed(chooser, kOneWay), tweaks_[chooser],
                               hash_inputs(chosen(first), count, pads), blocks_of(pads), blocks);
  tweaks_[chooser] += blocks;
  return pads;
}

std::array<Pads, 2> RandomOts::offered_pads(size_t first, size_t count, size_t words) {
  const Role chooser = peer_of(seeds_.role);
  std::array pads{empty_pads(count, words), empty_pads(count, words)};
  const size_t blocks = pads[0].values.size() / 2;
  simd::kernels().tweaked_hash_pair(hash_seed(chooser, kOneWay), tweaks_[chooser],
                                    hash_inputs(keys(first), count, pads[0]), delta(),
                                    blocks_of(pads[0]), blocks_of(pads[1]), blocks);
  tweaks_[chooser] += blocks;
  return pads;
}

TwoWayPads RandomOts::two_way_pads(size_t first, size_t count, size_t words) {
  TwoWayPads pads{{empty_pads(count, words), empty_pads(count, words)}, empty_pads(count, words)};
  const size_t blocks = pads.chosen.values.size() / 2;
  simd::kernels().tweaked_hash_triple(hash_seed(Role::kClient, kTwoWay), two_way_tweaks_,
                                      hash_inputs(keys(first), count, pads.offered[0]), delta(),
                                      blocks_of(pads.offered[0]), blocks_of(pads.offered[1]),
                                      hash_inputs(chosen(first), count, pads.chosen),
                                      blocks_of(pads.chosen), blocks);
  two_way_tweaks_ += blocks;
  return pads;
}

}  // namespace obliq::ot
