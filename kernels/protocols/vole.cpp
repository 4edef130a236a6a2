#include "protocols/vole.h"

#include "correlations/lpn_vole.h"
#include "primitives/matrix.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

// An instruction whose `encode` gives the scalars of its LpnVole.
class FromVole : public Instruction {
 public:
  const char* protocol() const override { return "vole"; }
  Correlations correlations(const std::any* encoded) const override {
    const auto* scalars = std::any_cast<std::vector<u64>>(encoded);
    Correlations needed;
    needed.add(LpnVole(shape(), scalars != nullptr ? scalars->data() : nullptr));
    return needed;
  }

 private:
  virtual LpnVole::Shape shape() const = 0;
};

class RandomVole : public FromVole {
 public:
  explicit RandomVole(Operands& operands)
      : modulus_(operands.number("prime", 0, 1) == 1 ? Modulus::prime()
                                                     : Modulus::power_of_two(64)),
        weight_(operands.number("weight", 0)),
        index_(operands.index) {
    operands.require_counts(0, 1);
    require(operands.out[0].ring == 64, "the result has 64 bits");
    require(operands.out[0].size % 2 == 0, "the result is a vector and its product");
    count_ = operands.out[0].size / 2;
  }

  void check(std::span<const Weight> weights) const override { scalar(weights); }
  std::any encode(std::span<const Weight> weights) const override {
    return std::vector{scalar(weights)};
  }

  void simulate(Frame& frame) const override {
    const u64 factor = scalar(frame.party.weights);
    Words result(2 * count_);
    for (size_t i = 0; i < count_; ++i) {
      result[i] = modulus_.least(modulus_.reduce(simulated_share(index_, i)));
      result[count_ + i] = modulus_.least(modulus_.multiply(result[i], factor));
    }
    *frame.out[0] = std::move(result);
  }

  Task run(Frame& frame) const override {
    const LpnVole::Result vole = frame.stock.take<LpnVole>().finish();
    Words result(2 * count_, 0);
    for (size_t i = 0; i < vole.vectors.size(); ++i) result[i] = modulus_.least(vole.vectors[i]);
    for (size_t i = 0; i < count_; ++i) result[count_ + i] = modulus_.least(vole.products[i]);
    *frame.out[0] = std::move(result);
    co_return;
  }

 private:
  LpnVole::Shape shape() const override { return {count_, 1, {modulus_, 1, modulus_.bits()}}; }

  u64 scalar(std::span<const Weight> weights) const {
    require(weight_ < weights.size() && weights[weight_].wide.size() == 1,
            "the weights do not belong to this plan");
    const auto value = static_cast<u64>(weights[weight_].wide[0]);
    require(!modulus_.is_prime() || value < Modulus::kPrime, "the scalar must be below the prime");
    return value;
  }

  Modulus modulus_;
  size_t weight_;
  size_t index_;
  size_t count_;
};

class LpnLinear : public FromVole {
 public:
  explicit LpnLinear(Operands& operands) : weight_(operands.number("weight", 0)) {
    operands.require_counts(1, 1);
    matrix_ = {1, operands.number("rows", 1), operands.number("inner", 1, kMaxInner),
               operands.number("columns", 1, LpnVole::kMaxColumns), operands.out[0].ring};
    require(operands.in[0].ring >= matrix_.ring, "an operand's ring is too narrow");
    require(operands.in[0].size == checked_product({matrix_.rows, matrix_.inner}) &&
                operands.out[0].size == checked_product({matrix_.rows, matrix_.columns}),
            "wrong size");
  }
  size_t rounds() const override { return 1; }
  size_t direct_bytes() const override { return packed_bytes(entries(), matrix_.ring); }

  void check(std::span<const Weight> weights) const override { matrix(weights); }
  std::any encode(std::span<const Weight> weights) const override {
    std::vector<u64> scalars;
    for (const i16 weight : matrix(weights)) scalars.push_back(static_cast<u64>(weight) + kOffset);
    return scalars;
  }

  void simulate(Frame& frame) const override {
    *frame.out[0] = Words(matrix_.rows * matrix_.columns, 0);
    multiply_add(matrix_, frame.in[0]->data(), matrix(frame.party.weights).data(),
                 frame.out[0]->data());
  }

  // X * W = (X - U) * W + U * (W + offset) - U * offset.
  Task run(Frame& frame) const override {
    LpnVole::Result vole = frame.stock.take<LpnVole>().finish();
    if (frame.is_client()) {
      send_masked(*frame.flight, *frame.in[0], vole);
    } else {
      frame.flight->expect(entries(), matrix_.ring);
    }
    co_await Exchange{};
    if (!frame.is_client()) {
      Words known = frame.flight->get(entries(), matrix_.ring);
      simd::for_each(entries(), [own = frame.in[0]->data(), sum = known.data()](size_t i) {
        sum[i] += own[i];
      });
      multiply_add(matrix_, known.data(), matrix(frame.party.weights).data(), vole.products.data());
    }
    *frame.out[0] = std::move(vole.products);
  }

 private:
  static constexpr size_t kMaxInner = 1024;
  static constexpr unsigned kWeightBits = 16;
  static constexpr u64 kOffset = u64{1} << (kWeightBits - 1);  // makes the scalars unsigned

  LpnVole::Shape shape() const override {
    return {matrix_.rows,
            matrix_.inner,
            {Modulus::power_of_two(matrix_.ring), matrix_.columns, kWeightBits}};
  }
  size_t entries() const { return matrix_.rows * matrix_.inner; }
  std::span<const i16> matrix(std::span<const Weight> weights) const {
    return narrow_weight(weights, weight_, matrix_.inner * matrix_.columns);
  }

  // Also takes the offset out of the client's shares.
  void send_masked(Flight& flight, const Words& x, LpnVole::Result& vole) const {
    const auto [batch, rows, inner, columns, ring] = matrix_;
    Words masked(entries());
    for (size_t row = 0; row < rows; ++row) {
      u64 sum = 0;
      for (size_t i = 0; i < inner; ++i) {
        const u64 mask = vole.vectors[i * rows + row];
        masked[row * inner + i] = x[row * inner + i] - mask;
        sum += mask;
      }
      for (size_t i = 0; i < columns; ++i) vole.products[row * columns + i] -= sum * kOffset;
    }
    flight.put(masked.data(), entries(), ring);
    vole.vectors = {};
  }

  size_t weight_;
  MatrixShape matrix_{};
};

}  // namespace

Factories vole_instructions() {
  return {{"vole", make<RandomVole>}, {"lpn_linear", make<LpnLinear>}};
}

}  // namespace obliq
