#include "protocols/products.h"

#include "correlations/matrix_triple.h"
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
  explicit Select(Operands& operands) : Product(operands, 2, 1) { operands.common_size(); }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(Mux(size_, ring_, crossing_));
    return needed;
  }
  void simulate(Frame& frame) const override {
    *frame.out[0] = Words(size_);
    simd::for_each(size_,
                   [bit = frame.in[0]->data(), in = frame.in[1]->data(),
                    out = frame.out[0]->data()](size_t i) { out[i] = in[i] & spread(bit[i]); });
  }
  Task run(Frame& frame) const override {
    auto mux = frame.stock.take<Mux>();
    mux.send(*frame.flight, frame.in[0]->data(), frame.in[1]->data());
    co_await Exchange{};
    *frame.out[0] = std::move(mux).finish(*frame.flight);
  }
};

// The width of the cheapest digits for a RowProduct, or 1 if an OtProduct is cheaper.
unsigned cheapest_digits(const OtProduct::Shape& shape, bool few_bytes) {
  const auto cost_of = [&](const Correlation& product) {
    const JobCost cost = product.job_cost(0, shape.count);
    const size_t ots = cost.ots.client + cost.ots.server;
    return cost.bytes +
           (few_bytes ? cost.multiplications / 2048 : cost.multiplications / 64 + 16 * ots);
  };
  unsigned best = 1;
  size_t least = cost_of(OtProduct(shape));
  for (unsigned bits = 2; bits <= RowProduct::kMaxDigitBits; ++bits) {
    if (const size_t cost = cost_of(RowProduct(shape, bits)); cost < least) {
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
    digit_bits_ = cheapest_digits(shape(), operands.few_bytes);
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

// Checks the sizes of the left operand and of the result.
MatrixShape matrix_shape(const Operands& operands, const MatrixShape& dimensions) {
  const auto [batch, rows, inner, columns, ring] = dimensions;
  require(ring <= MatrixPacking::kMaxRing, "a matrix product's ring has at most 56 bits");
  require(operands.in[0].size == checked_product({batch, rows, inner}) &&
              operands.out[0].size == checked_product({batch, rows, columns}),
          "wrong size");
  checked_product({batch, inner, columns});
  return dimensions;
}

MatrixShape stated_shape(const Operands& operands) {
  return matrix_shape(
      operands, {operands.number("batch", 1), operands.number("rows", 1),
                 operands.number("inner", 1), operands.number("columns", 1), operands.out[0].ring});
}

template <class Right>
Words plain_product(const MatrixShape& shape, const Words& left, const Right* right) {
  Words result(shape.batch * shape.rows * shape.columns, 0);
  multiply_add(shape, left.data(), right, result.data());
  return result;
}

// `Stored` is i16, or u64 for weights of a stated width.
template <class Stored>
class Linear : public Product {
 public:
  Linear(Operands& operands, unsigned weight_bits)
      : Product(operands, 1, 0),
        weight_(operands.number("weight", 0)),
        packing_(stated_shape(operands), weight_bits, operands.few_bytes) {}

  Correlations correlations(const std::any* encoded) const override {
    Correlations needed;
    needed.add(MatrixTriple::for_weights(packing_, std::any_cast<Encoded>(encoded) != nullptr
                                                       ? std::any_cast<Encoded>(encoded)->get()
                                                       : nullptr));
    return needed;
  }
  void check(std::span<const Weight> weights) const override {
    const auto fits = [bits = packing_.weight_bits()](Stored value) {
      return sign_extend(value, bits) == static_cast<i64>(value);
    };
    const Stored* values = matrices(weights);
    require(std::is_same_v<Stored, i16> || std::all_of(values, values + weight_count(), fits),
            "a weight is wider than the plan states");
  }
  std::any encode(std::span<const Weight> weights) const override {
    auto encoded = std::make_shared<MatrixTriple::EncodedWeights>();
    for (size_t i = 0; i < packing_.shape().batch; ++i) {
      encoded->push_back(packing_.encode(matrices(weights) + i * matrix_size()));
    }
    return encoded;
  }
  void simulate(Frame& frame) const override {
    *frame.out[0] = plain_product(packing_.shape(), *frame.in[0], matrices(frame.party.weights));
  }
  Task run(Frame& frame) const override {
    auto triple = frame.stock.take<MatrixTriple>();
    triple.send(*frame.flight, frame.in[0]->data(), nullptr);
    co_await Exchange{};
    const Stored* weights = frame.is_client() ? nullptr : matrices(frame.party.weights);
    *frame.out[0] = std::move(triple).finish(*frame.flight, frame.in[0]->data(), weights);
  }

 private:
  using Encoded = std::shared_ptr<MatrixTriple::EncodedWeights>;

  size_t matrix_size() const { return packing_.shape().inner * packing_.shape().columns; }
  size_t weight_count() const { return packing_.shape().batch * matrix_size(); }
  const Stored* matrices(std::span<const Weight> weights) const {
    if constexpr (std::is_same_v<Stored, i16>) {
      return narrow_weight(weights, weight_, weight_count()).data();
    } else {
      require(weight_ < weights.size() && weights[weight_].wide.size() == weight_count(),
              "the weights do not belong to this plan");
      return reinterpret_cast<const u64*>(weights[weight_].wide.data());
    }
  }

  size_t weight_;
  MatrixPacking packing_;
};

std::unique_ptr<Instruction> make_linear(Operands& operands) {
  if (!operands.attributes.contains("weight_bits"))
    return std::make_unique<Linear<i16>>(operands, 16);
  return std::make_unique<Linear<u64>>(operands, operands.number("weight_bits", 17, 64));
}

class SharedMatrixProduct : public Product {
 public:
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(MatrixTriple::for_shares(packing_, crossing_));
    return needed;
  }
  void simulate(Frame& frame) const override {
    *frame.out[0] = plain_product(packing_.shape(), *frame.in.front(), frame.in.back()->data());
  }
  Task run(Frame& frame) const override {
    const u64* left = frame.in.front()->data();
    const u64* right = frame.in.back()->data();
    auto triple = frame.stock.take<MatrixTriple>();
    triple.send(*frame.flight, left, right);
    co_await Exchange{};
    Words result = std::move(triple).finish(*frame.flight, left, right);
    if (frame.in.size() == 1) {
      // The triple gave the two squares and one cross term.
      const Words own = plain_product(packing_.shape(), *frame.in[0], right);
      for (size_t i = 0; i < size_; ++i) result[i] = 2 * result[i] - own[i];
    }
    *frame.out[0] = std::move(result);
  }

 protected:
  SharedMatrixProduct(const Operands& operands, size_t inputs,
                      MatrixShape (*shape)(const Operands&))
      : Product(operands, inputs, 0), packing_(shape(operands), ring_, operands.few_bytes) {}

  MatrixPacking packing_;
};

struct Matmul : SharedMatrixProduct {
  explicit Matmul(Operands& operands) : SharedMatrixProduct(operands, 2, stated_shape) {
    const MatrixShape& shape = packing_.shape();
    require(operands.in[1].size == shape.batch * shape.inner * shape.columns, "wrong size");
  }
};

struct Squares : SharedMatrixProduct {
  explicit Squares(Operands& operands) : SharedMatrixProduct(operands, 1, dot_products) {
    crossing_.server = false;
  }
  static MatrixShape dot_products(const Operands& operands) {
    return matrix_shape(
        operands, {operands.out[0].size, 1, operands.number("inner", 1), 1, operands.out[0].ring});
  }
};

}  // namespace

Factories product_instructions() {
  return {{"select", make<Select>},
          {"multiply", make<Multiply>},
          {"linear", make_linear},
          {"matmul", make<Matmul>},
          {"squares", make<Squares>}};
}

}  // namespace obliq
