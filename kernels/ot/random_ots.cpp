#include "ot/random_ots.h"

#include "simd/dispatch.h"

namespace obliq::ot {

void RandomOts::refill(transport::Flight& flight, Counts counts) {
  const Role own = seeds_.role;
  const Role peer = peer_of(own);
  Counts spare;
  spare[own] = batch_.chosen.size() - handed_out_[own];
  spare[peer] = batch_.keys.size() - handed_out_[peer];
  Counts units;
  Counts total;
  for (const Role role : kRoles) {
    units[role] = ceil_div(counts[role] - std::min(counts[role], spare[role]), source_.unit());
    total[role] = spare[role] + units[role] * source_.unit();
  }
  Cots next(own, total);
  std::copy_n(batch_.keys.data() + handed_out_[peer], spare[peer], next.keys.data());
  std::copy_n(batch_.chosen.data() + handed_out_[own], spare[own], next.chosen.data());
  std::copy_n(batch_.choices.data() + handed_out_[own], spare[own], next.choices.data());
  batch_ = std::exchange(next, {});
  handed_out_ = counts;
  permutation_ = next_permutation();
  source_.produce(flight, units,
                  {batch_.keys.data() + spare[peer], batch_.chosen.data() + spare[own],
                   batch_.choices.data() + spare[own]});
}

Pads RandomOts::hash(const Block* keys, Block offset, Role chooser, size_t count,
                     size_t words) const {
  const size_t blocks = ceil_div(words, 2);
  Pads pads{Words(2 * blocks * count), 2 * blocks};
  auto* out = reinterpret_cast<Block*>(pads.values.data());
  if (blocks > 1) {
    for (size_t i = 0; i < count; ++i) std::fill_n(out + i * blocks, blocks, keys[i]);
    keys = out;
  }
  simd::kernels().tweaked_hash(permutation_, keys, offset, 2 * stream_ + static_cast<u64>(chooser),
                               tweaks_[chooser], out, blocks * count);
  return pads;
}

Pads RandomOts::chosen_pads(size_t first, size_t count, size_t words) {
  Pads pads = hash(batch_.chosen.data() + first, Block{}, seeds_.role, count, words);
  tweaks_[seeds_.role] += pads.values.size() / 2;
  return pads;
}

std::array<Pads, 2> RandomOts::offered_pads(size_t first, size_t count, size_t words) {
  const Role chooser = peer_of(seeds_.role);
  const Block* keys = batch_.keys.data() + first;
  std::array pads{hash(keys, Block{}, chooser, count, words),
                  hash(keys, seeds_.delta, chooser, count, words)};
  tweaks_[chooser] += pads[0].values.size() / 2;
  return pads;
}

}  // namespace obliq::ot
