#include "protocols/band_system.h"

#include "rlwe/modular.h"
#include "rlwe/slot_prime.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

using rlwe::Factor;
using rlwe::kSlotPrime;
using rlwe::reduce_once;

u32 inverse_of(u32 value) {
  static const std::vector<u32> inverses = [] {
    std::vector<u32> table(kSlotPrime, 1);
    for (u32 i = 2; i < kSlotPrime; ++i) {
      table[i] = rlwe::product_mod(kSlotPrime - kSlotPrime / i, table[kSlotPrime % i], kSlotPrime);
    }
    return table;
  }();
  return inverses[value];
}

void add_multiple(u32* sum, const u32* term, size_t count, Factor factor) {
  simd::for_each(count,
                 [=](size_t i) { sum[i] = reduce_once(sum[i] + factor(term[i]), kSlotPrime); });
}

void copy_multiple(u32* out, const u32* in, size_t count, Factor factor) {
  simd::for_each(count, [=](size_t i) { out[i] = factor(in[i]); });
}

}  // namespace

BandSystem::BandSystem(size_t cells, size_t columns)
    : cells_(cells),
      columns_(columns),
      rows_(cells * row_words()),
      has_row_(cells),
      scratch_(cells + row_words()) {}

bool BandSystem::add(size_t start, const Band& band, const u32* values) {
  u32* coefficients = scratch_.data();
  u32* rest = coefficients + cells_ + kBand;
  std::ranges::copy(band, coefficients + start);
  std::copy_n(values, columns_, rest);
  for (size_t cell = start; cell < cells_; ++cell) {
    u32* row = &rows_[cell * row_words()];
    const u32 leading = coefficients[cell];
    if (leading != 0 && !has_row_[cell]) {
      const Factor normalise(inverse_of(leading), kSlotPrime);
      copy_multiple(row, coefficients + cell, kBand, normalise);
      copy_multiple(row + kBand, rest, columns_, normalise);
      has_row_[cell] = true;
      return true;
    }
    if (leading != 0) {
      const Factor cancel(kSlotPrime - leading, kSlotPrime);
      add_multiple(coefficients + cell, row, kBand, cancel);
      add_multiple(rest, row + kBand, columns_, cancel);
    }
    coefficients[cell + kBand] = 0;
  }
  return false;
}

// The columns take turns, so that none waits for the cell that it has just written.
void BandSystem::solve(std::span<u32* const> targets) const {
  const size_t stride = cells_ + kBand;
  Buffer<u32> solution(columns_ * stride, 0);
  for (size_t cell = cells_; cell-- > 0;) {
    if (!has_row_[cell]) continue;
    simd::vectorised(
        [stride, columns = columns_, row = &rows_[cell * row_words()], first = &solution[cell]] {
          for (size_t column = 0; column < columns; ++column) {
            u32* x = first + column * stride;
            u64 known = 0;
            for (size_t i = 0; i < kBand; ++i) known += u64{row[i]} * x[i];
            const auto negated = static_cast<u32>(kSlotPrime - known % kSlotPrime);
            x[0] = reduce_once(row[kBand + column] + negated, kSlotPrime);
          }
        });
  }
  for (size_t column = 0; column < columns_; ++column) {
    std::copy_n(&solution[column * stride], cells_, targets[column]);
  }
}

}  // namespace obliq
