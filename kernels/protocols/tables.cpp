#include "protocols/tables.h"

#include "correlations/bit_and.h"
#include "correlations/one_hot.h"
#include "correlations/ot_product.h"
#include "protocols/hidden_rounding.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

Words bit_plane(const Bytes& values, unsigned bit) {
  Words plane(values.size());
  simd::for_each(values.size(), [bit, in = values.data(), out = plane.data()](size_t i) {
    out[i] = (in[i] >> bit) & 1;
  });
  return plane;
}

Words field_of(const Words& values, unsigned shift, unsigned bits) {
  Words field(values.size());
  simd::for_each(values.size(),
                 [shift, mask = low_mask(bits), in = values.data(), out = field.data()](size_t i) {
                   out[i] = (in[i] >> shift) & mask;
                 });
  return field;
}

class Flute : public Instruction {
 public:
  explicit Flute(Operands& operands)
      : table_(operands.list("table")), bits_(operands.in.size()), few_bytes_(operands.few_bytes) {
    require(bits_ >= 1 && bits_ <= OneHot::kMaxBits, "a table has 2 to 4096 entries");
    require(!operands.out.empty() && operands.out.size() <= 64, "a table has 1 to 64 outputs");
    require(table_.size() == size_t{1} << bits_, "wrong number of entries");
    for (const Register& output : operands.out) require(output.ring == 1, "the results are bits");
    size_ = operands.common_size();
  }
  const char* protocol() const override { return "flute+"; }
  size_t rounds() const override { return 1; }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(OneHot(size_, bits_, OneHot::Index::kXor, few_bytes_));
    return needed;
  }

  void simulate(Frame& frame) const override {
    Words entries = index_of(frame);
    for (size_t i = 0; i < size_; ++i) entries[i] = static_cast<u64>(table_[entries[i]]);
    for (unsigned bit = 0; bit < frame.out.size(); ++bit)
      *frame.out[bit] = field_of(entries, bit, 1);
  }

  Task run(Frame& frame) const override {
    auto one_hot = frame.stock.take<OneHot>();
    one_hot.set_index(0, index_of(frame).data(), size_, 0);
    one_hot.send(*frame.flight);
    co_await Exchange{};
    const Selector selector = std::move(one_hot).finish(*frame.flight);
    std::vector<u8> column(table_.size());
    for (unsigned bit = 0; bit < frame.out.size(); ++bit) {
      for (size_t i = 0; i < column.size(); ++i) column[i] = (table_[i] >> bit) & 1;
      *frame.out[bit] = bit_plane(selector.look_up(column), 0);
    }
  }

 private:
  Words index_of(const Frame& frame) const {
    Words index(size_, 0);
    for (unsigned bit = 0; bit < bits_; ++bit) {
      simd::for_each(size_, [bit, in = frame.in[bit]->data(), out = index.data()](size_t i) {
        out[i] |= (in[i] & 1) << bit;
      });
    }
    return index;
  }

  std::vector<i64> table_;
  size_t bits_;
  bool few_bytes_;
  size_t size_;
};

// x - 2 * flipped * x. Both arguments must outlive it.
class SignFix {
 public:
  static Mux needs(size_t size, unsigned ring) { return {size, ring - 1}; }

  SignFix(Frame& frame, const Words& flipped, const Words& value)
      : mux_(frame.stock.take<Mux>()), value_(value) {
    mux_.send(*frame.flight, flipped.data(), value.data());
  }

  Words finish(Flight& flight) && {
    Words result = std::move(mux_).finish(flight);
    simd::for_each(result.size(), [in = value_.data(), out = result.data()](size_t i) {
      out[i] = in[i] - 2 * out[i];
    });
    return result;
  }

 private:
  Mux mux_;
  const Words& value_;
};

