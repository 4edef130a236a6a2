// What the instructions on shared arrays have in common. There are `batch` arrays of `length` rows
// and `width` columns, with equally many indices each. An index counts modulo the power of two at
// or above `length`.
#pragma once

#include <bit>

#include "correlations/point_function.h"
#include "protocols/instruction.h"

namespace obliq {

class ArrayInstruction : public Instruction {
 public:
  const char* protocol() const override { return "dpf"; }

 protected:
  // The first operand and the first result are in the ring of the latter.
  ArrayInstruction(const Operands& operands, size_t inputs, size_t outputs)
      : batch_(operands.number("batch", 1)),
        length_(operands.number("length", 1, PointFunction::kMaxLength)),
        width_(operands.number("width", 1)) {
    operands.require_counts(inputs, outputs);
    ring_ = operands.out[0].ring;
    require(operands.in[0].size == bounded_product({batch_, length_, width_}), "wrong size");
    require(operands.in[0].ring >= ring_, "an operand's ring is too narrow");
  }

  size_t array_size() const { return length_ * width_; }

  size_t batch_;
  size_t length_;
  size_t width_;
  unsigned ring_;
};

// Its second operand is the indices.
class Access : public ArrayInstruction {
 protected:
  Access(const Operands& operands, size_t inputs)
      : ArrayInstruction(operands, inputs, 1), count_(operands.in[1].size) {
    require(count_ % batch_ == 0, "wrong size");
    require(operands.in[1].ring >= index_bits(), "an operand's ring is too narrow");
    bounded_product({count_, width_});
  }

  static void require_own_indices(const Register& indices) {
    require(!indices.holders.server, "the indices must be the client's own");
  }
  // For a write, whose third operand is a row for each index.
  void require_rows(const Operands& operands) const {
    require(operands.out[0].size == operands.in[0].size && operands.in[2].size == cells(),
            "wrong size");
    require(operands.in[2].ring >= ring_, "an operand's ring is too narrow");
  }
  // No timeout can interrupt an instruction's hashing.
  void limit_passes() const {
    require(cells() * length_ <= size_t{1} << 36, "it would pass over more than 2^36 values");
  }

  unsigned index_bits() const { return std::max<unsigned>(std::bit_width(length_ - 1), 1); }
  size_t cells() const { return count_ * width_; }
  size_t array_of(size_t instance) const { return instance / (count_ / batch_); }

  // These two work on indices in the clear, and skip those beyond the array.
  Words read_plainly(const Words& arrays, const Words& indices) const {
    Words rows(cells(), 0);
    for_each_cell(indices, [&](size_t cell, size_t at) { rows[cell] = arrays[at]; });
    return rows;
  }
  void add_plainly(Words& arrays, const Words& indices, const Words& rows) const {
    for_each_cell(indices, [&](size_t cell, size_t at) { arrays[at] += rows[cell]; });
  }

  size_t count_;

 private:
  // Calls visit(cell of a row, its place in the arrays).
  template <class Visit>
  void for_each_cell(const Words& indices, Visit visit) const {
    for (size_t i = 0; i < count_; ++i) {
      const size_t row = indices[i] & low_mask(index_bits());
      for (size_t column = 0; row < length_ && column < width_; ++column) {
        visit(i * width_ + column, array_of(i) * array_size() + row * width_ + column);
      }
    }
  }
};

}  // namespace obliq
