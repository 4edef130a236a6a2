#include "executor/offline.h"

#include <thread>

#include "base/threads.h"
#include "ot/emp_ferret.h"
#include "ot/ferret.h"

namespace obliq {
namespace {

using ot::Backend;
using transport::Traffic;

constexpr size_t kEffortPerLane = 2'000'000;  // less work than this is not worth a thread
constexpr size_t kLanesPerQuery = 16;
constexpr size_t kEmpLanes = 4;  // each holds whole epochs of COTs
constexpr size_t kMaxJobs = size_t{1} << 22;

size_t effort_of(const JobCost& cost) {
  return 10 * (cost.ots.client + cost.ots.server) + 3 * cost.bytes + cost.multiplications / 16 +
         50'000 * (cost.exchanges + 1);
}

ot::Counts whole_units(ot::Counts ots, size_t unit) {
  return {ceil_div(ots.client, unit), ceil_div(ots.server, unit)};
}

size_t unit_of(Backend backend) {
  if (backend == Backend::kEmp) return ot::kEmpUnit;
  return backend == Backend::kFerret ? ot::Ferret::kUnit : ot::SoftSpoken::kUnit;
}

// One lane's bytes for those OTs without frame headers, and the rounds that its source adds.
Traffic source_traffic(Backend backend, ot::Field field, ot::Counts ots) {
  if (backend == Backend::kEmp) return ot::emp_traffic(ots);
  const ot::Counts units = whole_units(ots, unit_of(backend));
  if (backend == Backend::kFerret) return {ot::Ferret::bytes_for(units), 1};
  return {(units.client + units.server) * ot::SoftSpoken::unit_bytes(field), 0};
}

}  // namespace

OfflineSchedule::OfflineSchedule(std::span<const Correlations> needed, bool few_bytes)
    : usage_(needed.size()), few_bytes_(few_bytes) {
  std::vector<Job> jobs;
  for (size_t instruction = 0; instruction < needed.size(); ++instruction) {
    const auto& items = needed[instruction].items();
    for (size_t index = 0; index < items.size(); ++index) {
      const size_t units = items[index]->units();
      // Larger jobs take fewer rounds and fewer RLWE keys.
      const size_t parts = ceil_div(units, items[index]->units_per_job() * (few_bytes ? 8 : 1));
      if (jobs.size() + parts > kMaxJobs) throw PlanError("the plan is too large to prepare");
      for (size_t part = 0; part < parts; ++part) {
        const size_t first = units * part / parts;
        const size_t count = units * (part + 1) / parts - first;
        const JobCost cost = items[index]->job_cost(first, count);
        jobs.push_back({instruction, index, first, count, cost, effort_of(cost)});
        effort_ += jobs.back().effort;
        usage_[instruction].ots += cost.ots.client + cost.ots.server;
        usage_[instruction].bytes += cost.bytes;
      }
    }
    total_ots_ += usage_[instruction].ots;
  }
  deal(std::move(jobs), std::min(kLanesPerQuery, ceil_div(effort_, kEffortPerLane)));
  choose(Backend::kAutomatic);
}

OfflineSchedule OfflineSchedule::together(size_t queries, Backend backend) const {
  OfflineSchedule all;
  std::vector<Job> jobs;
  for (size_t query = 0; query < queries; ++query) {
    for (const LanePlan& lane : lanes_) {
      for (Job job : lane.jobs) {
        job.instruction += all.usage_.size();
        jobs.push_back(job);
      }
    }
    all.usage_.insert(all.usage_.end(), usage_.begin(), usage_.end());
  }
  all.effort_ = queries * effort_;
  all.total_ots_ = queries * total_ots_;
  all.few_bytes_ = few_bytes_;
  const size_t most_lanes = backend == Backend::kEmp ? kEmpLanes : transport::kLanes;
  all.deal(std::move(jobs), std::min(queries * lanes_.size(), most_lanes));
  all.choose(backend);
  return all;
}

void OfflineSchedule::choose(Backend backend) {
  if (backend == Backend::kAutomatic) {
    const bool saves =
        few_bytes_ && plan_ots(Backend::kFerret).bytes < plan_ots(Backend::kSoftSpoken).bytes;
    backend = saves ? Backend::kFerret : Backend::kSoftSpoken;
  }
  backend_ = total_ots_ > 0 ? backend : Backend::kSoftSpoken;
  traffic_ = plan_ots(backend_);
}

ot::Field OfflineSchedule::field_for(Backend backend) const {
  return backend == Backend::kSoftSpoken && !few_bytes_ ? ot::Field::kFast : ot::Field::kCompact;
}

// The largest job first, each to the lane with the least work.
void OfflineSchedule::deal(std::vector<Job> jobs, size_t lanes) {
  lanes_.resize(std::min(lanes, jobs.size()));
  std::ranges::stable_sort(jobs, std::greater{}, &Job::effort);
  for (const Job& job : jobs) {
    LanePlan& lane = *std::ranges::min_element(lanes_, {}, &LanePlan::effort);
    lane.jobs.push_back(job);
    lane.effort += job.effort;
    for (const Role role : kRoles) lane.ots[role] += job.cost.ots[role];
  }
  // The largest jobs are RLWE products, which load the server most. Lanes that start at different
  // points keep both parties busy, and fewer large buffers alive.
  for (size_t i = 0; i < lanes_.size(); ++i) {
    auto& own = lanes_[i].jobs;
    size_t first = 0;
    for (size_t done = 0; done + own[first].effort < lanes_[i].effort * i / lanes_.size();
         ++first) {
      done += own[first].effort;
    }
    std::rotate(own.begin(), own.begin() + static_cast<std::ptrdiff_t>(first), own.end());
  }
}

Traffic OfflineSchedule::plan_ots(Backend backend) {
  const bool ferret = backend == Backend::kFerret;
  ot::Counts trees;
  size_t job_bytes = 0;
  size_t first_lane_rounds = 0;
  size_t most_rounds = 0;
  ot_bytes_ = 0;
  for (LanePlan& lane : lanes_) {
    const Traffic source = source_traffic(backend, field_for(backend), lane.ots);
    ot_bytes_ += source.bytes;
    lane.first_tree = trees;
    for (const Role role : kRoles) trees[role] += ceil_div(lane.ots[role], ot::Ferret::kUnit);
    size_t rounds = source.rounds;
    ot::Counts used;
    for (const Job& job : lane.jobs) {
      const ot::Counts units = whole_units(used, unit_of(backend));
      for (const Role role : kRoles) used[role] += job.cost.ots[role];
      const bool refills = whole_units(used, unit_of(backend)) != units;
      rounds += job.cost.exchanges + (refills ? 1 : 0);
      job_bytes += job.cost.bytes;
    }
    job_bytes += rounds * transport::kExchangeOverhead;
    if (&lane == &lanes_.front()) first_lane_rounds = rounds;
    most_rounds = std::max(most_rounds, rounds);
  }
  trees_ = std::max(trees.client, trees.server);
  const Traffic secrets = ferret ? ot::Ferret::secrets_traffic(trees_) : Traffic{};
  ot_bytes_ += secrets.bytes;
  return {job_bytes + ot_bytes_, std::max(most_rounds, first_lane_rounds + secrets.rounds)};
}

size_t OfflineSchedule::bytes_of(size_t instruction) const {
  const Usage& usage = usage_[instruction];
  return usage.bytes +
         static_cast<size_t>(u128{ot_bytes_} * usage.ots / std::max<size_t>(total_ots_, 1));
}

std::unique_ptr<ot::CotSource> OfflineSchedule::extension(
    const LanePlan& plan, Flight& flight, const ot::Seeds& seeds, ot::SoftSpoken& base,
    std::span<const ot::LpnSecret> secrets) const {
  if (backend_ == Backend::kEmp) return ot::emp_ferret(flight, seeds, base, plan.ots);
  if (backend_ != Backend::kFerret) return nullptr;
  return std::make_unique<ot::Ferret>(ot::Ferret::for_trees(
      flight, seeds, base, secrets, plan.first_tree, whole_units(plan.ots, ot::Ferret::kUnit)));
}

void OfflineSchedule::generate(std::span<Correlations> stock, transport::Channel& channel,
                               const ot::Seeds& seeds, u64 first_stream,
                               std::atomic<double>& progress) const {
  parallel_for(stock.size(), [&](size_t instruction) {
    for (const auto& item : stock[instruction].items()) item->allocate(seeds.role);
  });
  std::vector<ot::LpnSecret> secrets;
  if (backend_ == Backend::kFerret) {
    Flight flight(channel, 0);
    ot::SoftSpoken base(seeds, first_stream + transport::kLanes);
    secrets = ot::Ferret::make_secrets(flight, seeds, base, trees_);
  }

  std::counting_semaphore<> cores(static_cast<std::ptrdiff_t>(thread_count()));
  const auto run_lane = [&](size_t index) {
    channel.throw_if_failed();
    const LanePlan& plan = lanes_[index];
    if (lanes_.size() >= 2 * thread_count()) keep_thread_serial();
    Flight flight(channel, index, &cores);
    ot::SoftSpoken base(seeds, first_stream + index, field_for(backend_));
    const auto source = extension(plan, flight, seeds, base, secrets);
    ot::RandomOts ots(seeds, source ? *source : base, first_stream + index);
    Lane lane{seeds.role, flight, ots};
    for (const Job& job : plan.jobs) {
      stock[job.instruction].items()[job.correlation]->generate(lane, job.first, job.count);
      progress += static_cast<double>(job.effort) / static_cast<double>(effort_);
    }
  };

  std::mutex mutex;
  std::exception_ptr failure;
  const auto record_failure = [&] {
    const std::lock_guard lock(mutex);
    if (!failure) failure = std::current_exception();
    channel.fail("the offline phase failed");
  };
  {
    std::vector<std::jthread> threads;
    try {
      for (size_t index = 0; index < lanes_.size(); ++index) {
        threads.emplace_back([&, index] {
          cores.acquire();
          try {
            run_lane(index);
          } catch (...) {
            record_failure();
          }
          cores.release();
        });
      }
    } catch (...) {
      record_failure();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace obliq
