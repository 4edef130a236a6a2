// The correlation of "ROTL: Faster Lookup Table Evaluation", for ROTL and for FLUTE+.
//
// Takes:   shares of an index of k bits: additive for ROTL, XOR for FLUTE+.
// Gives:   XOR shares of the vector of n = 2^k bits that is 1 at that index.
// Uses:    such a vector at a random shared position. It is built by doubling: each new position
//          bit multiplies the vector so far, with one OT in each direction.
// Costs:   offline 2(k - 1) OTs and about 2(n - 1 - k) bits; for an additive index one OT and
//          k(k - 1) / 2 bits more. Online 2k bits, 1 round.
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

  OneHot(size_t count, unsigned bits, Index index) : count_(count), bits_(bits), index_(index) {}

  size_t units() const override { return count_; }
  size_t units_per_job() const override { return 2 * kOtsPerJob / std::max<size_t>(8, words()); }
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
  struct Job;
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
  Words planes_;
  Buffer<u16> positions_;
};

}  // namespace obliq
