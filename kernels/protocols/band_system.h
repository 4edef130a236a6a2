// Linear equations modulo a slot prime, each with its non-zero coefficients in one short band.
// Elimination keeps that form, so solving takes time linear in the number of equations.
#pragma once

#include <vector>

#include "base/buffer.h"
#include "primitives/random.h"
#include "rlwe/slot_prime.h"

namespace obliq {

inline constexpr size_t kBand = 64;
using Band = std::array<u32, kBand>;

// The places at which a band may start. With few cells, it is as long as they are.
constexpr size_t band_starts(size_t cells) { return cells - std::min(cells, kBand) + 1; }

template <u32 kPrime>
class BandSystem {
 public:
  static constexpr u32 to_residue(u32 random) {
    return static_cast<u32>((u64{random} * kPrime) >> 32);
  }
  static Band draw_band(Prg& stream, size_t cells);
  // A bound on the chance that the random equations of some keys are dependent. Each of `keys` is
  // among them with probability `share`. They are dealt to `ways` systems in turn, in the order of
  // their starts.
  static double failure(size_t keys, double share, size_t cells, size_t ways = 1);

  // `cells` unknowns, for each of `columns` right-hand sides.
  BandSystem(size_t cells, size_t columns);

  // Requires that sum(band[i] * x[column][start + i]) = values[column]. The band must be 0 past
  // the last cell. Returns false, and adds nothing, if it depends on the earlier ones.
  [[nodiscard]] bool add(size_t start, const Band& band, const u32* values);
  // Writes the cells of each column to its target. Those that no equation fixes are 0.
  void solve(std::span<u32* const> targets) const;

 private:
  size_t row_words() const { return kBand + columns_; }

  size_t cells_;
  size_t columns_;
  // For each cell, an equation whose band starts there with a 1: the band, and then the values.
  Buffer<u32> rows_;
  std::vector<bool> has_row_;
  Buffer<u32> scratch_;
};

}  // namespace obliq
