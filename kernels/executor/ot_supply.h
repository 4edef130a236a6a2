// Where the lanes of one offline phase get their OTs, and what the phase then moves.
#pragma once

#include "executor/jobs.h"
#include "ot/ferret.h"

namespace obliq {

class OtSupply {
 public:
  OtSupply() = default;
  // The automatic choice is the cheaper one on the link.
  static OtSupply choose(std::span<const LanePlan> lanes, ot::Backend backend, bool few_bytes);

  // Of the whole phase: its jobs, its OTs and its frame headers.
  transport::Traffic traffic() const { return traffic_; }
  size_t ot_bytes() const { return ot_bytes_; }

  ot::Field field() const { return field_; }
  // What all lanes share. Only Ferret has any, and makes them on lane 0 before the others start.
  std::vector<ot::LpnSecret> make_secrets(transport::Channel& channel, const ot::Seeds& seeds,
                                          u64 stream) const;
  // The source of one lane. It is null for SoftSpoken, which is `base` itself.
  std::unique_ptr<ot::CotSource> extension(size_t lane, ot::Counts ots, Flight& flight,
                                           const ot::Seeds& seeds, ot::SoftSpoken& base,
                                           std::span<const ot::LpnSecret> secrets) const;

 private:
  OtSupply(std::span<const LanePlan> lanes, ot::Backend backend, ot::Field field);
  size_t unit() const;
  // One lane's bytes for its OTs without frame headers, and all its rounds.
  transport::Traffic lane_traffic(const LanePlan& lane) const;

  ot::Backend backend_ = ot::Backend::kSoftSpoken;
  ot::Field field_ = ot::Field::kFast;
  std::vector<ot::Counts> first_trees_;  // of each lane
  size_t trees_ = 0;                     // in the busier direction
  size_t ot_bytes_ = 0;
  transport::Traffic traffic_;
};

}  // namespace obliq
