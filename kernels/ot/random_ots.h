// Random OTs with pads of any length, by hashing COTs with the tweakable correlation-robust hash
// of "Better Concrete Security for Half-Gates Garbling (in the Multi-Instance Setting)".
#pragma once

#include "ot/softspoken.h"

namespace obliq::ot {

// Pads of `words` words for each OT; those of one OT lie `stride` words after the one before.
struct Pads {
  Words values;
  size_t stride;
};

// One lane's supply. A hash key is the batch's salt XOR a label, so none repeats. The label's high
// word names a direction's pads or one tree, and its low word counts within that.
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
  // The ggm seed of the tree whose first COT is this one.
  Block chosen_tree(size_t first) const { return hash_seed(seeds_.role, 1 + first); }
  Block offered_tree(size_t first) const { return hash_seed(peer_of(seeds_.role), 1 + first); }
  // Public, the same for both parties, and apart from the hash keys. Each refill brings a new one.
  Block public_seed() const { return seeds_.salt(2 * stream_, 2 * refills_ + 1); }

 private:
  Block next_salt() { return seeds_.salt(2 * stream_, 2 * ++refills_); }
  Block hash_seed(Role chooser, u64 use) const {
    return salt_ ^ Block{0, 2 * use + static_cast<u64>(chooser)};
  }

  const Seeds& seeds_;
  CotSource& source_;
  u64 stream_;
  u64 refills_ = 0;
  Block salt_ = next_salt();
  Cots batch_;
  Counts handed_out_;  // the rest of the batch starts the next one
  Counts tweaks_;
};

}  // namespace obliq::ot
