// Gilboa's product, with its OTs made ahead: a VOLE of one factor with a row of values.
//
// Takes:   from each party a factor of `bits` bits, and its share of a row of `width` values.
// Gives:   additive shares of (sum of the factors) * row, modulo 2^ring.
// Uses:    for each chooser and factor bit, shares of a random bit times one random row.
// Costs:   for each chooser: offline `bits` OTs, and (ring - j) bits a value for each bit j > 0.
//          Online `bits` bits, and `ring` bits a value; 1 round.
// Reveals: the factor XOR random bits, and the row less a random row.
#pragma once

#include "correlations/correlation.h"

namespace obliq {

class OtProduct : public Correlation {
 public:
  struct Shape {
    size_t count;
    size_t width;
    unsigned bits;  // at most `ring`
    unsigned ring;
    bool is_signed = false;
    // Those whose factor meets the peer's row. For the others one of the two must be 0.
    Parties choosers = kBoth;
  };

  explicit OtProduct(const Shape& shape) : shape_(shape) {}

  size_t units() const override { return shape_.count; }
  size_t units_per_job() const override {
    return ceil_div(2 * kOtsPerJob, shape_.bits * shape_.width);
  }
  JobCost job_cost(size_t first, size_t count) const override;
  size_t online_bytes() const override;
  size_t stock_bytes() const override;
  void allocate(Role role) override;
  void generate(Lane& lane, size_t first, size_t count) override;

  // Both arrays must stay alive until `finish`.
  void send(Flight& flight, const u64* factors, const u64* rows);
  Words finish(Flight& flight) &&;

 protected:
  size_t width() const { return shape_.width; }
  size_t cells() const { return shape_.count * shape_.width; }

 private:
  bool chooses() const { return shape_.choosers[role_]; }
  bool offers() const { return shape_.choosers[peer_of(role_)]; }
  // The pads are most of a query's stock, so narrow ones are kept in 32 bits.
  size_t pad_bytes() const { return shape_.ring <= 32 ? sizeof(u32) : sizeof(u64); }
  template <class Use>
  void with_pads(Bytes& pads, unsigned bit, size_t first, Use use);
  void keep_pads(Bytes& kept, size_t first, size_t count, unsigned bit, const ot::Pads& pads);
  ot::TwoWayPads draw_pads(ot::RandomOts& ots, size_t count, unsigned bit) const;
  void offer_bit(Flight& flight, size_t first, size_t count, unsigned bit,
                 const std::array<ot::Pads, 2>& pads);
  void choose_bit(Lane& lane, size_t first, size_t count, unsigned bit);

  Shape shape_;
  Role role_ = Role::kClient;
  Words factor_masks_;
  Bytes chosen_;  // [bit][cell]: the peer's pad + mask bit * the peer's row mask
  Words row_masks_;
  Bytes offered_;  // [bit][cell]
  const u64* factors_ = nullptr;
  const u64* rows_ = nullptr;
};

// Each shared bit times `width` shared values. For the shares b0, b1 and x0, x1:
//   (b0 ^ b1) * x0 = b0 * x0 + b1 * (1 - 2 * b0) * x0
// and the same holds for x1 with the parties swapped. The last term is the OtProduct.
class Mux : public OtProduct {
 public:
  Mux(size_t count, unsigned ring, Parties choosers = kBoth, size_t width = 1)
      : OtProduct({count, width, 1, ring, false, choosers}) {}

  // `bits` must stay alive until `finish`.
  void send(Flight& flight, const u64* bits, const u64* values);
  Words finish(Flight& flight) &&;

 private:
  const u64* bits_ = nullptr;
  Words flipped_;
};

}  // namespace obliq
