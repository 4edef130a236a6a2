#include "protocols/rescaling.h"

#include "correlations/shared_or.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

class Truncate : public Instruction {
 public:
  explicit Truncate(Operands& operands)
      : shift_(operands.number("shift", 0, 62)), index_(operands.index) {
    operands.require_counts(1, 1);
    size_ = operands.common_size();
    ring_ = operands.in[0].ring;
    require(shift_ < ring_, "the shift leaves nothing");
    operands.out[0].holders = operands.in[0].holders;
    sole_holder_ = count_of(operands.in[0].holders) == 1;
    require(sole_holder_ || ring_ >= operands.out[0].ring + shift_,
            "the operand's ring is too narrow");
  }
  void simulate(Frame& frame) const override {
    divide(frame, [index = index_](size_t i) { return simulated_share(index, i); });
  }
  Task run(Frame& frame) const override {
    divide(frame,
           [offset = spread(static_cast<u64>(frame.is_client()))](size_t) { return offset; });
    co_return;
  }

 private:
  template <class Offset>
  void divide(Frame& frame, Offset offset) const {
    const u64* in = frame.in[0]->data();
    u64* out = (*frame.out[0] = Words(size_)).data();
    const unsigned shift = shift_;
    const u64 below = low_mask(shift);
    if (sole_holder_) {
      simd::for_each(size_, [=, ring = ring_](size_t i) {
        out[i] = static_cast<u64>(sign_extend(in[i] + below / 2, ring) >> shift);
      });
    } else {
      simd::for_each(size_, [=](size_t i) { out[i] = (in[i] + (offset(i) & below)) >> shift; });
    }
  }

  unsigned shift_;
  size_t index_;
  size_t size_;
  unsigned ring_;
  bool sole_holder_;
};

class Rescale : public Instruction {
 public:
  explicit Rescale(Operands& operands)
      : shift_(operands.number("shift", 0, 62)), index_(operands.index) {
    operands.require_counts(1, 1);
    size_ = operands.common_size();
    bits_ = operands.number("bits", shift_ + 2, operands.in[0].ring);
    ring_ = operands.out[0].ring;
    require(ring_ > bits_ - shift_, "the result's ring is no wider, so truncate would do");
  }
  const char* protocol() const override { return "vole"; }
  size_t rounds() const override { return 1; }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(SharedOr(size_, ring_ - (bits_ - shift_)));
    return needed;
  }

  void simulate(Frame& frame) const override {
    *frame.out[0] = Words(size_);
    simd::for_each(size_, [bits = bits_, shift = shift_, index = index_, offset = offset(),
                           in = frame.in[0]->data(), out = frame.out[0]->data()](size_t i) {
      const u64 first = simulated_share(index, i) & low_mask(bits);
      const u64 second = (in[i] + offset - first) & low_mask(bits);
      const u64 wrap = (first | second) >> (bits - 1);
      out[i] = (first >> shift) + (second >> shift) - (wrap << (bits - shift)) - (offset >> shift);
    });
  }

  // With the offset the top bit of the sum is 0, so it wraps if either share's top bit is set.
  Task run(Frame& frame) const override {
    const u64 own_offset = frame.is_client() ? offset() : 0;
    Words shares(size_);
    simd::for_each(size_,
                   [=, mask = low_mask(bits_), in = frame.in[0]->data(),
                    out = shares.data()](size_t i) { out[i] = (in[i] + own_offset) & mask; });
    auto wrap = frame.stock.take<SharedOr>();
    wrap.send(*frame.flight, shares.data(), bits_ - 1);
    co_await Exchange{};
    *frame.out[0] = std::move(wrap).finish(*frame.flight);
    simd::for_each(size_, [=, bits = bits_, shift = shift_, in = shares.data(),
                           out = frame.out[0]->data()](size_t i) {
      out[i] = (in[i] >> shift) - (out[i] << (bits - shift)) - (own_offset >> shift);
    });
  }

 private:
  u64 offset() const { return (u64{1} << (bits_ - 2)) + low_mask(shift_); }

  unsigned shift_;
  size_t index_;
  size_t size_;
  unsigned bits_;
  unsigned ring_;
};

}  // namespace

Factories rescaling_instructions() {
  return {{"truncate", {make<Truncate>, {"shift"}}},
          {"rescale", {make<Rescale>, {"shift", "bits"}}}};
}

}  // namespace obliq
