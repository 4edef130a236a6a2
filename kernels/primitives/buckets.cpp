#include "primitives/buckets.h"

#include <bit>

#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {

// A breadth-first search for the shortest chain of evictions, which makes this a full matching.
std::optional<std::vector<u32>> place_items(std::span<const Homes> items, size_t places) {
  struct Visit {
    u32 place;
    u32 from;  // an earlier visit, whose item can move here
  };
  std::vector<u32> held(places, kNoItem);
  std::vector<u32> visited_for(places, kNoItem);
  std::vector<Visit> visits;
  for (u32 item = 0; item < items.size(); ++item) {
    visits.clear();
    const auto reaches_a_gap = [&](u32 mover, u32 from) {
      for (const u32 place : items[mover]) {
        if (std::exchange(visited_for[place], item) == item) continue;
        visits.push_back({place, from});
        if (held[place] == kNoItem) return true;
      }
      return false;
    };
    bool found = reaches_a_gap(item, kNoItem);
    for (u32 next = 0; !found && next < visits.size(); ++next) {
      found = reaches_a_gap(held[visits[next].place], next);
    }
    if (!found) return std::nullopt;
    Visit gap = visits.back();
    for (; gap.from != kNoItem; gap = visits[gap.from]) {
      held[gap.place] = held[visits[gap.from].place];
    }
    held[gap.place] = item;
  }
  return held;
}

Buckets::Buckets(size_t rows, size_t count)
    : hash_(expand_key(Block{rows, count})), contents_(count) {
  const Words hashes = Prg(Block{rows, count}).draw<u64>(3 * rows);
  for (auto& bucket : contents_) bucket.reserve(3 * rows / count * 9 / 8);
  for (size_t row = 0; row < rows; ++row) {
    for (const u32 bucket : homes_from(&hashes[3 * row])) {
      contents_[bucket].push_back(static_cast<u32>(row));
    }
  }
  for (const auto& bucket : contents_) capacity_ = std::max(capacity_, bucket.size());
}

Homes Buckets::homes_from(const u64* hashes) const {
  const auto draw = [&](size_t i) { return static_cast<u32>(hashes[i] % (count() - i)); };
  return without_replacement({draw(0), draw(1), draw(2)});
}

Homes Buckets::homes_of(size_t row) const {
  std::array<Block, 2> blocks{};
  simd::kernels().aes_counter(hash_, 0, 3 * row / 2, blocks.data(), blocks.size());
  return homes_from(std::bit_cast<std::array<u64, 4>>(blocks).data() + row % 2);
}

std::optional<std::vector<size_t>> Buckets::place(std::span<const size_t> wanted) const {
  std::vector<size_t> rows(wanted.begin(), wanted.end());
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  std::vector<Homes> homes(rows.size());
  std::ranges::transform(rows, homes.begin(), [&](size_t row) { return homes_of(row); });
  const auto held = place_items(homes, count());
  if (!held) return std::nullopt;
  std::vector<size_t> served(count());
  std::ranges::transform(*held, served.begin(),
                         [&](u32 item) { return item == kNoItem ? kEmpty : rows[item]; });
  return served;
}

}  // namespace obliq
