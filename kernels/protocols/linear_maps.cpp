#include "protocols/linear_maps.h"

#include <bit>

#include "primitives/random.h"
#include "protocols/state.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

// The result is valid in no wider a ring than its inputs, and is held by whoever holds one.
class LinearMap : public Instruction {
 protected:
  LinearMap(Operands& operands, size_t inputs, unsigned gained_bits = 0) {
    require(inputs > 0, "no operand");
    operands.require_counts(inputs, 1);
    Register& result = operands.out[0];
    result.holders = {};
    for (const Register& input : operands.in) {
      require(input.ring + gained_bits >= result.ring, "an operand's ring is too narrow");
      for (const Role role : kRoles) result.holders[role] |= input.holders[role];
    }
    size_ = result.size;
  }
  u64* allocate(Frame& frame) const { return (*frame.out[0] = Words(size_)).data(); }

  size_t size_;
};

class View : public LinearMap {
 public:
  explicit View(Operands& operands)
      : LinearMap(operands, 1),
        shape_(operands.list("shape")),
        strides_(operands.list("strides")),
        offset_(static_cast<i64>(operands.number("offset", 0))) {
    constexpr auto kLimit = static_cast<i64>(Register::kMaxSize);
    require(!shape_.empty() && shape_.size() <= 32 && strides_.size() == shape_.size(), "bad rank");
    size_t size = 1;
    i64 lowest = offset_;
    i64 highest = offset_;
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      require(shape_[axis] > 0 && strides_[axis] >= -kLimit && strides_[axis] <= kLimit,
              "bad axis");
      size = bounded_product({size, static_cast<size_t>(shape_[axis])});
      (strides_[axis] < 0 ? lowest : highest) += (shape_[axis] - 1) * strides_[axis];
    }
    require(size == size_, "wrong size");
    require(lowest >= 0 && highest < static_cast<i64>(operands.in[0].size),
            "a view leaves its tensor");
  }
  void simulate(Frame& frame) const override {
    copy(0, frame.in[0]->data() + offset_, allocate(frame));
  }

 private:
  u64* copy(size_t axis, const u64* in, u64* out) const {  // NOLINT(misc-no-recursion)
    const i64 length = shape_[axis];
    const i64 stride = strides_[axis];
    if (axis + 1 < shape_.size()) {
      for (i64 i = 0; i < length; ++i) out = copy(axis + 1, in + i * stride, out);
      return out;
    }
    if (stride == 1) return std::copy_n(in, length, out);
    for (i64 i = 0; i < length; ++i) out[i] = in[i * stride];
    return out + length;
  }

  std::vector<i64> shape_;
  std::vector<i64> strides_;
  i64 offset_;
};

class AlongAxis : public LinearMap {
 protected:
  explicit AlongAxis(Operands& operands)
      : LinearMap(operands, 1),
        outer_(operands.number("outer", 1)),
        length_(operands.number("length", 1)),
        inner_(operands.number("inner", 1)) {
    require(operands.in[0].size == bounded_product({outer_, length_, inner_}), "wrong size");
  }

  size_t outer_;
  size_t length_;
  size_t inner_;
};

class Take : public AlongAxis {
 public:
  explicit Take(Operands& operands) : AlongAxis(operands), indices_(operands.list("indices")) {
    require(size_ == bounded_product({outer_, indices_.size(), inner_}), "wrong size");
    for (const i64 index : indices_) require(static_cast<u64>(index) < length_, "bad index");
  }
  void simulate(Frame& frame) const override {
    u64* out = allocate(frame);
    for (size_t i = 0; i < outer_; ++i) {
      for (const i64 index : indices_) {
        out = std::copy_n(frame.in[0]->data() + (i * length_ + index) * inner_, inner_, out);
      }
    }
  }

 private:
  std::vector<i64> indices_;
};

class Sum : public AlongAxis {
 public:
  explicit Sum(Operands& operands) : AlongAxis(operands) {
    require(size_ == outer_ * inner_, "wrong size");
  }
  void simulate(Frame& frame) const override {
    simd::vectorised([outer = outer_, length = length_, inner = inner_, in = frame.in[0]->data(),
                      out = allocate(frame)] {
      for (size_t i = 0; i < outer; ++i) {
        const u64* block = in + i * length * inner;
        if (inner == 1) {
          u64 total = 0;
          for (size_t j = 0; j < length; ++j) total += block[j];
          out[i] = total;
          continue;
        }
        std::copy_n(block, inner, out + i * inner);
        for (size_t j = 1; j < length; ++j) {
          for (size_t k = 0; k < inner; ++k) out[i * inner + k] += block[j * inner + k];
        }
      }
    });
  }
};

