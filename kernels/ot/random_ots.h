// Random OTs with pads of any length, by hashing COTs with the tweakable correlation-robust hash
// of "Better Concrete Security for Half-Gates Garbling (in the Multi-Instance Setting)".
#pragma once

#include <optional>

#include "ot/softspoken.h"

namespace obliq::ot {

// Pads of `words` words for each OT; those of one OT lie `stride` words after the one before.
struct Pads {
  Words values;
  size_t stride;
};

struct TwoWayPads {
  std::array<Pads, 2> offered;
  Pads chosen;
};

// One lane's supply. A hash key is the batch's salt XOR a label, so none repeats. The label's high
// word names one kind of pads or one tree, and its low word counts within that.
class RandomOts {
 public:
  RandomOts(const Seeds& seeds, CotSource& source, u64 stream)
      : seeds_(seeds), source_(source), stream_(stream) {}

  // Replaces the current batch with fresh OTs, numbered from 0. Takes one exchange, unless enough
  // are left over from the source's whole units.
  void refill(transport::Flight& flight, Counts counts);

  // Moves the batch's next OTs into a supply of their own, which serves exactly one refill. Jobs
  // that take turns on one lane need one each.
  RandomOts split_off(Counts counts);

  const u8* choices(size_t first) const {
    return made_.choices.data() + start_[seeds_.role] + first;
  }
  // Each call gives new pads. The chooser's calls must mirror the sender's.
  Pads chosen_pads(size_t first, size_t count, size_t words = 1);
  std::array<Pads, 2> offered_pads(size_t first, size_t count, size_t words = 1);
  // For both parties to call. An OT in each direction shares a key and its schedule, which is
  // safe: each party knows both inputs of the one that it offers.
  TwoWayPads two_way_pads(size_t first, size_t count, size_t words = 1);

  // The COTs themselves, for trees that use their correlation: chosen = key ^ choice * delta.
  // An OT that is used this way must give no pads.
  const Block* chosen(size_t first) const {
    return made_.chosen.data() + start_[seeds_.role] + first;
  }
  const Block* keys(size_t first) const {
    return made_.keys.data() + start_[peer_of(seeds_.role)] + first;
  }
  Block delta() const { return seeds_.delta; }
  // The ggm seed of the tree whose first COT is this one.
  Block chosen_tree(size_t first) const { return hash_seed(seeds_.role, kFirstTree + first); }
  Block offered_tree(size_t first) const {
    return hash_seed(peer_of(seeds_.role), kFirstTree + first);
  }
  // Public, the same for both parties, and apart from the hash keys. Each refill brings a new one.
  Block public_seed() const { return seeds_.salt(2 * stream_, 2 * refills_ + 1); }

 private:
  enum Use : u8 { kOneWay, kTwoWay, kFirstTree };

  Block next_salt() { return seeds_.salt(2 * stream_, 2 * ++refills_); }
  Block hash_seed(Role chooser, u64 use) const {
    return salt_ ^ Block{0, 2 * use + static_cast<u64>(chooser)};
  }

  const Seeds& seeds_;
  CotSource& source_;
  u64 stream_;
  u64 refills_ = 0;
  std::optional<u64> last_refill_;  // of a part that was split off; later salts are not its own
  Block salt_ = next_salt();
  Cots made_;
  Counts start_;  // of the batch within those
  Counts end_;
  Counts tweaks_;
  u64 two_way_tweaks_ = 0;
};

}  // namespace obliq::ot
