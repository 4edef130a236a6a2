#include "protocols/band_system.h"

#include <cmath>

#include "rlwe/modular.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

using rlwe::Factor;
using rlwe::reduce_once;

template <u32 kPrime>
u32 inverse_of(u32 value) {
  static const std::vector<u32> inverses = [] {
    std::vector<u32> table(kPrime, 1);
    for (u32 i = 2; i < kPrime; ++i) {
      table[i] = rlwe::product_mod(kPrime - kPrime / i, table[kPrime % i], kPrime);
    }
    return table;
  }();
  return inverses[value];
}

template <u32 kPrime>
void add_multiple(u32* sum, const u32* term, size_t count, Factor factor) {
  simd::for_each(count, [=](size_t i) { sum[i] = reduce_once(sum[i] + factor(term[i]), kPrime); });
}

void copy_multiple(u32* out, const u32* in, size_t count, Factor factor) {
  simd::for_each(count, [=](size_t i) { out[i] = factor(in[i]); });
}

}  // namespace

template <u32 kPrime>
Band BandSystem<kPrime>::draw_band(Prg& stream, size_t cells) {
  Band band{};
  stream.fill(band.data(), std::min(cells, kBand) * sizeof(u32));
  simd::for_each(kBand, [out = band.data()](size_t i) { out[i] = to_residue(out[i]); });
  return band;
}

// A smallest dependent set covers an interval of some L cells. If K bands lie within it, a system
// gets k <= (K + ways - 1) / ways of them. One of their combinations vanishes with probability at
// most min(1, p^(k - L)), and that is at most e^(s(K - room)), with room = ways * (L - 1) + 1, for
// any s from 0 to ln p / ways. The mean of that over a binomial K is convex in s.
template <u32 kPrime>
double BandSystem<kPrime>::failure(size_t keys, double share, size_t cells, size_t ways) {
  // Hashing to residues favours none by more than 2^-14.
  const double steepest = (std::log(kPrime) - 0x1p-14) / static_cast<double>(ways);
  const size_t starts = band_starts(cells);
  const auto count = static_cast<double>(keys);
  double sum = 0;
  // `inside` counts the starts of the bands that lie within an interval.
  for (size_t inside = 1; inside <= starts; ++inside) {
    const auto room = static_cast<double>(ways * (cells - starts + inside - 1) + 1);
    const double chance = share / static_cast<double>(starts) * static_cast<double>(inside);
    const double best =
        room < count ? std::log(room * (1 - chance) / (chance * (count - room))) : steepest;
    const double slope = std::clamp(best, 0.0, steepest);
    sum += static_cast<double>(starts - inside + 1) *
           std::exp(count * std::log1p(chance * std::expm1(slope)) - slope * room);
  }
  return static_cast<double>(ways) * sum;
}

template <u32 kPrime>
BandSystem<kPrime>::BandSystem(size_t cells, size_t columns)
    : cells_(cells),
      columns_(columns),
      rows_(cells * row_words()),
      has_row_(cells),
      scratch_(cells + row_words()) {}

template <u32 kPrime>
bool BandSystem<kPrime>::add(size_t start, const Band& band, const u32* values) {
  u32* coefficients = scratch_.data();
  u32* rest = coefficients + cells_ + kBand;
  std::ranges::copy(band, coefficients + start);
  std::copy_n(values, columns_, rest);
  for (size_t cell = start; cell < cells_; ++cell) {
    u32* row = &rows_[cell * row_words()];
    const u32 leading = coefficients[cell];
    if (leading != 0 && !has_row_[cell]) {
      const Factor normalise(inverse_of<kPrime>(leading), kPrime);
      copy_multiple(row, coefficients + cell, kBand, normalise);
      copy_multiple(row + kBand, rest, columns_, normalise);
      has_row_[cell] = true;
      return true;
    }
    if (leading != 0) {
      const Factor cancel(kPrime - leading, kPrime);
      add_multiple<kPrime>(coefficients + cell, row, kBand, cancel);
      add_multiple<kPrime>(rest, row + kBand, columns_, cancel);
    }
    coefficients[cell + kBand] = 0;
  }
  return false;
}

// The columns take turns, so that none waits for the cell that it has just written.
template <u32 kPrime>
void BandSystem<kPrime>::solve(std::span<u32* const> targets) const {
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
            const auto negated = static_cast<u32>(kPrime - known % kPrime);
            x[0] = reduce_once(row[kBand + column] + negated, kPrime);
          }
        });
  }
  for (size_t column = 0; column < columns_; ++column) {
    std::copy_n(&solution[column * stride], cells_, targets[column]);
  }
}

template class BandSystem<rlwe::kSlotPrime>;
template class BandSystem<rlwe::kSetPrime>;

}  // namespace obliq
