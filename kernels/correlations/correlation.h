// Randomness that the two parties make together offline, and that one online round uses up.
//
// Each kind has the same life: construct (cheap; gives the costs), allocate, generate in
// independent jobs, then `send`, one exchange, and `finish`, which takes the object by move.
#pragma once

#include <memory>
#include <vector>

#include "ot/random_ots.h"

namespace obliq {

using transport::Flight;

// Which parties take a part; for a tensor, which of them have a share that is not known to be 0.
using Parties = PerRole<bool>;
inline constexpr Parties kBoth{true, true};

constexpr size_t count_of(Parties parties) {
  return static_cast<size_t>(parties.client) + static_cast<size_t>(parties.server);
}

// In a product, the parties whose share of the left factor meets the peer's share of the right.
constexpr Parties cross_terms(Parties left, Parties right) {
  return {left.client && right.server, left.server && right.client};
}

struct Lane {
  Role role;
  Flight& flight;
  ot::RandomOts& ots;
};

struct JobCost {
  ot::Counts ots;
  size_t bytes = 0;      // both directions, without the OTs' own traffic and frame headers
  size_t exchanges = 0;  // without the refill of OTs, of which a job has at most one
  size_t multiplications = 0;
  size_t scratch_bytes = 0;  // while it runs, where a plan can make that large
};

class Correlation {
 public:
  Correlation() = default;
  Correlation(Correlation&&) = default;
  virtual ~Correlation() = default;

  virtual size_t units() const = 0;
  virtual size_t units_per_job() const = 0;
  virtual JobCost job_cost(size_t first, size_t count) const = 0;
  virtual size_t online_bytes() const = 0;
  virtual size_t stock_bytes() const = 0;
  // A bound on the chance that it comes out wrong.
  virtual double failure() const { return 0; }

  virtual void allocate(Role role) = 0;
  // Jobs on disjoint units may run at the same time.
  virtual void generate(Lane& lane, size_t first, size_t count) = 0;

 protected:
  // Enough to hide the cost of an exchange, and few enough to stay in the cache.
  static constexpr size_t kOtsPerJob = size_t{1} << 14;
};

// The correlations of one instruction, in the order in which it uses them.
class Correlations {
 public:
  template <class Kind>
  void add(Kind correlation) {
    items_.push_back(std::make_unique<Kind>(std::move(correlation)));
  }

  // Those of an instruction that runs inside this one.
  void append(Correlations inner) {
    for (auto& item : inner.items_) items_.push_back(std::move(item));
  }

  template <class Kind>
  Kind take() {
    const std::unique_ptr<Correlation> item = std::move(items_.at(taken_++));
    return std::move(dynamic_cast<Kind&>(*item));
  }

  const std::vector<std::unique_ptr<Correlation>>& items() const { return items_; }

 private:
  std::vector<std::unique_ptr<Correlation>> items_;
  size_t taken_ = 0;
};

}  // namespace obliq