class Concat : public LinearMap {
 public:
  explicit Concat(Operands& operands)
      : LinearMap(operands, operands.in.size()), outer_(operands.number("outer", 1)) {
    size_t total = 0;
    for (const Register& input : operands.in) {
      require(input.size % outer_ == 0, "wrong size");
      total += input.size;
    }
    require(total == size_, "wrong size");
  }
  void simulate(Frame& frame) const override {
    u64* out = allocate(frame);
    for (size_t i = 0; i < outer_; ++i) {
      for (const Words* part : frame.in) {
        const size_t width = part->size() / outer_;
        out = std::copy_n(part->data() + i * width, width, out);
      }
    }
  }

 private:
  size_t outer_;
};

template <class Operation>
class Elementwise : public LinearMap {
 public:
  explicit Elementwise(Operands& operands) : LinearMap(operands, 2) { operands.common_size(); }
  void simulate(Frame& frame) const override {
    simd::for_each(size_, [a = frame.in[0]->data(), b = frame.in[1]->data(),
                           out = allocate(frame)](size_t i) { out[i] = Operation{}(a[i], b[i]); });
  }
};

class Scale : public LinearMap {
 public:
  explicit Scale(Operands& operands)
      : LinearMap(operands, 1, common_zeros(operands.list("values"))),
        values_(operands.list("values")) {
    require(values_.size() == operands.common_size() || values_.size() == 1,
            "wrong number of values");
  }
  void simulate(Frame& frame) const override {
    const u64* in = frame.in[0]->data();
    u64* out = allocate(frame);
    if (values_.size() == 1) {
      simd::for_each(
          size_, [=, factor = static_cast<u64>(values_[0])](size_t i) { out[i] = in[i] * factor; });
    } else {
      simd::for_each(size_, [=, factor = values_.data()](size_t i) {
        out[i] = in[i] * static_cast<u64>(factor[i]);
      });
    }
  }

 private:
  // A factor of 2^k moves the arbitrary high bits up by k.
  static unsigned common_zeros(const std::vector<i64>& values) {
    u64 bits = 0;
    for (const i64 value : values) bits |= static_cast<u64>(value);
    return std::countr_zero(bits);
  }

  std::vector<i64> values_;
};

class Digest : public Instruction {
 public:
  explicit Digest(Operands& operands) : label_(operands.index) {
    operands.require_counts(1, 1);
    rows_ = operands.out[0].size;
    inner_ = operands.number_or("inner", operands.in[0].size, 1, operands.in[0].size);
    require(operands.in[0].size % (rows_ * inner_) == 0, "wrong size");
    bits_ = operands.number("bits", 1, operands.in[0].ring);
  }
  double other_failure() const override { return static_cast<double>(rows_) * 0x1p-64; }
  void simulate(Frame& frame) const override {
    const Words& x = *frame.in[0];
    Words seen(rows_, 0);
    for (size_t run = 0; run < x.size() / inner_; ++run) {
      u64 any = 0;
      for (size_t i = run * inner_; i < (run + 1) * inner_; ++i) any |= x[i];
      seen[run % rows_] |= static_cast<u64>((any & low_mask(bits_)) != 0);
    }
    *frame.out[0] = std::move(seen);
  }
  Task run(Frame& frame) const override {
    const size_t size = frame.in[0]->size() / rows_;
    const auto server = static_cast<u64>(frame.party.role);
    Words values(size);
    Words digests(rows_);
    // The label keeps two digests of equal shares from cancelling in a sum, also one over runs.
    const u64 run = frame.party.state != nullptr ? frame.party.state->runs : 0;
    Words message(1 + ceil_div(size * bits_, 64), 0);
    message[0] = label_ | run << 32;
    for (size_t row = 0; row < rows_; ++row) {
      for (size_t start = 0; start < size; start += inner_) {
        simd::for_each(inner_,
                       [server, in = &(*frame.in[0])[start * rows_ + row * inner_],
                        out = &values[start]](size_t i) { out[i] = negate_if(server, in[i]); });
      }
      simd::pack(values.data(), size, bits_, reinterpret_cast<u8*>(&message[1]));
      const Block digest = digest_of(std::as_bytes(std::span(message.data(), message.size())));
      digests[row] = negate_if(server, digest[0]);
    }
    *frame.out[0] = std::move(digests);
    co_return;
  }

 private:
  u64 label_;
  // The operand is [outer, rows, inner], and each row has a digest of its own.
  size_t rows_;
  size_t inner_;
  unsigned bits_;
};

}  // namespace

Factories linear_map_instructions() {
  return {{"view", {make<View>, {"shape", "strides", "offset"}}},
          {"take", {make<Take>, {"outer", "length", "inner", "indices"}}},
          {"concat", {make<Concat>, {"outer"}}},
          {"add", {make<Elementwise<std::plus<u64>>>, {}}},
          {"sub", {make<Elementwise<std::minus<u64>>>, {}}},
          {"scale", {make<Scale>, {"values"}}},
          {"sum", {make<Sum>, {"outer", "length", "inner"}}},
          {"digest", {make<Digest>, {"bits", "inner"}}}};
}

}  // namespace obliq
