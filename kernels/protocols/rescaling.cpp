#include "protocols/rescaling.h"

#include "correlations/shared_or.h"
#include "protocols/hidden_rounding.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

class Division : public Instruction {
 public:
  size_t direct_bytes() const override {
    return hidden_ ? HiddenRounding::direct_bytes(size_, shift_) : 0;
  }

 protected:
  explicit Division(Operands& operands)
      : shift_(operands.number("shift", 0, 62)),
        index_(operands.index),
        hidden_(operands.flag("hidden") && shift_ > 0) {
    operands.require_counts(1, 1);
    size_ = operands.common_size();
    ring_ = operands.out[0].ring;
  }

  // This party's share of x + offset, modulo 2^bits.
  Words raised(const Frame& frame, u64 offset, unsigned bits) const {
    Words shares(size_);
    simd::for_each(size_, [=, client = frame.is_client(), index = index_, shift = shift_,
                           in = frame.in[0]->data(), out = shares.data()](size_t i) {
      out[i] = (in[i] + (client ? offset : 0) + dither(client, index, i, shift)) & low_mask(bits);
    });
    return shares;
  }

  void shift_down(Words& shares) const {
    simd::for_each(size_, [shift = shift_, x = shares.data()](size_t i) { x[i] >>= shift; });
  }

  unsigned shift_;
  size_t index_;
  bool hidden_;
  size_t size_;
  unsigned ring_;
};

class Truncate : public Division {
 public:
  explicit Truncate(Operands& operands) : Division(operands) {
    bits_ = operands.in[0].ring;
    require(shift_ < bits_, "the shift leaves nothing");
    operands.out[0].holders = operands.in[0].holders;
    sole_holder_ = count_of(operands.in[0].holders) == 1;
    hidden_ &= !sole_holder_;
    require(sole_holder_ || bits_ >= ring_ + shift_, "the operand's ring is too narrow");
  }
  const char* protocol() const override { return hidden_ ? "vole" : "local"; }
  size_t rounds() const override { return hidden_ ? 1 : 0; }
  bool rounds_by_shares() const override { return shift_ > 0 && !hidden_ && !sole_holder_; }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    if (hidden_) HiddenRounding::declare(needed, size_, shift_, ring_);
    return needed;
  }

  void simulate(Frame& frame) const override {
    const u64* in = frame.in[0]->data();
    u64* out = (*frame.out[0] = Words(size_)).data();
    const unsigned shift = shift_;
    const u64 below = low_mask(shift);
    if (sole_holder_) {
      simd::for_each(size_, [=, bits = bits_](size_t i) {
        out[i] = static_cast<u64>(sign_extend(in[i] + below / 2, bits) >> shift);
      });
    } else {
      simd::for_each(size_, [=, index = index_](size_t i) {
        out[i] = (in[i] + (simulated_share(index, i) & below)) >> shift;
      });
    }
  }

  Task run(Frame& frame) const override {
    if (sole_holder_) {
      simulate(frame);
      co_return;
    }
    Words shares = raised(frame, low_mask(shift_), 64);
    if (hidden_) {
      HiddenRounding rounding(frame, shares, shift_);
      co_await Exchange{};
      shares = std::move(rounding).finish().quotients;
    } else {
      shift_down(shares);
    }
    *frame.out[0] = std::move(shares);
  }

 private:
  unsigned bits_;
  bool sole_holder_;
};

class Rescale : public Division {
 public:
  explicit Rescale(Operands& operands) : Division(operands) {
    bits_ = operands.number("bits", shift_ + 2, operands.in[0].ring);
    require(ring_ > bits_ - shift_, "the result's ring is no wider, so truncate would do");
  }
  const char* protocol() const override { return "vole"; }
  size_t rounds() const override { return 1; }
  bool rounds_by_shares() const override { return shift_ > 0 && !hidden_; }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(SharedOr(size_, ring_ - (bits_ - shift_)));
    if (hidden_) HiddenRounding::declare(needed, size_, shift_, ring_);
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
    Words shares = raised(frame, offset(), bits_);
    auto wrap = frame.stock.take<SharedOr>();
    wrap.send(*frame.flight, shares.data(), bits_ - 1);
    std::optional<HiddenRounding> rounding;
    if (hidden_) rounding.emplace(frame, shares, shift_);
    co_await Exchange{};
    *frame.out[0] = std::move(wrap).finish(*frame.flight);
    if (rounding) {
      shares = std::move(*rounding).finish().quotients;
    } else {
      shift_down(shares);
    }
    simd::for_each(size_, [own_offset = frame.is_client() ? offset() >> shift_ : 0,
                           kept = bits_ - shift_, in = shares.data(), out = frame.out[0]->data()](
                              size_t i) { out[i] = in[i] - (out[i] << kept) - own_offset; });
  }

 private:
  u64 offset() const { return (u64{1} << (bits_ - 2)) + low_mask(shift_); }

  unsigned bits_;
};

}  // namespace

Factories rescaling_instructions() {
  return {{"truncate", {make<Truncate>, {"shift", "hidden"}}},
          {"rescale", {make<Rescale>, {"shift", "bits", "hidden"}}}};
}

}  // namespace obliq
