// The known-index point function of "Distributed Vector-OLE: Improved Constructions and
// Implementation" (its Protocol 3), with a block of values for each leaf.
//
// Takes:   for each tree, the client's choice of a block, and shares of that block's values.
// Gives:   pads for all blocks. They are equal for both parties except in that block, and one
//          correction makes their difference there its values.
// Uses:    a tree that the server has whole, and the client without one random leaf.
// Costs:   for each tree, offline `depth` OTs and depth - 1 blocks of 16 bytes. Online `depth` bits
//          and then a correction; 2 rounds. A party hashes once for every two values.
// Reveals: the block's number XOR the missing leaf's, which is uniform; and the server's share of
//          the values less the sum of all pads, which the missing leaf's pad masks.
#pragma once

#include <bit>

#include "correlations/punctured_trees.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {

class KnownPoints : public Correlation {
 public:
  static constexpr size_t kMaxBlocks = size_t{1} << ggm::kMaxDepth;
  // The most blocks that `add_pads` takes at once.
  static constexpr size_t kPage = 512;

  struct Shape {
    size_t trees;
    size_t blocks;  // a power of two, and at least 2
    size_t cells;   // the values of a block
    unsigned ring;
  };

  // A client could name a leaf that is no block, and would then know every pad of the correction.
  explicit KnownPoints(const Shape& shape)
      : shape_(shape), depth_(std::max<unsigned>(std::bit_width(shape.blocks - 1), 1)) {
    if (shape.blocks != leaves()) throw std::logic_error("every leaf of a tree must be a block");
  }

  size_t units() const override { return shape_.trees; }
  size_t units_per_job() const override {
    return std::min(ceil_div(kLeavesPerJob, leaves()), kOtsPerJob / depth_);
  }
  JobCost job_cost(size_t /*first*/, size_t count) const override {
    const PuncturedTrees trees(count, depth_);
    return {{trees.ots(), 0},
            trees.choice_bytes() + count * trees.tree_bytes(),
            2,
            count * (kEffortPerLeaf * leaves() + kEffortPerValue * shape_.blocks * shape_.cells)};
  }
  size_t online_bytes() const override {
    return packed_bytes(units(), depth_) + packed_bytes(units() * shape_.cells, shape_.ring);
  }
  size_t stock_bytes() const override {
    return units() * ((leaves() + 2) * sizeof(Block) + shape_.cells * sizeof(u64));
  }

  void allocate(Role role) override {
    client_ = role == Role::kClient;
    seeds_ = Buffer<Block>(units());
    leaves_ = Buffer<Block>(units() * leaves());
    if (client_) shifts_ = Prg().draw<u32>(units());
  }

  void generate(Lane& lane, size_t first, size_t count) override {
    PuncturedTrees trees(count, depth_);
    lane.ots.refill(lane.flight, {trees.ots(), 0});
    client_ ? accept(lane, trees, first, count) : offer(lane, trees, first, count);
    for (size_t tree = 0; tree < count; ++tree) seeds_[first + tree] = trees.seed(tree);
  }

  // The first round. The server's `blocks` are empty.
  void send_shifts(Flight& flight, std::span<const u32> blocks) {
    if (!client_) return flight.expect(units(), depth_);
    for (size_t i = 0; i < units(); ++i) shifts_[i] = (shifts_[i] ^ blocks[i]) & low_mask(depth_);
    flight.put(shifts_.data(), units(), depth_);
  }
  // Moves each missing leaf to its block.
  void shift(Flight& flight) {
    if (!client_) shifts_ = flight.get<u32>(units(), depth_);
    sums_ = Words(units() * shape_.cells, 0);
    for (size_t tree = 0; tree < units(); ++tree) {
      Block* own = &leaves_[tree * leaves()];
      for (size_t leaf = 0; leaf < leaves(); ++leaf) {
        if (leaf < (leaf ^ shifts_[tree])) std::swap(own[leaf], own[leaf ^ shifts_[tree]]);
      }
    }
  }

  // Adds the pads of the cells 2 * pair and 2 * pair + 1 of some blocks to `out`, side by side.
  // Each such pad must be added once, even if its block holds no row. Calls for different pairs
  // may run at the same time.
  void add_pads(size_t tree, size_t pair, size_t first, size_t count, u64* out) {
    constexpr size_t kLanes = 8;
    alignas(64) Block pads[kPage];
    ggm::pads(seeds_[tree], &leaves_[tree * leaves() + first], count, pair, pads);
    std::fill(pads + count, pads + round_up(count, kLanes / 2), Block{});
    std::array<u64, kLanes> lanes{};
    simd::vectorised([&lanes, count, out, in = reinterpret_cast<const u64*>(pads)] {
      std::array<u64, kLanes> sums{};
      for (size_t i = 0; i < 2 * count; i += kLanes) {
        for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += in[i + lane];
      }
      for (size_t i = 0; i < 2 * count; ++i) out[i] += in[i];
      lanes = sums;
    });
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const size_t cell = 2 * pair + lane % 2;
      if (cell < shape_.cells) sums_[tree * shape_.cells + cell] += lanes[lane];
    }
  }

  // The second round. The server has added its pads, and the client has subtracted its own. What
  // that leaves in a tree's block is the difference of the parties' sums.
  void send_corrections(Flight& flight, const Words& values) {
    for (size_t i = 0; i < sums_.size(); ++i) sums_[i] += negate_if(client_ ? 0 : 1, values[i]);
    client_ ? flight.expect(sums_.size(), shape_.ring)
            : flight.put(sums_.data(), sums_.size(), shape_.ring);
  }
  // For the client: what it must still add to each tree's block.
  Words finish(Flight& flight) && {
    const Words corrections = flight.get(sums_.size(), shape_.ring);
    for (size_t i = 0; i < sums_.size(); ++i) sums_[i] -= corrections[i];
    return std::move(sums_);
  }

 private:
  static constexpr size_t kLeavesPerJob = size_t{1} << 20;
  // In multiplications.
  static constexpr size_t kEffortPerLeaf = 64;
  static constexpr size_t kEffortPerValue = 6;

  size_t leaves() const { return size_t{1} << depth_; }

  void accept(Lane& lane, PuncturedTrees& trees, size_t first, size_t count) {
    trees.choose(lane, 0, &shifts_[first]);
    lane.flight.exchange();
    lane.flight.expect_bytes(count * trees.tree_bytes());
    lane.flight.exchange();
    for (size_t tree = 0; tree < count; ++tree) {
      const u8* message = lane.flight.next(trees.tree_bytes());
      trees.accept(lane.ots, tree, message, &leaves_[(first + tree) * leaves()]);
    }
  }

  void offer(Lane& lane, PuncturedTrees& trees, size_t first, size_t count) {
    lane.flight.expect_bytes(trees.choice_bytes());
    lane.flight.exchange();
    trees.read_choices(lane, 0);
    for (size_t tree = 0; tree < count; ++tree) {
      u8* message = lane.flight.append(trees.tree_bytes());
      trees.offer(lane.ots, tree, message, &leaves_[(first + tree) * leaves()]);
    }
    lane.flight.exchange();
  }

  Shape shape_;
  unsigned depth_;
  bool client_ = false;
  Buffer<Block> seeds_;
  Buffer<Block> leaves_;
  Buffer<u32> shifts_;  // the client's missing leaves, and later their distances to the blocks
  Words sums_;          // of each tree's pads, for each cell
};

}  // namespace obliq
