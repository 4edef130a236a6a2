// Cuckoo hashing: every item has three homes, and must get one of them for itself.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "simd/kernels.h"

namespace obliq {

using Homes = std::array<u32, 3>;
inline constexpr u32 kNoItem = ~u32{0};

// Takes a number below `count` off the top of a uniform fraction, and leaves the rest. Several
// draws are together within (the product of their counts) / 2^128 of uniform.
constexpr u32 draw_below(u128& fraction, u32 count) {
  const u128 low = u128{static_cast<u64>(fraction)} * count;
  const u128 high = (fraction >> 64) * count + (low >> 64);
  fraction *= count;
  return static_cast<u32>(high >> 64);
}

// From draws below count, count - 1 and count - 2, to three distinct numbers below count.
constexpr Homes without_replacement(Homes draws) {
  auto [first, second, third] = draws;
  second += static_cast<u32>(second >= first);
  third += static_cast<u32>(third >= std::min(first, second));
  third += static_cast<u32>(third >= std::max(first, second));
  return {first, second, third};
}

// Three distinct places of `count`, which is at least 3.
constexpr Homes three_places(u128& hash, u32 count) {
  return without_replacement(
      {draw_below(hash, count), draw_below(hash, count - 1), draw_below(hash, count - 2)});
}

// The item in each place, or kNoItem. Fails only if no placement exists.
std::optional<std::vector<u32>> place_items(std::span<const Homes> items, size_t places);

// Every row of a table lies in three distinct buckets, by a public hash.
class Buckets {
 public:
  static constexpr size_t kEmpty = ~size_t{0};

  // Needs at least three buckets.
  Buckets(size_t rows, size_t count);

  size_t count() const { return contents_.size(); }
  size_t capacity() const { return capacity_; }
  // In ascending order.
  const std::vector<u32>& rows_in(size_t bucket) const { return contents_[bucket]; }

  // Computed anew, since a table of them would show a secret row through the cache.
  Homes homes_of(size_t row) const;

  // The row that each bucket serves, or kEmpty. Fails only if no placement exists.
  std::optional<std::vector<size_t>> place(std::span<const size_t> wanted) const;

 private:
  Homes homes_from(const u64* hashes) const;

  simd::AesKey hash_;
  std::vector<std::vector<u32>> contents_;
  size_t capacity_ = 0;
};

}  // namespace obliq
