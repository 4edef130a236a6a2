#include "primitives/buckets.h"

#include "primitives/random.h"

namespace obliq {

Buckets::Buckets(size_t rows, size_t count) : homes_(rows), contents_(count) {
  const Words hashes = Prg(Block{rows, count}).draw<u64>(3 * rows);
  for (size_t row = 0; row < rows; ++row) {
    auto& [first, second, third] = homes_[row];
    first = hashes[3 * row] % count;
    second = hashes[3 * row + 1] % (count - 1);
    third = hashes[3 * row + 2] % (count - 2);
    // Skipping the earlier ones draws without replacement.
    second += static_cast<u32>(second >= first);
    third += static_cast<u32>(third >= std::min(first, second));
    third += static_cast<u32>(third >= std::max(first, second));
    for (const u32 bucket : homes_[row]) contents_[bucket].push_back(static_cast<u32>(row));
  }
  for (const auto& bucket : contents_) capacity_ = std::max(capacity_, bucket.size());
}

// A breadth-first search for the shortest chain of evictions, which makes this a full matching.
std::optional<std::vector<size_t>> Buckets::place(std::span<const size_t> wanted) const {
  std::vector<size_t> served(count(), kEmpty);
  for (const size_t row : wanted) {
    if (std::ranges::any_of(homes_[row], [&](u32 home) { return served[home] == row; })) continue;
    std::vector<size_t> previous(count(), kEmpty);
    std::vector<size_t> queue(homes_[row].begin(), homes_[row].end());
    for (const size_t home : queue) previous[home] = home;
    size_t next = 0;
    for (; next < queue.size() && served[queue[next]] != kEmpty; ++next) {
      for (const u32 home : homes_[served[queue[next]]]) {
        if (previous[home] != kEmpty) continue;
        previous[home] = queue[next];
        queue.push_back(home);
      }
    }
    if (next == queue.size()) return std::nullopt;
    size_t bucket = queue[next];
    for (; previous[bucket] != bucket; bucket = previous[bucket])
      served[bucket] = served[previous[bucket]];
    served[bucket] = row;
  }
  return served;
}

}  // namespace obliq
