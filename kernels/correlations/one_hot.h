// The correlation of "ROTL: Faster Lookup Table Evaluation", for ROTL and for FLUTE+.
//
// Takes:   shares of an index of k bits: additive for ROTL, XOR for FLUTE+.
// Gives:   XOR shares of the vector of n = 2^k bits that is 1 at that index.
// Uses:    such a vector at a random shared position, from the cheaper of two generators: the
//          paper's rotation (rotation.h), or doubling. That starts from the position's top bits,
//          and multiplies the vector so far by each lower bit, with one OT in each direction. For
//          an additive index the top bits come from shifting (carry.h), and else one bit is free.
// Costs:   offline, 2 OTs and about 2m bits to double a vector of m bits. An additive index takes
//          log2(m) bits more. Online 2k bits, 1 round.
// Reveals: index minus position, which is uniform.
#pragma once

#include "correlations/correlation.h"

namespace obliq {

// One party's shares of one-hot vectors. Reading a public table through them is local.
class Selector {
 public:
  Selector(Words planes, size_t count, unsigned bits, Bytes carries)
      : planes_(std::move(planes)), count_(count), bits_(bits), carries_(std::move(carries)) {}

  // XOR shares of the selected entries.
  Bytes look_up(std::span<const u8> table) const;
  // Additive shares of the selected entries, all negated where `flipped` is set.
  Words look_up_signed(Role role, std::span<const i64> table) const;
  // XOR shares of that sign. It must never be opened.
  Bytes flipped(Role role) const;
  // XOR shares of the carry out of the sum of the index's shares, if the OneHot was asked for it.
  const Bytes& carries() const { return carries_; }
  // This share of one entry of one vector.
  u64 entry(size_t instance, size_t index) const {
    return (planes_[index / 64 * count_ + instance] >> (index % 64)) & 1;
  }

 private:
  size_t words() const { return ceil_div(size_t{1} << bits_, 64); }

  Words planes_;  // [word][instance]
  size_t count_;
  unsigned bits_;
  Bytes carries_;
};

class OneHot : public Correlation {
 public:
  enum class Index : u8 { kAdditive, kAdditiveWithCarry, kXor };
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

  // Cuts generated vectors into `parts` equal correlations. Made as one, they take fewer rounds.
  std::vector<OneHot> split(size_t parts) &&;

  // The index is `bits` bits of each share, from bit `shift` up. Calls may cover it in parts.
  void set_index(size_t first, const u64* shares, size_t count, unsigned shift);
  void send(Flight& flight) const { flight.swap(positions_.data(), count_, bits_); }
  Selector finish(Flight& flight) &&;

 private:
  struct Job;

  size_t words() const { return ceil_div(size_t{1} << bits_, 64); }
  bool additive() const { return index_ != Index::kXor; }
  // The width in which the bit that doubles 2^level entries needs the product of its two shares.
  // For the index's carry, the position is shared in one bit more.
  unsigned product_bits(unsigned level) const {
    return additive() ? level + (index_ == Index::kAdditiveWithCarry ? 1 : 0) : 0;
  }
  JobCost doubling_cost(size_t count, unsigned seed_bits) const;
  void seed(const Job& job);
  void double_vector(const Job& job, unsigned level);
  void offer_bit_product(const Job& job, unsigned level, const std::array<ot::Pads, 2>& pads);
  void take_bit_product(const Job& job, unsigned level, const ot::Pads& pads);
  void interleave(const Job& job, unsigned level, const Words& products);
  Bytes carries(const u16* distances) const;

  size_t count_;
  unsigned bits_;
  Index index_;
  unsigned seed_bits_ = 1;  // of the vector that doubling starts from
  bool rotates_ = false;
  Role role_ = Role::kClient;
  Words planes_;
  Buffer<u16> positions_;
};

}  // namespace obliq
