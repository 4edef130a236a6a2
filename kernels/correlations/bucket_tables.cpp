#include "correlations/bucket_tables.h"

#include <atomic>
#include <numeric>

#include "base/parameters.h"
#include "base/threads.h"
#include "primitives/failure_bounds.h"
#include "primitives/random.h"

namespace obliq {
namespace {

constexpr size_t kAhead = 32;
constexpr size_t kHashesAtOnce = 4096;
// Their lanes fill whole cache lines of the arrangement.
constexpr size_t kBucketsAtOnce = 16;

struct Contents {
  Buffer<Homes> slots;                    // of each row, within any bucket
  std::vector<std::vector<u32>> buckets;  // the rows of each
};

Contents distribute(const Hashing& hashing, std::span<const u128> round_keys,
                    std::span<const u64> ids) {
  Contents contents{Buffer<Homes>(hashing.items()), std::vector<std::vector<u32>>(hashing.buckets)};
  const size_t average = size_t{hashing.homes} * hashing.items() / hashing.buckets;
  for (auto& bucket : contents.buckets) bucket.reserve(average + average / 8);
  Buffer<u128> hashes(kHashesAtOnce);
  std::vector<u64> numbers(kHashesAtOnce);
  for (u32 row = 0; row < hashing.items(); ++row) {
    if (row % kHashesAtOnce == 0) {
      const size_t count = std::min<size_t>(kHashesAtOnce, hashing.items() - row);
      std::iota(numbers.begin(), numbers.end(), row);
      const auto next = ids.empty() ? std::span<const u64>(numbers) : ids.subspan(row);
      Cipher::of(hashing.cipher).encrypt(round_keys, next.first(count), {hashes.data(), count});
    }
    const auto [buckets, positions] = hashing.places(hashes[row % kHashesAtOnce]);
    for (u32 part = 0; part < Hashing::kParts; ++part) {
      contents.slots[row][part] = positions[part] * Hashing::kParts + part;
    }
    for (u32 home = 0; home < hashing.homes; ++home) {
      std::vector<u32>& bucket = contents.buckets[buckets[home]];
      bucket.push_back(row);
      // There are too many lists for the processor to see that each grows in order.
      __builtin_prefetch(bucket.data() + std::min(bucket.size() + kAhead / 2, bucket.capacity()));
    }
  }
  return contents;
}

// [position][part]: the row that lies there, or kNoItem.
std::optional<std::vector<u32>> cuckoo_table(const Hashing& hashing, const Contents& contents,
                                             size_t bucket) {
  const std::vector<u32>& rows = contents.buckets[bucket];
  std::vector<Homes> slots(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + kAhead < rows.size()) __builtin_prefetch(&contents.slots[rows[i + kAhead]]);
    slots[i] = contents.slots[rows[i]];
  }
  auto table = place_items(slots, size_t{Hashing::kParts} * hashing.positions);
  if (!table) return table;
  // An empty place reads the last row, so that no branch has to guess.
  for (u32& item : *table) {
    const u32 row = rows.empty() ? 0 : rows[std::min<size_t>(item, rows.size() - 1)];
    item = row | static_cast<u32>(spread((item == kNoItem) | (row >= hashing.rows)));
  }
  return table;
}

}  // namespace

// A load beyond the expected one gets half of what a key may risk. For sparse ids it gets a small
// part of what a query may risk, since a query may have hundreds of lookups.
double Hashing::overflow() const {
  const double overloaded =
      dummies > 0 ? parameters::kOverflowPerKey / 2 : parameters::kQueryFailure / 4096;
  const size_t load =
      failure::largest_load(items(), static_cast<double>(homes) / buckets, overloaded / buckets);
  return overloaded + buckets * failure::parted_homes(load, positions);
}

bool BucketTables::try_new_key() {
  round_keys_ = Cipher::of(hashing_.cipher).whitened_keys(os_random_block(), os_random_block());
  const Contents contents = distribute(hashing_, round_keys_, ids());
  std::atomic<bool> overflowed = false;
  parallel_for(ceil_div(hashing_.buckets, kBucketsAtOnce), [&](size_t task) {
    const size_t first = task * kBucketsAtOnce;
    const size_t end = std::min<size_t>(first + kBucketsAtOnce, hashing_.buckets);
    std::vector<std::vector<u32>> tables;
    for (size_t bucket = first; bucket < end && !overflowed; ++bucket) {
      auto table = cuckoo_table(hashing_, contents, bucket);
      if (table) tables.push_back(std::move(*table));
      if (!table) overflowed = true;
    }
    for (size_t position = 0; position < hashing_.positions; ++position) {
      u32* out = &rows_[position * hashing_.lanes() + first * Hashing::kParts];
      for (const auto& table : tables) {
        out = std::copy_n(&table[position * Hashing::kParts], Hashing::kParts, out);
      }
    }
  });
  return !overflowed;
}

// The empty exchange keeps the client in the offline phase until the server is ready.
void BucketTables::generate(Lane& lane, size_t /*first*/, size_t /*count*/) {
  if (lane.role == Role::kServer) {
    rows_ = Buffer<u32>(hashing_.lanes() * hashing_.positions);
    for (unsigned failures = 1; !try_new_key(); ++failures) {
      if (failures == parameters::kCuckooKeys) {
        throw PlanError("the plan's cuckoo tables are too small for the rows of its lookup");
      }
    }
  }
  lane.flight.exchange();
}

}  // namespace obliq
