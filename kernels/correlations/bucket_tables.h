// FABLE's server set-up: a fresh OPRF key, and a table's rows arranged by their hashes under it.
//
// Gives:   the server the key, and for each bucket a cuckoo table of the rows that lie in it.
// Costs:   no traffic. The server encrypts each row's id, and places it `homes` times.
// Reveals: nothing. A key under which a bucket overflows is replaced. The dummies are placed too,
//          so that treats all the OPRF's inputs alike, and their hashes say nothing about them.
//          Sparse ids cannot all be placed, so there an overflow counts as a failure of the query.
#pragma once

#include "correlations/correlation.h"
#include "primitives/buckets.h"
#include "primitives/ciphers.h"

namespace obliq {

// A bucket's table has three parts, and a row lies in one of them. Each part is a lane of the PIR.
struct Hashing {
  static constexpr u32 kParts = 3;

  Cipher::Kind cipher;
  u32 rows;
  u32 dummies;  // they follow the rows, and their places stay empty; none for sparse ids
  u32 buckets;
  u32 homes;      // the buckets of a row: 3, or one for each id of a smaller batch
  u32 positions;  // in one part

  struct Places {
    Homes buckets;
    Homes positions;  // one for each part
  };

  u32 items() const { return rows + dummies; }
  size_t lanes() const { return size_t{kParts} * buckets; }

  // A bound on the chance that some bucket's table overflows under one key.
  double overflow() const;

  Places places(u128 hash) const {
    Places drawn{};
    for (u32& position : drawn.positions) position = draw_below(hash, positions);
    for (u32 home = 0; home < homes; ++home) drawn.buckets[home] = draw_below(hash, buckets - home);
    drawn.buckets = without_replacement(drawn.buckets);
    for (u32 unused = homes; unused < 3; ++unused) drawn.buckets[unused] = drawn.buckets[0];
    return drawn;
  }
};

class BucketTables : public Correlation {
 public:
  using Ids = std::shared_ptr<const std::vector<u64>>;

  // A row's id is its number, unless the server gives `ids`.
  explicit BucketTables(const Hashing& hashing, Ids ids = nullptr)
      : hashing_(hashing), ids_(std::move(ids)) {}

  size_t units() const override { return 1; }
  size_t units_per_job() const override { return 1; }
  JobCost job_cost(size_t /*first*/, size_t /*count*/) const override {
    return {{}, 0, 1, kEffortPerPlacement * hashing_.homes * hashing_.items()};
  }
  size_t online_bytes() const override { return 0; }
  size_t stock_bytes() const override {
    return hashing_.lanes() * hashing_.positions * sizeof(u32) +
           2 * sizeof(Homes) * hashing_.items();
  }
  void allocate(Role /*role*/) override {}
  // Throws PlanError if the tables overflow under every key that it tries.
  void generate(Lane& lane, size_t first, size_t count) override;

  // Empty for the client.
  const std::vector<u128>& round_keys() const { return round_keys_; }
  std::span<const u64> ids() const { return ids_ ? *ids_ : std::span<const u64>(); }
  // For each lane, the row at this position, or kNoItem.
  const u32* rows_at(size_t position) const { return &rows_[position * hashing_.lanes()]; }

 private:
  static constexpr size_t kEffortPerPlacement = 512;  // in multiplications

  bool try_new_key();

  Hashing hashing_;
  Ids ids_;
  std::vector<u128> round_keys_;
  Buffer<u32> rows_;
};

}  // namespace obliq
