#include "protocols/vole.h"

#include "correlations/lpn_vole.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

std::span<const i64> wide_weight(std::span<const Weight> weights, size_t index, size_t size) {
  require(index < weights.size() && weights[index].wide.size() == size,
          "the weights do not belong to this plan");
  return weights[index].wide;
}

Modulus modulus_of(const Operands& operands) {
  return operands.number("prime", 0, 1) == 1 ? Modulus::prime() : Modulus::power_of_two(64);
}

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
      : modulus_(modulus_of(operands)),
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
    const auto value = static_cast<u64>(wide_weight(weights, weight_, 1)[0]);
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
  explicit LpnLinear(Operands& operands)
      : weight_(operands.number("weight", 0)),
        weight_bits_(operands.attributes.contains("weight_bits")
                         ? operands.number("weight_bits", kNarrowBits + 1, 64)
                         : kNarrowBits),
        rows_(operands.number("rows", 1)),
        inner_(operands.number("inner", 1, kMaxInner)),
        columns_(operands.number("columns", 1, LpnVole::kMaxColumns)) {
    operands.require_counts(1, 1);
    operands.number("batch", 1, 1);
    ring_ = operands.out[0].ring;
    require(operands.in[0].ring >= ring_, "an operand's ring is too narrow");
    require(operands.in[0].size == bounded_product({rows_, inner_}) &&
                operands.out[0].size == bounded_product({rows_, columns_}),
            "wrong size");
  }
  size_t rounds() const override { return 1; }
  size_t direct_bytes() const override { return packed_bytes(rows_ * inner_, ring_); }

  void check(std::span<const Weight> weights) const override { matrix(weights); }
  std::any encode(std::span<const Weight> weights) const override {
    std::vector<u64> scalars = matrix(weights);
    for (u64& scalar : scalars) scalar += offset();
    return scalars;
  }

  void simulate(Frame& frame) const override {
    *frame.out[0] = Words(rows_ * columns_, 0);
    add_product(*frame.in[0], matrix(frame.party.weights), *frame.out[0]);
  }

  // X * W = (X - U) * W + U * (W + offset) - U * offset.
  Task run(Frame& frame) const override {
    LpnVole::Result vole = frame.stock.take<LpnVole>().finish();
    if (frame.is_client()) {
      send_masked(*frame.flight, *frame.in[0], vole);
    } else {
      frame.flight->expect(rows_ * inner_, ring_);
    }
    co_await Exchange{};
    if (!frame.is_client()) {
      Words known = frame.flight->get(rows_ * inner_, ring_);
      simd::for_each(known.size(), [own = frame.in[0]->data(), sum = known.data()](size_t i) {
        sum[i] += own[i];
      });
      add_product(known, matrix(frame.party.weights), vole.products);
    }
    *frame.out[0] = std::move(vole.products);
  }

 private:
  static constexpr size_t kMaxInner = 1024;
  static constexpr unsigned kNarrowBits = limits::kNarrowWeightBits;

  LpnVole::Shape shape() const override {
    return {rows_, inner_, {Modulus::power_of_two(ring_), columns_, weight_bits_}};
  }
  // Makes the scalars unsigned.
  u64 offset() const { return u64{1} << (weight_bits_ - 1); }

  std::vector<u64> matrix(std::span<const Weight> weights) const {
    if (weight_bits_ == kNarrowBits) {
      const auto values = narrow_weight(weights, weight_, inner_ * columns_);
      return {values.begin(), values.end()};
    }
    const auto values = wide_weight(weights, weight_, inner_ * columns_);
    const auto fits = [&](i64 value) { return sign_extend(value, weight_bits_) == value; };
    require(std::ranges::all_of(values, fits), "a weight is wider than the plan states");
    return {values.begin(), values.end()};
  }

  // The matrix kernels are tiled for many columns, and would mostly multiply padding.
  void add_product(const Words& x, const std::vector<u64>& weights, Words& result) const {
    for (size_t row = 0; row < rows_; ++row) {
      for (size_t column = 0; column < columns_; ++column) {
        u64 sum = 0;
        for (size_t i = 0; i < inner_; ++i) {
          sum += x[row * inner_ + i] * weights[i * columns_ + column];
        }
        result[row * columns_ + column] += sum;
      }
    }
  }

  // Also takes the offset out of the client's shares.
  void send_masked(Flight& flight, const Words& x, LpnVole::Result& vole) const {
    Words masked(x.size());
    for (size_t row = 0; row < rows_; ++row) {
      u64 sum = 0;
      for (size_t i = 0; i < inner_; ++i) {
        const u64 mask = vole.vectors[i * rows_ + row];
        masked[row * inner_ + i] = x[row * inner_ + i] - mask;
        sum += mask;
      }
      for (size_t i = 0; i < columns_; ++i) vole.products[row * columns_ + i] -= sum * offset();
    }
    flight.put(masked.data(), masked.size(), ring_);
    vole.vectors = {};
  }

  size_t weight_;
  unsigned weight_bits_;
  size_t rows_;
  size_t inner_;
  size_t columns_;
  unsigned ring_;
};

