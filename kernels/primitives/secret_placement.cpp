#include "primitives/secret_placement.h"

#include <numeric>
#include <utility>

namespace obliq {
namespace {

// The empty assembly keeps the compiler from turning the mask into a branch.
u32 mask_if(bool condition) {
  u32 mask = 0 - static_cast<u32>(condition);
  asm("" : "+r"(mask));
  return mask;
}

u32 pick(u32 mask, u32 if_set, u32 otherwise) { return otherwise ^ ((if_set ^ otherwise) & mask); }

// For each key, the first one that equals it.
std::vector<u32> first_equals(std::span<const Block> keys) {
  std::vector<u32> firsts(keys.size());
  std::iota(firsts.begin(), firsts.end(), 0);
  for (u32 key = 0; key < keys.size(); ++key) {
    for (u32 earlier = key; earlier-- > 0;) {
      const Block difference = keys[key] ^ keys[earlier];
      firsts[key] = pick(mask_if((difference[0] | difference[1]) == 0), earlier, firsts[key]);
    }
  }
  return firsts;
}

// The search of `place_items`, run for its worst case. Steps that are not needed work on a place
// and an item that stand for nothing.
class Matching {
 public:
  Matching(std::vector<Homes> homes, u32 places)
      : homes_(std::move(homes)),
        nothing_(static_cast<u32>(homes_.size())),
        nowhere_(places),
        held_(places + 1, nothing_),
        visited_for_(places + 1, nothing_),
        queue_(3 * homes_.size() + 1) {
    homes_.push_back({nowhere_, nowhere_, nowhere_});
  }

  // Returns a mask that is set if the item found a place.
  u32 insert(u32 item) {
    u32 gap = search(item);
    const u32 found = mask_if(queue_[gap].place != nowhere_);
    for (u32 step = 0; step <= item; ++step) {
      const Visit visit = queue_[gap];
      const u32 mover = pick(mask_if(visit.from == 0), item, held_[queue_[visit.from].place]);
      held_[visit.place] = mover;
      gap = visit.from;
    }
    held_[nowhere_] = nothing_;
    return found;
  }

  u32 item_in(u32 place) const { return held_[place]; }

 private:
  struct Visit {
    u32 place;
    u32 from;  // an earlier visit, whose item can move here; 0 for the new item
  };

  // Returns the first visit of an empty place, or 0. All visits before it are of full places, of
  // which there are at most `item`.
  u32 search(u32 item) {
    visited_for_[nowhere_] = item;
    queue_[0] = {nowhere_, 0};
    u32 gap = 0;
    u32 end = 1;
    for (u32 step = 0; step <= item; ++step) {
      const u32 source = pick(mask_if(step < end), queue_[step].place, nowhere_);
      for (const u32 place : homes_[step == 0 ? item : held_[source]]) {
        const u32 fresh = mask_if(std::exchange(visited_for_[place], item) != item);
        queue_[end] = {place, step};
        gap |= end & fresh & mask_if(held_[place] == nothing_) & mask_if(gap == 0);
        end -= fresh;
      }
    }
    return gap;
  }

  std::vector<Homes> homes_;
  u32 nothing_;
  u32 nowhere_;
  std::vector<u32> held_;
  std::vector<u32> visited_for_;
  std::vector<Visit> queue_;
};

}  // namespace

SecretPlacement place_secretly(std::span<const Block> keys, std::span<const Homes> homes,
                               u32 count) {
  const auto items = static_cast<u32>(keys.size());
  const std::vector<u32> firsts = first_equals(keys);
  // A repeat lives in a place of its own, beyond the real ones.
  std::vector<Homes> own_homes(homes.begin(), homes.end());
  for (u32 item = 0; item < items; ++item) {
    for (u32& home : own_homes[item])
      home = pick(mask_if(firsts[item] == item), home, count + item);
  }
  Matching matching(std::move(own_homes), count + items);
  u32 complete = mask_if(true);
  for (u32 item = 0; item < items; ++item) complete &= matching.insert(item);

  std::vector<u32> place_of(items + 1);
  for (u32 place = 0; place < count; ++place) place_of[matching.item_in(place)] = place;
  SecretPlacement placement{std::vector<u32>(items), complete != 0};
  for (u32 item = 0; item < items; ++item) {
    placement.places[item] = pick(complete, place_of[firsts[item]], count);
  }
  return placement;
}

}  // namespace obliq
