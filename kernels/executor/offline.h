// The offline phase: each lane makes its jobs' correlations, on a thread of its own.
#pragma once

#include <atomic>

#include "correlations/link_cost.h"
#include "executor/ot_supply.h"

namespace obliq {

class OfflineSchedule {
 public:
  OfflineSchedule() = default;
  // With `few_bytes`, OTs come from Ferret where that saves traffic. With `joins`, small jobs share
  // their exchanges: a block of runs has thousands of them.
  OfflineSchedule(std::span<const Correlations> needed, bool few_bytes, bool joins = false);

  // The schedule of that many queries at once. They run side by side, on more lanes, and share
  // Ferret's secrets.
  OfflineSchedule together(size_t queries, ot::Backend backend) const;

  transport::Traffic traffic() const { return supply_.traffic(); }
  // Each instruction's share of that, without frame headers.
  std::vector<size_t> bytes_by_instruction() const;

  // Of the jobs that may run at one time.
  size_t scratch_bytes() const;
  double price(const LinkCost& link) const;

  // Each call needs kStreams unused stream numbers, from `first_stream` on.
  static constexpr u64 kStreams = transport::kLanes + 1;
  // Fills `stock`, which is as `needed` was, once for each query. `progress` rises from 0 to 1.
  void generate(std::span<Correlations> stock, transport::Channel& channel, const ot::Seeds& seeds,
                u64 first_stream, std::atomic<double>& progress) const;

 private:
  size_t instructions_ = 0;
  bool few_bytes_ = false;
  bool joins_ = false;
  std::vector<LanePlan> lanes_;
  OtSupply supply_;
};

}  // namespace obliq
