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
  size_t direct_bytes = 0;  // online, besides those of the correlations
};

// `negative` or `is_zero` on the low `bits` bits of `count` values.
class InnerComparison {
 public:
  InnerComparison(const std::string& op, size_t count, unsigned bits, bool few_bytes) {
    size_t no_rows = 0;
    Operands operands{{{count, bits}}, {{count, 1}}, {{"bits", {bits}}}, 0, no_rows, few_bytes};
    instruction_ = comparison_instructions().at(op).make(operands);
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

// A Mux of whole rows, as a step.
class RowMux : public Mux {
 public:
  RowMux(size_t count, size_t width, unsigned ring) : Mux(count, ring, kBoth, width) {}

  void declare(Needs& needs) && {
    needs.correlations.add(std::move(*this));
    ++needs.rounds;
  }
};

}  // namespace obliq
