#include "protocols/products.h"

#include "correlations/link_cost.h"
#include "correlations/row_product.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

class Product : public Instruction {
 public:
  const char* protocol() const override { return "vole"; }
  size_t rounds() const override { return 1; }

 protected:
  // All inputs from `first_wide` on must be valid in the result's ring.
  Product(const Operands& operands, size_t inputs, size_t first_wide) {
    operands.require_counts(inputs, 1);
    size_ = operands.out[0].size;
    ring_ = operands.out[0].ring;
    for (size_t i = first_wide; i < inputs; ++i) {
      require(operands.in[i].ring >= ring_, "an operand's ring is too narrow");
    }
    crossing_ = cross_terms(operands.in.front().holders, operands.in.back().holders);
  }

  size_t size_;
  unsigned ring_;
  Parties crossing_;
};

class Select : public Product {
 public:
  explicit Select(Operands& operands) : Product(operands, 2, 1), count_(operands.in[0].size) {
    require(operands.in[1].size == size_ && size_ % count_ == 0, "wrong size");
  }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(Mux(count_, ring_, crossing_, size_ / count_));
    return needed;
  }
  void simulate(Frame& frame) const override {
    *frame.out[0] = Words(size_);
    const size_t width = size_ / count_;
    for (size_t row = 0; row < count_; ++row) {
      const u64 mask = spread((*frame.in[0])[row]);
      for (size_t i = row * width; i < (row + 1) * width; ++i) {
        (*frame.out[0])[i] = (*frame.in[1])[i] & mask;
      }
    }
  }
  Task run(Frame& frame) const override {
    auto mux = frame.stock.take<Mux>();
    mux.send(*frame.flight, frame.in[0]->data(), frame.in[1]->data());
    co_await Exchange{};
    *frame.out[0] = std::move(mux).finish(*frame.flight);
  }

 private:
  size_t count_;
};

// The width of the cheapest digits for a RowProduct, or 1 if an OtProduct is cheaper.
unsigned cheapest_digits(const OtProduct::Shape& shape, const LinkCost& link) {
  const auto cost_of = [&](const Correlation& product) {
    return link.of(product.job_cost(0, shape.count));
  };
  unsigned best = 1;
  double least = cost_of(OtProduct(shape));
  for (unsigned bits = 2; bits <= RowProduct::kMaxDigitBits; ++bits) {
    if (const double cost = cost_of(RowProduct(shape, bits)); cost < least) {
      least = cost;
      best = bits;
    }
  }
  return best;
}

class Multiply : public Product {
 public:
  explicit Multiply(Operands& operands) : Product(operands, 2, 1), count_(operands.in[0].size) {
    bits_ = operands.number("bits", 1, std::min(ring_, operands.in[0].ring));
    require(bits_ == ring_ || count_of(operands.in[0].holders) == 1,
            "a shared factor fills the ring");
    require(operands.in[1].size == size_ && size_ % count_ == 0, "wrong size");
    digit_bits_ = cheapest_digits(shape(), link_cost(operands.few_bytes));
  }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    if (digit_bits_ > 1) {
      needed.add(RowProduct(shape(), digit_bits_));
    } else {
      needed.add(OtProduct(shape()));
    }
    return needed;
  }
  void simulate(Frame& frame) const override {
    const size_t width = size_ / count_;
    Words result(size_);
    for (size_t row = 0; row < count_; ++row) {
      const auto factor = static_cast<u64>(sign_extend((*frame.in[0])[row], bits_));
      for (size_t i = row * width; i < (row + 1) * width; ++i)
        result[i] = factor * (*frame.in[1])[i];
    }
    *frame.out[0] = std::move(result);
  }
  Task run(Frame& frame) const override {
    return digit_bits_ > 1 ? run_with<RowProduct>(frame) : run_with<OtProduct>(frame);
  }

 private:
  OtProduct::Shape shape() const { return {count_, size_ / count_, bits_, ring_, true, crossing_}; }

  template <class Kind>
  static Task run_with(Frame& frame) {
    auto product = frame.stock.take<Kind>();
    product.send(*frame.flight, frame.in[0]->data(), frame.in[1]->data());
    co_await Exchange{};
    *frame.out[0] = std::move(product).finish(*frame.flight);
  }

  size_t count_;
  unsigned bits_;
  unsigned digit_bits_;
};

}  // namespace

Factories product_instructions() {
  return {{"select", {make<Select>, {}}}, {"multiply", {make<Multiply>, {"bits"}}}};
}

}  // namespace obliq