// With the server's vector u, the linear polynomials u[i] * z + a[i] - u[i - 1] are the
// coefficients of another polynomial that has the same value at z. The client learns those.
class Ope : public Instruction {
 public:
  explicit Ope(Operands& operands)
      : modulus_(modulus_of(operands)),
        weight_(operands.number("weight", 0)),
        degree_(operands.number("degree", 1, Register::kMaxSize - 1)) {
    operands.require_counts(1, 1);
    require(operands.common_size() == 1, "there is one point");
    require(operands.in[0].ring == 64 && operands.out[0].ring == 64, "both have 64 bits");
    require(!operands.in[0].holders.server, "the point must be the client's own");
  }

  const char* protocol() const override { return "vole"; }
  size_t rounds() const override { return 2; }
  size_t direct_bytes() const override {
    return packed_bytes(1, modulus_.bits()) + packed_bytes(degree_ + 1, modulus_.bits());
  }
  // A client that forges its trees would see where the noise of the server's vector lies.
  bool withstands_cheating() const override { return false; }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(LpnVole({degree_, 1, {modulus_, 1, modulus_.bits()}, true}, nullptr));
    return needed;
  }

  void check(std::span<const Weight> weights) const override {
    wide_weight(weights, weight_, degree_ + 1);
  }

  void simulate(Frame& frame) const override {
    *frame.out[0] = Words(1, evaluate(coefficients(frame), point(frame)));
  }

  Task run(Frame& frame) const override { return frame.is_client() ? ask(frame) : answer(frame); }

 private:
  u64 point(const Frame& frame) const { return modulus_.reduce((*frame.in[0])[0]); }

  Words coefficients(const Frame& frame) const {
    const auto given = wide_weight(frame.party.weights, weight_, degree_ + 1);
    Words residues(given.size());
    for (size_t i = 0; i < given.size(); ++i) residues[i] = modulus_.reduce(given[i]);
    return residues;
  }

  u64 evaluate(const Words& terms, u64 z) const {
    u64 sum = 0;
    for (size_t i = terms.size(); i-- > 0;) sum = modulus_.add(modulus_.multiply(sum, z), terms[i]);
    return modulus_.least(sum);
  }

  Task ask(Frame& frame) const {
    Flight& flight = *frame.flight;
    const LpnVole::Result vole = frame.stock.take<LpnVole>().finish();
    const u64 shift = modulus_.least(modulus_.subtract(point(frame), vole.scalars[0]));
    flight.put(&shift, 1, modulus_.bits());
    co_await Exchange{};
    flight.expect(degree_ + 1, modulus_.bits());
    co_await Exchange{};
    Words terms = flight.get(degree_ + 1, modulus_.bits());
    for (size_t i = 0; i < degree_; ++i) terms[i] = modulus_.add(terms[i], vole.products[i]);
    *frame.out[0] = Words(1, evaluate(terms, point(frame)));
  }

  // The server's share of u * z is that of u * scalar, plus u * shift.
  Task answer(Frame& frame) const {
    Flight& flight = *frame.flight;
    const LpnVole::Result vole = frame.stock.take<LpnVole>().finish();
    Words terms = coefficients(frame);
    flight.expect(1, modulus_.bits());
    co_await Exchange{};
    const u64 shift = flight.get(1, modulus_.bits())[0];
    const u64 share = modulus_.least(modulus_.reduce(os_random_block()[0]));
    for (size_t i = 0; i <= degree_; ++i) {
      u64 term = modulus_.subtract(terms[i], i == 0 ? share : vole.vectors[i - 1]);
      if (i < degree_) term += vole.products[i] + modulus_.multiply(vole.vectors[i], shift);
      terms[i] = modulus_.least(modulus_.reduce(term));
    }
    flight.put(terms.data(), terms.size(), modulus_.bits());
    co_await Exchange{};
    *frame.out[0] = Words(1, share);
  }

  Modulus modulus_;
  size_t weight_;
  size_t degree_;
};

}  // namespace

Factories vole_instructions() {
  return {{"vole", {make<RandomVole>, {"weight", "prime"}}},
          {"ope", {make<Ope>, {"weight", "prime", "degree"}}},
          {"lpn_linear",
           {make<LpnLinear>, {"batch", "rows", "inner", "columns", "weight", "weight_bits"}}}};
}

}  // namespace obliq
