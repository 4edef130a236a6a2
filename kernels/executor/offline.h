// The offline phase: correlations are cut into jobs, and the jobs dealt to lanes that run side by
// side. While one lane waits for the peer another computes, so both parties stay busy. The deal
// depends on the plan alone, never on either party's cores.
#pragma once

#include <atomic>

#include "correlations/correlation.h"

namespace obliq {
namespace ot {
struct LpnSecret;
}

class OfflineSchedule {
 public:
  OfflineSchedule() = default;
  // With `few_bytes`, OTs come from Ferret where that saves traffic.
  OfflineSchedule(std::span<const Correlations> needed, bool few_bytes);

  // The schedule of that many queries at once. They run side by side, on more lanes, and share
  // Ferret's secrets.
  OfflineSchedule together(size_t queries, ot::Backend backend) const;

  transport::Traffic traffic() const { return traffic_; }
  // One instruction's share of that, without frame headers.
  size_t bytes_of(size_t instruction) const;

  // Each call needs kStreams unused stream numbers, from `first_stream` on.
  static constexpr u64 kStreams = transport::kLanes + 1;
  // Fills `stock`, which is as `needed` was, once for each query. `progress` rises from 0 to 1.
  void generate(std::span<Correlations> stock, transport::Channel& channel, const ot::Seeds& seeds,
                u64 first_stream, std::atomic<double>& progress) const;

 private:
  struct Job {
    size_t instruction;
    size_t correlation;
    size_t first;
    size_t count;
    JobCost cost;
    size_t effort;  // about nanoseconds
  };
  struct LanePlan {
    std::vector<Job> jobs;
    size_t effort = 0;
    ot::Counts ots;
    ot::Counts first_tree;
  };
  struct Usage {
    size_t ots = 0;
    size_t bytes = 0;
  };

  void deal(std::vector<Job> jobs, size_t lanes);
  void choose(ot::Backend backend);
  ot::Field field_for(ot::Backend backend) const;
  // Returns the traffic, and sets each lane's first tree.
  transport::Traffic plan_ots(ot::Backend backend);
  // Null for SoftSpoken, which is `base` itself.
  std::unique_ptr<ot::CotSource> extension(const LanePlan& plan, Flight& flight,
                                           const ot::Seeds& seeds, ot::SoftSpoken& base,
                                           std::span<const ot::LpnSecret> secrets) const;

  std::vector<LanePlan> lanes_;
  std::vector<Usage> usage_;
  size_t effort_ = 0;
  size_t total_ots_ = 0;
  size_t ot_bytes_ = 0;
  bool few_bytes_ = false;
  ot::Backend backend_ = ot::Backend::kSoftSpoken;
  size_t trees_ = 0;  // in the busier direction
  transport::Traffic traffic_;
};

}  // namespace obliq
