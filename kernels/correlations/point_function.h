// A distributed point function (DPF) that the two parties make together, as in "Efficient Actively
// Secure DPF and RAM-based 2PC with One-Bit Leakage" without its MACs.
//
// Takes:   additive shares of an index of k bits.
// Gives:   trees whose leaves are equal except at that index, to read or to add a row there.
// Uses:    such trees at a random shared position, whose bits are the choices of the OTs. A leaf
//          of a tree for reading stands for 128 rows, with a bit for each.
// Costs:   offline 2k OTs and about k(512 + k) bits, in at most k + 3 rounds. Online 2k bits,
//          1 round. In each phase a party hashes a few blocks for each leaf.
// Reveals: each level's correction, which the peer's hash of its node on the path hides; and index
//          minus position, which is uniform.
#pragma once

#include <bit>

#include "correlations/correlation.h"
#include "primitives/point_tree.h"

namespace obliq {

// One party's trees, once their indices are set. An array has `length` rows of `width` values,
// and an index beyond it touches nothing.
class Points {
 public:
  struct Shape {
    size_t count;
    size_t length;
    size_t width;
    bool writes;

    unsigned bits() const { return std::max<unsigned>(std::bit_width(length - 1), 1); }
    // The low bits of an index, which count within a leaf, and the others.
    unsigned leaf_bits() const { return writes ? 0 : std::min(bits(), 7U); }
    unsigned tree_bits() const { return bits() - leaf_bits(); }
  };

  // XOR shares. The sign must never be opened.
  struct Found {
    u64 index;
    u64 flipped;
  };

  // Sets `row` to additive shares of the row of a public array, negated where `flipped` is set.
  Found read(size_t instance, const u64* array, u64* row) const;

  // Adds each leaf's payload to its row. The two parties' sum to 0, except at the index: there to
  // payloads() plus the public `correction`, which is negated where flipped() is set.
  void write(size_t instance, const u64* correction, u64* array) const;

 private:
  friend class PointFunction;

  size_t key_blocks() const { return shape_.tree_bits() + 3; }
  PointTree tree(size_t instance) const;
  Words marks(size_t instance) const;

  Shape shape_{};
  Role role_ = Role::kClient;
  Buffer<Block> keys_;  // for each: the root, the seed, each level's correction, the leaves'
  Words positions_;     // shares of it, and later the distance from there to the index
  Words payloads_;
  Words flipped_;
};

class PointFunction : public Correlation {
 public:
  static constexpr size_t kMaxLength = size_t{1} << 27;

  explicit PointFunction(const Points::Shape& shape) { points_.shape_ = shape; }

  size_t units() const override { return shape().count; }
  size_t units_per_job() const override;
  JobCost job_cost(size_t first, size_t count) const override;
  size_t online_bytes() const override { return 2 * packed_bytes(units(), shape().bits()); }
  size_t stock_bytes() const override;
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // For `writes`: additive shares of a row for each, and XOR shares of a sign.
  const Words& payloads() const { return points_.payloads_; }
  const Words& flipped() const { return points_.flipped_; }

  void send(Flight& flight, const u64* indices);
  Points finish(Flight& flight) &&;

 private:
  const Points::Shape& shape() const { return points_.shape_; }
  Block* key(size_t instance) { return &points_.keys_[instance * points_.key_blocks()]; }
  Buffer<Block> share_turns(Lane& lane, size_t first, size_t count);
  void sum_payloads(size_t instance, const PointTree& tree);
  void correct_leaves(Flight& flight, size_t first, std::span<const PointTree> trees,
                      std::span<const PointTree> within);

  Points points_;
};

}  // namespace obliq
