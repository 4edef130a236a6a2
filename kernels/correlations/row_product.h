// A factor times a long row of values, a digit at a time: the small-field VOLE of "SoftSpokenOT",
// over the integers.
//
// The peer draws a row r_x for each of a tree's 2^k leaves, and the chooser learns all but that of
// its digit d. Then sum (d - x) r_x and sum x r_x are shares of d * sum r_x. So k bits of the
// factor cost one correction of the row, where Gilboa's product sends k.
//
// Takes:   from each party a signed factor of `bits` bits, and its share of a row of `width`.
// Gives:   additive shares of (sum of the factors) * row, modulo 2^ring.
// Uses:    for each chooser, shares of a random factor times a random row. A factor narrower than
//          the ring may wrap when it is masked, so it also takes a random bit times that row.
// Costs:   for each chooser: offline an OT for each bit, a block for each bit but a digit's first,
//          and (ring - j) bits a value for each digit that starts at a bit j > 0. Online `bits`
//          bits, one for the wrap, and `ring` bits a value; 1 round.
// Reveals: the factor less a random one, its wrap XOR a random bit, and the row less a random row.
#pragma once

#include "correlations/ot_product.h"

namespace obliq {

class RowProduct : public Correlation {
 public:
  static constexpr unsigned kMaxDigitBits = 7;

  // A factor narrower than the ring has at most one chooser.
  RowProduct(const OtProduct::Shape& shape, unsigned digit_bits);

  size_t units() const override { return shape_.count; }
  size_t units_per_job() const override;
  JobCost job_cost(size_t first, size_t count) const override;
  size_t online_bytes() const override;
  size_t stock_bytes() const override;
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // Both arrays must stay alive until `finish`.
  void send(Flight& flight, const u64* factors, const u64* rows);
  Words finish(Flight& flight) &&;

 private:
  struct Digit {
    unsigned position;
    unsigned bits;
  };

  size_t cells() const { return shape_.count * shape_.width; }
  bool chooses() const { return shape_.choosers[role_]; }
  bool offers() const { return shape_.choosers[peer_of(role_)]; }
  bool wraps() const { return shape_.bits < shape_.ring; }
  // The wrap's bit lies above the factor's.
  unsigned opened_bits() const { return shape_.bits + (wraps() ? 1 : 0); }
  size_t message_bytes(Digit digit, size_t count) const;
  u64* shares_of(Digit digit, size_t first);
  template <class Word>
  void offer(Lane& lane, size_t first, size_t count, Digit digit);
  template <class Word>
  void choose(Lane& lane, size_t first, size_t count, Digit digit);

  OtProduct::Shape shape_;
  std::vector<Digit> digits_;
  Role role_ = Role::kClient;
  Words factor_masks_;
  Words row_masks_;
  Words products_;       // of the masks, summed over both choosers
  Words wrap_products_;  // times 2^bits
  Words opened_;
  const u64* factors_ = nullptr;
  const u64* rows_ = nullptr;
};

}  // namespace obliq
