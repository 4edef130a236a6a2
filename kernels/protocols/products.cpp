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
unsigned cheapest_digits(const OtProduct::Shape& shape, bool few_bytes) {
  const auto cost_of = [&](const Correlation& product) {
    const JobCost cost = product.job_cost(0, shape.count);
    const size_t ots = cost.ots.client + cost.ots.server;
    return cost.bytes +
           (few_bytes ? cost.multiplications / 2048 : cost.multiplications / 32 + 16 * ots);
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
  require(operands.in[0].size == bounded_product({batch, rows, inner}) &&
              operands.out[0].size == bounded_product({batch, rows, columns}),
          "wrong size");
  bounded_product({batch, inner, columns});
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
  constexpr unsigned kNarrow = limits::kNarrowWeightBits;
  if (!operands.attributes.contains("weight_bits")) {
    return std::make_unique<Linear<i16>>(operands, kNarrow);
  }
  return std::make_unique<Linear<u64>>(operands, operands.number("weight_bits", kNarrow + 1, 64));
}

class SharedMatrixProduct : public Product {
 public:
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(MatrixTriple::for_shares(packing_, crossing_));
    return needed;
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
  void simulate(Frame& frame) const override {
    *frame.out[0] = plain_product(packing_.shape(), *frame.in[0], frame.in[1]->data());
  }
  Task run(Frame& frame) const override {
    auto triple = frame.stock.take<MatrixTriple>();
    triple.send(*frame.flight, frame.in[0]->data(), frame.in[1]->data());
    co_await Exchange{};
    *frame.out[0] =
        std::move(triple).finish(*frame.flight, frame.in[0]->data(), frame.in[1]->data());
  }
};

// The diagonal of each group of rows times its transpose. A group has one row, or two where they
// fit one ciphertext, which halves the work for about the same bytes.
class Squares : public SharedMatrixProduct {
 public:
  explicit Squares(Operands& operands) : SharedMatrixProduct(operands, 1, groups) {
    crossing_.server = false;
  }
  void simulate(Frame& frame) const override { *frame.out[0] = own_squares(*frame.in[0]); }
  Task run(Frame& frame) const override {
    const Words& rows = *frame.in[0];
    const Words columns = transposed(rows);
    auto triple = frame.stock.take<MatrixTriple>();
    triple.send(*frame.flight, rows.data(), columns.data());
    co_await Exchange{};
    // The triple gives the two squares and one cross term.
    const Words products = std::move(triple).finish(*frame.flight, rows.data(), columns.data());
    const size_t group = packing_.shape().rows;
    Words sums = own_squares(rows);
    for (size_t i = 0; i < size_; ++i) sums[i] = 2 * products[i * group + i % group] - sums[i];
    *frame.out[0] = std::move(sums);
  }

 private:
  static MatrixShape groups(const Operands& operands) {
    constexpr size_t kShortestPaired = 256;
    constexpr size_t kLongestPaired = 1024;
    const Register& out = operands.out[0];
    const size_t inner = operands.number("inner", 1);
    matrix_shape(operands, {out.size, 1, inner, 1, out.ring});
    const bool paired = !operands.few_bytes && out.size % 2 == 0 && inner >= kShortestPaired &&
                        inner <= kLongestPaired;
    const size_t group = paired ? 2 : 1;
    return {out.size / group, group, inner, group, out.ring};
  }

  Words own_squares(const Words& rows) const {
    return plain_product({size_, 1, packing_.shape().inner, 1, ring_}, rows, rows.data());
  }

  Words transposed(const Words& rows) const {
    const size_t group = packing_.shape().rows;
    const size_t inner = packing_.shape().inner;
    Words columns(rows.size());
    for (size_t row = 0; row < size_; ++row) {
      u64* column = &columns[(row - row % group) * inner + row % group];
      for (size_t k = 0; k < inner; ++k) column[k * group] = rows[row * inner + k];
    }
    return columns;
  }
};

}  // namespace

Factories product_instructions() {
  return {{"select", {make<Select>, {}}},
          {"multiply", {make<Multiply>, {"bits"}}},
          {"linear", {make_linear, {"batch", "rows", "inner", "columns", "weight", "weight_bits"}}},
          {"matmul", {make<Matmul>, {"batch", "rows", "inner", "columns"}}},
          {"squares", {make<Squares>, {"inner"}}}};
}

}  // namespace obliq
