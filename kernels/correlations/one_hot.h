// The correlation of "ROTL: Faster Lookup Table Evaluation", for ROTL and for FLUTE+.
//
// Takes:   shares of an index of k bits: additive for ROTL, XOR for FLUTE+.
// Gives:   XOR shares of the vector of n = 2^k bits that is 1 at that index.
// Uses:    such a vector at a random shared position, from the cheapest of three generators.
//          Doubling: each new position bit multiplies the vector so far, with one OT in each
//          direction. Shifting (carry.h), for short vectors. The paper's rotation (rotation.h).
// Costs:   offline, by doubling, 2(k - 1) OTs and about 2(n - 1 - k) bits; for an additive index
//          one OT and k(k - 1) / 2 bits more. Online 2k bits, 1 round.
// Reveals: index minus position, which is uniform.
#pragma once

#include "correlations/correlation.h"

namespace obliq {

// One party's shares of one-hot vectors. Reading a public table through them is local.
class Selector {
 public:
  Selector(Words planes, size_t count, unsigned bits)
      : planes_(std::move(planes)), count_(count), bits_(bits) {}

  // XOR shares of the selected entries.
  Bytes look_up(std::span<const u8> table) const;
  // Additive shares of the selected entries, all negated where `flipped` is set.
  Words look_up_signed(Role role, std::span<const i64> table) const;
  // XOR shares of that sign. It must never be opened.
  Bytes flipped(Role role) const;
  // This share of one entry of one vector.
  u64 entry(size_t instance, size_t index) const {
    return (planes_[index / 64 * count_ + instance] >> (index % 64)) & 1;
  }

 private:
  size_t words() const { return ceil_div(size_t{1} << bits_, 64); }

  Words planes_;  // [word][instance]
  size_t count_;
  unsigned bits_;
};

class OneHot : public Correlation {
 public:
  enum class Index : u8 { kAdditive, kXor };
  static constexpr unsigned kMaxBits = 12;

  // With `few_bytes` the generator that sends least, and else the fastest.
  OneHot(size_t count, unsigned bits, Index index, bool few_bytes = false);

  size_t units() const override { return count_; }
  size_t units_per_job() const override;
  JobCost job_cost(size_t first, size_t count) const override;
  size_t online_bytes() const override { return 2 * packed_bytes(count_, bits_); }
  size_t stock_bytes() const override { return count_ * (words() * sizeof(u64) + sizeof(u16)); }
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // The index is `bits` bits of each share, from bit `shift` up. Calls may cover it in parts.
  void set_index(size_t first, const u64* shares, size_t count, unsigned shift);
  void send(Flight& flight) const { flight.swap(positions_.data(), count_, bits_); }
  Selector finish(Flight& flight) &&;

 private:
  enum class Generator : u8 { kDoubling, kShifting, kRotation };
  struct Job;

  JobCost cost_of(Generator generator, size_t count) const;
  void generate_by_doubling(Lane& lane, size_t first, size_t count);
  void generate_by_shifting(Lane& lane, size_t first, size_t count);
  size_t words() const { return ceil_div(size_t{1} << bits_, 64); }
  // The width in which position bit `level` needs the product of its two shares.
  unsigned carry_bits(unsigned level) const {
    return index_ == Index::kAdditive ? bits_ - level - 1 : 0;
  }
  void offer_carry(const Job& job, unsigned level, const u8* own, const u64* zero, const u64* one);
  void accept_carry(const Job& job, unsigned level, const u8* own, const u64* pad);
  void double_vector(const Job& job, unsigned level);

  size_t count_;
  unsigned bits_;
  Index index_;
  Generator generator_ = Generator::kDoubling;
  Words planes_;
  Buffer<u16> positions_;
};

}  // namespace obliq
