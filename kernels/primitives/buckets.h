// Cuckoo hashing for batch PIR. Every row of a table lies in three distinct buckets, by a public
// hash, and the client finds each wanted row a bucket of its own.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/types.h"

namespace obliq {

class Buckets {
 public:
  static constexpr size_t kEmpty = ~size_t{0};

  // Needs at least three buckets.
  Buckets(size_t rows, size_t count);

  size_t count() const { return contents_.size(); }
  size_t capacity() const { return capacity_; }
  // In ascending order.
  const std::vector<u32>& rows_in(size_t bucket) const { return contents_[bucket]; }

  // The row that each bucket serves, or kEmpty. Fails only if no placement exists.
  std::optional<std::vector<size_t>> place(std::span<const size_t> wanted) const;

 private:
  std::vector<std::array<u32, 3>> homes_;
  std::vector<std::vector<u32>> contents_;
  size_t capacity_ = 0;
};

}  // namespace obliq
