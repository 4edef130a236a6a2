// The (n - 1)-out-of-n random OT of "Distributed Vector-OLE", at indices that the chooser picks.
//
// Takes:   from the chooser, a leaf's index in each tree.
// Gives:   the owner all leaves, and the chooser all but that one, in whose place it has a value
//          that tells it nothing.
// Costs:   for each tree, `depth` OTs and as many bits from the chooser; then depth - 1 blocks.
// Reveals: each index XOR the OTs' random choices.
#pragma once

#include "correlations/correlation.h"
#include "primitives/ggm.h"

namespace obliq {

class PuncturedTrees {
 public:
  PuncturedTrees(size_t count, unsigned depth) : count_(count), depth_(depth) {}

  size_t ots() const { return count_ * depth_; }
  size_t choice_bytes() const { return packed_bytes(ots(), 1); }
  size_t tree_bytes() const { return ggm::message_bytes(depth_); }
  size_t leaves() const { return size_t{1} << depth_; }
  // For the leaves' pads, once the choices are made or read.
  Block seed(size_t tree) const { return seeds_[tree]; }

  // The chooser's steps. The OTs from `first_ot` on must serve nothing else.
  void choose(Lane& lane, size_t first_ot, const u32* indices) {
    first_ot_ = first_ot;
    seeds_ = Buffer<Block>(count_);
    for (size_t tree = 0; tree < count_; ++tree) {
      seeds_[tree] = lane.ots.chosen_tree(first_ot + tree * depth_);
    }
    bits_ = Bytes(ots());
    Bytes flips(ots());
    for (size_t i = 0; i < ots(); ++i) {
      bits_[i] = (~indices[i / depth_] >> (i % depth_)) & 1;
      flips[i] = bits_[i] ^ lane.ots.choices(first_ot)[i];
    }
    lane.flight.put(flips.data(), ots(), 1);
  }
  void accept(const ot::RandomOts& ots, size_t tree, const u8* message, Block* leaves) const {
    ggm::accept(seed(tree), ots.chosen(first_ot_ + tree * depth_), &bits_[tree * depth_], depth_,
                message, leaves);
  }

  // The owner's.
  void read_choices(Lane& lane, size_t first_ot) {
    first_ot_ = first_ot;
    seeds_ = Buffer<Block>(count_);
    for (size_t tree = 0; tree < count_; ++tree) {
      seeds_[tree] = lane.ots.offered_tree(first_ot + tree * depth_);
    }
    bits_ = lane.flight.get<u8>(ots(), 1);
  }
  void offer(const ot::RandomOts& ots, size_t tree, u8* message, Block* leaves) const {
    std::array<Block, ggm::kMaxDepth> keys{};
    for (size_t level = 0; level < depth_; ++level) {
      const size_t ot = tree * depth_ + level;
      keys[level] = *ots.keys(first_ot_ + ot) ^ (ots.delta() & spread(bits_[ot]));
    }
    ggm::offer(seed(tree), keys.data(), ots.delta(), depth_, leaves, message);
  }

 private:
  size_t count_;
  unsigned depth_;
  size_t first_ot_ = 0;
  Buffer<Block> seeds_;
  Bytes bits_;  // the chooser's sides, or the flips that the owner got
};

}  // namespace obliq
