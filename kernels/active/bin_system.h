// The linear system of one bin. Each item has a random row of bits, and stands for the XOR of the
// cells that its row selects.
#pragma once

#include <bit>

#include "active/bin_sizes.h"
#include "simd/dispatch.h"

namespace obliq::active {

struct alignas(64) BinRow {
  static constexpr size_t kWords = BinSizes::kMostCells / 64;
  u64 words[kWords];
};

// Adds to `cells` a solution in which row i stands for values[i]. The rows must be 0 past the last
// cell. Overwrites the rows and values, and returns false if the rows are dependent.
[[nodiscard]] inline bool add_solution(std::span<BinRow> rows, Block* values, Block* cells) {
  using Half [[gnu::vector_size(sizeof(BinRow) / 2), gnu::may_alias]] = u64;
  std::vector<size_t> pivots;
  for (size_t i = 0; i < rows.size(); ++i) {
    const BinRow pivot = rows[i];
    const size_t word = std::ranges::find_if(pivot.words, std::identity()) - pivot.words;
    if (word == BinRow::kWords) return false;
    const int bit = std::countr_zero(pivot.words[word]);
    pivots.push_back(64 * word + bit);
    const Block value = values[i];
    // The loop loads the row itself: GCC would pass a captured one in registers that only the
    // vector path has.
    simd::vectorised([=] {
      const Half low = reinterpret_cast<const Half*>(&rows[i])[0];
      const Half high = reinterpret_cast<const Half*>(&rows[i])[1];
      for (size_t other = 0; other < rows.size(); ++other) {
        const u64 mask = spread(rows[other].words[word] >> bit);
        reinterpret_cast<Half*>(&rows[other])[0] ^= low & mask;
        reinterpret_cast<Half*>(&rows[other])[1] ^= high & mask;
        values[other] ^= value & mask;
      }
    });
    // The loop has cancelled the pivot's own equation too.
    rows[i] = pivot;
    values[i] = value;
  }
  for (size_t i = 0; i < rows.size(); ++i) cells[pivots[i]] ^= values[i];
  return true;
}

// Gives what a row stands for, from a table of the sums of each four cells.
class BinReader {
 public:
  BinReader(const Block* cells, size_t count) : words_(ceil_div(count, 64)) {
    for (size_t group = 0; group < words_ * kGroupsInWord; ++group) {
      Block* const sums = sums_[group];
      sums[0] = Block{};
      for (size_t bit = 0; bit < kGroup; ++bit) {
        const size_t place = group * kGroup + bit;
        const Block cell = place < count ? cells[place] : Block{};
        const size_t known = size_t{1} << bit;
        for (size_t i = 0; i < known; ++i) sums[known + i] = sums[i] ^ cell;
      }
    }
  }

  Block read(const BinRow& row) const {
    Block sum{};
    for (size_t word = 0; word < words_; ++word) {
#pragma GCC unroll 16
      for (size_t i = 0; i < kGroupsInWord; ++i) {
        sum ^= sums_[word * kGroupsInWord + i][(row.words[word] >> (kGroup * i)) % kSums];
      }
    }
    return sum;
  }

 private:
  static constexpr size_t kGroup = 4;
  static constexpr size_t kSums = size_t{1} << kGroup;
  static constexpr size_t kGroupsInWord = 64 / kGroup;

  size_t words_;
  Block sums_[BinSizes::kMostCells / kGroup][kSums];
};

}  // namespace obliq::active
