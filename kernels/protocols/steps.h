// For a protocol that is too long for one coroutine. Each of its steps declares what it needs, and
// then runs inside the whole:  for (Task step = ...; !step.advance();) co_await Exchange{};
#pragma once

#include "correlations/ot_product.h"
#include "protocols/comparison.h"

namespace obliq {

// Of the steps so far, in the order in which they run.
struct Needs {
  Correlations correlations;
  size_t rounds = 0;
};

// `negative` or `is_zero` on the low `bits` bits of `count` values.
class InnerComparison {
 public:
  InnerComparison(const std::string& op, size_t count, unsigned bits, bool few_bytes) {
    size_t no_rows = 0;
    Operands operands{{{count, bits}}, {{count, 1}}, {{"bits", {bits}}}, 0, no_rows, few_bytes};
    instruction_ = comparison_instructions().at(op)(operands);
  }

  void declare(Needs& needs) const {
    needs.correlations.append(instruction_->correlations(nullptr));
    needs.rounds += instruction_->rounds();
  }

  Task run(Frame& outer, const Words& values, Words& results) const {
    Frame frame{outer.party, outer.flight, {&values}, {&results}, std::move(outer.stock)};
    for (Task step = instruction_->run(frame); !step.advance();) co_await Exchange{};
    outer.stock = std::move(frame.stock);
  }

 private:
  std::unique_ptr<Instruction> instruction_;
};

// Mux for rows: each shared bit times `width` shared values, with the OTs of one.
class RowMux : public OtProduct {
 public:
  RowMux(size_t count, size_t width, unsigned ring)
      : OtProduct({count, width, 1, ring}), width_(width) {}

  void declare(Needs& needs) && {
    needs.correlations.add(std::move(*this));
    ++needs.rounds;
  }

  // `bits` must stay alive until `finish`.
  void send(Flight& flight, const u64* bits, Words rows) {
    bits_ = bits;
    flipped_ = std::move(rows);
    for_each_cell([&](u64 bit, size_t cell) { flipped_[cell] = negate_if(bit, flipped_[cell]); });
    OtProduct::send(flight, bits, flipped_.data());
  }

  Words finish(Flight& flight) && {
    Words rows = static_cast<OtProduct&&>(*this).finish(flight);
    for_each_cell([&](u64 bit, size_t cell) { rows[cell] -= (flipped_[cell] << 1) & spread(bit); });
    return rows;
  }

 private:
  template <class Body>
  void for_each_cell(Body body) const {
    for (size_t row = 0; row < units(); ++row) {
      for (size_t cell = row * width_; cell < (row + 1) * width_; ++cell) body(bits_[row], cell);
    }
  }

  size_t width_;
  const u64* bits_ = nullptr;
  Words flipped_;
};

}  // namespace obliq
