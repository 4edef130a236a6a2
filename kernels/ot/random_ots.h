// Random OTs with pads of any length, by hashing COTs with the tweakable correlation-robust hash
// of "Efficient and Secure Multiparty Computation from Fixed-Key Block Ciphers".
#pragma once

#include "ot/softspoken.h"

namespace obliq::ot {

// Pads of `words` words for each OT; those of one OT lie `stride` words after the one before.
struct Pads {
  Words values;
  size_t stride;
};

// One lane's supply. A tweak is the stream, the direction and a count, so none repeats.
class RandomOts {
 public:
  RandomOts(const Seeds& seeds, CotSource& source, u64 stream)
      : seeds_(seeds), source_(source), stream_(stream) {}

  // Replaces the current batch with fresh OTs, numbered from 0. Takes one exchange.
  void refill(transport::Flight& flight, Counts counts);

  const u8* choices(size_t first) const { return batch_.choices.data() + first; }
  // Each call gives new pads. The chooser's calls must mirror the sender's.
  Pads chosen_pads(size_t first, size_t count, size_t words = 1);
  std::array<Pads, 2> offered_pads(size_t first, size_t count, size_t words = 1);

  // The COTs themselves, for trees that use their correlation: chosen = key ^ choice * delta.
  // An OT that is used this way must give no pads.
  const Block* chosen(size_t first) const { return batch_.chosen.data() + first; }
  const Block* keys(size_t first) const { return batch_.keys.data() + first; }
  Block delta() const { return seeds_.delta; }
  // Public, and the same for both parties. Each refill brings a new one.
  const simd::AesKey& permutation() const { return permutation_; }

 private:
  simd::AesKey next_permutation() {
    return derived_permutation(seeds_.hash, 2 * stream_, refills_++);
  }
  Pads hash(const Block* keys, Block offset, Role chooser, size_t count, size_t words) const;

  const Seeds& seeds_;
  CotSource& source_;
  u64 stream_;
  u64 refills_ = 0;
  simd::AesKey permutation_ = next_permutation();
  Cots batch_;
  Counts handed_out_;  // the rest of the batch starts the next one
  Counts tweaks_;
};

}  // namespace obliq::ot