class Rotl : public Instruction {
 public:
  explicit Rotl(Operands& operands)
      : tables_(operands.list("tables")),
        bits_(operands.number("bits", 1, OneHot::kMaxBits)),
        few_bytes_(operands.few_bytes) {
    require(operands.in.size() == 1, "wrong number of operands");
    require(!operands.out.empty() && operands.out.size() <= 64, "an index reads 1 to 64 tables");
    require(tables_.size() == operands.out.size() << bits_, "wrong number of entries");
    require(operands.in[0].ring >= bits_, "the operand's ring is too narrow");
    size_ = operands.common_size();
    for (const Register& output : operands.out) rings_.push_back(output.ring);
  }
  const char* protocol() const override { return "rotl"; }
  // Modulo 2 the sign does not matter.
  size_t rounds() const override { return std::ranges::max(rings_) > 1 ? 2 : 1; }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(OneHot(size_, bits_, OneHot::Index::kAdditive, few_bytes_));
    for (const unsigned ring : rings_) {
      if (ring > 1) needed.add(SignFix::needs(size_, ring));
    }
    return needed;
  }

  void simulate(Frame& frame) const override {
    for (size_t output = 0; output < rings_.size(); ++output) {
      Words entries = field_of(*frame.in[0], 0, bits_);
      for (size_t i = 0; i < size_; ++i) entries[i] = static_cast<u64>(table(output)[entries[i]]);
      *frame.out[output] = std::move(entries);
    }
  }

  Task run(Frame& frame) const override {
    auto one_hot = frame.stock.take<OneHot>();
    one_hot.set_index(0, frame.in[0]->data(), size_, 0);
    one_hot.send(*frame.flight);
    co_await Exchange{};

    const Selector selector = std::move(one_hot).finish(*frame.flight);
    const Words flipped = bit_plane(selector.flipped(frame.party.role), 0);
    std::vector<std::pair<Words*, SignFix>> signs;
    for (size_t output = 0; output < rings_.size(); ++output) {
      Words* value = frame.out[output];
      *value = selector.look_up_signed(frame.party.role, table(output));
      if (rings_[output] > 1) signs.emplace_back(value, SignFix(frame, flipped, *value));
    }
    if (signs.empty()) co_return;
    co_await Exchange{};
    for (auto& [value, sign] : signs) *value = std::move(sign).finish(*frame.flight);
  }

 private:
  std::span<const i64> table(size_t output) const {
    return std::span(tables_).subspan(output << bits_, size_t{1} << bits_);
  }

  std::vector<i64> tables_;
  unsigned bits_;
  bool few_bytes_;
  size_t size_;
  std::vector<unsigned> rings_;
};

// Bit 0: below the table. Bit 1: inside it.
u8 flags_of(u64 top, unsigned bits) {
  const i64 value = sign_extend(top, bits);
  return (value < 0 ? 1 : 0) | (value == 0 ? 2 : 0);
}

// Finds a spline's flags, beside its value: a table reads the sum of the shares' top parts, and
// the carry out of the cells' sum corrects it. Each step needs an exchange before the next.
class Locator {
 public:
  Locator(Frame& frame, const Words& cells, unsigned shift, unsigned bits)
      : frame_(frame),
        bits_(bits),
        top_(frame.stock.take<OneHot>()),
        correction_(frame.stock.take<BitAnd>()) {
    top_.set_index(0, cells.data(), cells.size(), shift);
    top_.send(*frame.flight);
  }

  void read_table() {
    std::vector<u8> table(size_t{1} << bits_);
    for (size_t top = 0; top < table.size(); ++top) {
      const u8 flags = flags_of(top, bits_);
      table[top] = static_cast<u8>(flags | ((flags ^ flags_of(top + 1, bits_)) << 2));
    }
    flags_ = std::move(top_).finish(*frame_.flight).look_up(table);
  }

  void start_flags(const Bytes& carries) {
    Bytes operands(flags_.size());
    simd::for_each(operands.size(),
                   [carry = carries.data(), flags = flags_.data(), out = operands.data()](
                       size_t i) { out[i] = carry[i] | ((flags[i] >> 1) & 6); });
    correction_.send(*frame_.flight, std::move(operands));
  }

