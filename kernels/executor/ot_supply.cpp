#include "executor/ot_supply.h"

#include "correlations/link_cost.h"
#include "ot/emp_ferret.h"

namespace obliq {
namespace {

using ot::Backend;
using transport::Traffic;

ot::Counts whole_units(ot::Counts ots, size_t unit) {
  return {ceil_div(ots.client, unit), ceil_div(ots.server, unit)};
}

}  // namespace

OtSupply OtSupply::choose(std::span<const LanePlan> lanes, Backend backend, bool few_bytes) {
  const LinkCost& link = link_cost(few_bytes);
  const bool is_compact = link.of(kCompactOt) < link.of(kFastOt);
  OtSupply plain(lanes, Backend::kSoftSpoken, is_compact ? ot::Field::kCompact : ot::Field::kFast);
  if (plain.ot_bytes_ == 0 || backend == Backend::kSoftSpoken) return plain;
  const bool is_free = backend == Backend::kAutomatic;
  OtSupply silent(lanes, is_free ? Backend::kFerret : backend, ot::Field::kCompact);
  size_t count = 0;
  for (const LanePlan& lane : lanes) count += lane.ots.client + lane.ots.server;
  const auto price = [&](const OtSupply& supply, const OtCost& each) {
    return link.byte * static_cast<double>(supply.traffic_.bytes) +
           link.work * each.work * static_cast<double>(count);
  };
  const bool pays = price(silent, kSilentOt) < price(plain, is_compact ? kCompactOt : kFastOt);
  return is_free && !pays ? plain : silent;
}

OtSupply::OtSupply(std::span<const LanePlan> lanes, Backend backend, ot::Field field)
    : backend_(backend), field_(field) {
  ot::Counts trees;
  for (const LanePlan& lane : lanes) {
    first_trees_.push_back(trees);
    for (const Role role : kRoles) trees[role] += ceil_div(lane.ots[role], ot::Ferret::kUnit);
  }
  trees_ = std::max(trees.client, trees.server);
  const Traffic secrets =
      backend == Backend::kFerret ? ot::Ferret::secrets_traffic(trees_) : Traffic{};

  ot_bytes_ = secrets.bytes;
  for (const LanePlan& lane : lanes) {
    const Traffic own = lane_traffic(lane);
    ot_bytes_ += own.bytes;
    traffic_.bytes += own.rounds * transport::kExchangeOverhead;
    for (const Job& job : lane.jobs) traffic_.bytes += job.cost.bytes;
    const size_t before = &lane == &lanes.front() ? secrets.rounds : 0;
    traffic_.rounds = std::max(traffic_.rounds, before + own.rounds);
  }
  traffic_.bytes += ot_bytes_;
}

size_t OtSupply::unit() const {
  if (backend_ == Backend::kEmp) return ot::emp_unit();
  return backend_ == Backend::kFerret ? ot::Ferret::kUnit : ot::SoftSpoken::kUnit;
}

// A job refills only if it needs more than the earlier ones left over from their whole units.
Traffic OtSupply::lane_traffic(const LanePlan& lane) const {
  Traffic traffic;
  if (backend_ == Backend::kEmp) traffic = ot::emp_traffic(lane.ots);
  if (backend_ == Backend::kFerret) {
    traffic = {ot::Ferret::bytes_for(whole_units(lane.ots, unit())), 1};
  }
  ot::Counts used;
  for_each_group(lane.jobs, [&](std::span<const Job> /*jobs*/, const JobCost& cost) {
    const ot::Counts made = whole_units(used, unit());
    for (const Role role : kRoles) used[role] += cost.ots[role];
    ot::Counts refill = whole_units(used, unit());
    for (const Role role : kRoles) refill[role] -= made[role];
    traffic.rounds += cost.exchanges + (refill == ot::Counts{} ? 0 : 1);
    if (backend_ == Backend::kSoftSpoken)
      traffic.bytes += ot::SoftSpoken::bytes_for(refill, field_);
  });
  return traffic;
}

std::vector<ot::LpnSecret> OtSupply::make_secrets(transport::Channel& channel,
                                                  const ot::Seeds& seeds, u64 stream) const {
  if (backend_ != Backend::kFerret) return {};
  Flight flight(channel, 0);
  ot::SoftSpoken base(seeds, stream);
  return ot::Ferret::make_secrets(flight, seeds, base, trees_);
}

std::unique_ptr<ot::CotSource> OtSupply::extension(size_t lane, ot::Counts ots, Flight& flight,
                                                   const ot::Seeds& seeds, ot::SoftSpoken& base,
                                                   std::span<const ot::LpnSecret> secrets) const {
  if (backend_ == Backend::kEmp) return ot::emp_ferret(flight, seeds, base, ots);
  if (backend_ != Backend::kFerret) return nullptr;
  return std::make_unique<ot::Ferret>(ot::Ferret::for_trees(
      flight, seeds, base, secrets, first_trees_[lane], whole_units(ots, unit())));
}

}  // namespace obliq