  void finish_flags() {
    const Bytes change = std::move(correction_).finish(*frame_.flight);
    simd::for_each(change.size(),
                   [in = change.data(), out = flags_.data()](size_t i) { out[i] ^= in[i]; });
    *frame_.out[1] = bit_plane(flags_, 0);
    *frame_.out[2] = bit_plane(flags_, 1);
  }

 private:
  Frame& frame_;
  unsigned bits_;
  OneHot top_;
  BitAnd correction_;
  Bytes flags_;  // without the carry, and above them what the carry changes
};

class Spline : public Instruction {
 public:
  explicit Spline(Operands& operands)
      : coefficients_(operands.list("coefficients")),
        top_bits_(operands.number("top_bits", 0, OneHot::kMaxBits)),
        cell_bits_(operands.number("cell_bits", 1, OneHot::kMaxBits)),
        shift_(operands.number("shift", 0, 32)),
        degree_(operands.number("degree", 0, shift_ > 0 ? limits::kSplineDegree : 0)),
        index_(operands.index),
        few_bytes_(operands.few_bytes),
        hidden_(operands.flag("hidden") && shift_ > 0),
        up_to_sign_(operands.flag("up_to_sign")) {
    operands.require_counts(1, (bounded() ? 3 : 1) + (up_to_sign_ ? 1 : 0));
    size_ = operands.common_size();
    ring_ = operands.out[0].ring;
    require(operands.in[0].ring >= shift_ + cell_bits_ + top_bits_,
            "the operand's ring is too narrow");
    require(ring_ >= 2 && (degree_ == 0 || ring_ >= rest_bits()),
            "the result's ring is too narrow");
    for (size_t i = 1; i < operands.out.size(); ++i) {
      require(operands.out[i].ring == 1, "flags are bits");
    }
    require(!up_to_sign_ || degree_ > 0, "a table of constants has no round to spare");
    require(coefficients_.size() == (degree_ + 1) << cell_bits_, "wrong number of coefficients");
  }
  const char* protocol() const override { return "rotl"; }
  size_t rounds() const override { return (hidden_ ? 2 : 1) + degree_ + (up_to_sign_ ? 0 : 1); }
  size_t direct_bytes() const override {
    return hidden_ ? HiddenRounding::direct_bytes(size_, shift_) : 0;
  }
  bool rounds_by_shares() const override { return shift_ > 0 && !hidden_; }

  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    if (hidden_) HiddenRounding::declare(needed, size_, shift_, cell_bits_ + top_bits_);
    const auto cell = bounded() ? OneHot::Index::kAdditiveWithCarry : OneHot::Index::kAdditive;
    needed.add(OneHot(size_, cell_bits_, cell, few_bytes_));
    if (bounded()) {
      needed.add(OneHot(size_, top_bits_, OneHot::Index::kAdditive, few_bytes_));
      needed.add(BitAnd(size_, 2));
    }
    for (size_t step = 0; step < degree_; ++step) {
      needed.add(OtProduct({size_, 1, rest_bits(), ring_}));
      if (hidden_) needed.add(Mux(size_, ring_ - shift_));
    }
    if (!up_to_sign_) needed.add(SignFix::needs(size_, ring_));
    return needed;
  }

  void simulate(Frame& frame) const override {
    for (Words* output : frame.out) *output = Words(size_);
    for (size_t i = 0; i < size_; ++i) {
      const u64 first = simulated_share(index_, i) & low_mask(shift_);
      const u64 second = (*frame.in[0])[i] - first;
      const u64 distance = first + (second & low_mask(shift_));
      u64 value = 0;
      for (size_t power = degree_ + 1; power-- > 0;) {
        value = value * distance + row(power)[(second >> shift_) & low_mask(cell_bits_)];
      }
      const u64 flipped = up_to_sign_ ? simulated_share(index_, i) >> 63 : 0;
      (*frame.out[0])[i] = negate_if(flipped, value);
      if (up_to_sign_) (*frame.out.back())[i] = flipped;
      if (!bounded()) continue;
      const u8 flags = flags_of(second >> (shift_ + cell_bits_), top_bits_);
      (*frame.out[1])[i] = flags & 1;
      (*frame.out[2])[i] = flags >> 1;
    }
  }

  Task run(Frame& frame) const override {
    Flight& flight = *frame.flight;
    const Role role = frame.party.role;
    HiddenRounding::Division parts;
    if (hidden_) {
      HiddenRounding rounding(frame, *frame.in[0], shift_);
      co_await Exchange{};
      parts = std::move(rounding).finish();
    } else {
      parts = cut_own_share(frame);
    }
    auto cell = frame.stock.take<OneHot>();
    cell.set_index(0, parts.quotients.data(), size_, 0);
    cell.send(flight);
    std::optional<Locator> locator;
    if (bounded()) locator.emplace(frame, parts.quotients, cell_bits_, top_bits_);
    co_await Exchange{};

    const Selector selector = std::move(cell).finish(flight);
    if (locator) locator->read_table();
    // Horner's rule. Every coefficient has the same unknown sign, so it is fixed once at the end.
    Words value = selector.look_up_signed(role, row(degree_));
    for (size_t power = degree_; power-- > 0;) {
      auto product = frame.stock.take<OtProduct>();
      product.send(flight, parts.rests.data(), value.data());
      std::optional<Mux> excess;
      if (hidden_)
        excess.emplace(frame.stock.take<Mux>()).send(flight, parts.excess.data(), value.data());
      const bool is_last_round = up_to_sign_ && power == 0;
      if (locator && is_last_round) locator->start_flags(selector.carries());
      co_await Exchange{};
      value = std::move(product).finish(flight);
      if (excess) {
        const Words surplus = std::move(*excess).finish(flight);
        simd::for_each(size_, [shift = shift_, in = surplus.data(), out = value.data()](size_t i) {
          out[i] -= in[i] << shift;
        });
      }
      const Words term = selector.look_up_signed(role, row(power));
      simd::for_each(size_, [in = term.data(), out = value.data()](size_t i) { out[i] += in[i]; });
    }

    Words flipped = bit_plane(selector.flipped(role), 0);
    if (up_to_sign_) {
      if (locator) locator->finish_flags();
      *frame.out[0] = std::move(value);
      *frame.out.back() = std::move(flipped);
      co_return;
    }
    if (locator) locator->start_flags(selector.carries());
    SignFix sign(frame, flipped, value);
    co_await Exchange{};

    if (locator) locator->finish_flags();
    *frame.out[0] = std::move(sign).finish(flight);
  }

 private:
  bool bounded() const { return top_bits_ > 0; }
  unsigned rest_bits() const { return shift_ + (hidden_ ? 1 : 0); }
  HiddenRounding::Division cut_own_share(const Frame& frame) const {
    HiddenRounding::Division parts{Words(size_), Words(size_), {}};
    simd::for_each(size_, [client = frame.is_client(), index = index_, shift = shift_,
                           in = frame.in[0]->data(), cell = parts.quotients.data(),
                           rest = parts.rests.data()](size_t i) {
      rest[i] = in[i] + dither(client, index, i, shift);
      cell[i] = rest[i] >> shift;
    });
    return parts;
  }
  std::span<const i64> row(size_t power) const {
    return std::span(coefficients_).subspan(power << cell_bits_, size_t{1} << cell_bits_);
  }

  std::vector<i64> coefficients_;
  unsigned top_bits_;
  unsigned cell_bits_;
  unsigned shift_;
  size_t degree_;
  size_t index_;
  bool few_bytes_;
  bool hidden_;
  bool up_to_sign_;
  size_t size_;
  unsigned ring_;
};

}  // namespace

Factories table_instructions() {
  return {{"flute", {make<Flute>, {"table"}}},
          {"rotl", {make<Rotl>, {"bits", "tables"}}},
          {"spline",
           {make<Spline>,
            {"shift", "cell_bits", "top_bits", "degree", "coefficients", "hidden", "up_to_sign"}}}};
}

}  // namespace obliq
