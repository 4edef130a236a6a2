#include "executor/jobs.h"

namespace obliq {
namespace {

constexpr size_t kEffortPerLane = 2'000'000;  // less work than this is not worth a thread
// Lanes that wait more often are worth one more, however little they compute.
constexpr size_t kRoundsPerLane = 16;
constexpr size_t kLanesPerQuery = 16;
// A lane has one message under way, and it takes more of those to fill a distant link.
constexpr size_t kLanesOnASlowLink = 48;
constexpr size_t kMaxJobs = size_t{1} << 22;
constexpr size_t kMaxEffort = size_t{1} << 56;  // so that no sum wraps, even for many queries

size_t effort_of(const JobCost& cost) {
  return 10 * (cost.ots.client + cost.ots.server) + 3 * cost.bytes + cost.multiplications / 16 +
         50'000 * (cost.exchanges + 1);
}

// Larger jobs take fewer rounds and fewer RLWE keys, and more memory.
size_t job_units(const Correlation& item, bool few_bytes) {
  constexpr size_t kMostTimes = 8;
  constexpr size_t kMostScratch = size_t{64} << 20;
  const size_t least = item.units_per_job();
  if (!few_bytes || item.units() <= least) return least;
  const size_t scratch = item.job_cost(0, least).scratch_bytes + 1;
  return least * std::clamp<size_t>(kMostScratch / scratch, 1, kMostTimes);
}

// The largest jobs are RLWE products, which load the server most. Lanes that start at different
// points keep both parties busy, and fewer large buffers alive.
void stagger(std::span<LanePlan> lanes) {
  for (size_t i = 0; i < lanes.size(); ++i) {
    auto& own = lanes[i].jobs;
    size_t first = 0;
    for (size_t done = 0; done + own[first].effort < lanes[i].effort * i / lanes.size(); ++first) {
      done += own[first].effort;
    }
    std::rotate(own.begin(), own.begin() + static_cast<std::ptrdiff_t>(first), own.end());
  }
}

}  // namespace

std::vector<Job> cut_into_jobs(std::span<const Correlations> needed, bool few_bytes) {
  std::vector<Job> jobs;
  size_t effort = 0;
  for (size_t instruction = 0; instruction < needed.size(); ++instruction) {
    const auto& items = needed[instruction].items();
    for (size_t index = 0; index < items.size(); ++index) {
      const size_t units = items[index]->units();
      const size_t parts = ceil_div(units, job_units(*items[index], few_bytes));
      if (jobs.size() + parts > kMaxJobs) throw PlanError("the plan is too large to prepare");
      for (size_t part = 0; part < parts; ++part) {
        const size_t first = units * part / parts;
        const size_t count = units * (part + 1) / parts - first;
        const JobCost cost = items[index]->job_cost(first, count);
        jobs.push_back({instruction, index, first, count, cost, effort_of(cost)});
        effort += jobs.back().effort;
        if (effort > kMaxEffort) throw PlanError("the plan is too large to prepare");
      }
    }
  }
  return jobs;
}

size_t lanes_for(std::span<const Job> jobs, bool few_bytes) {
  size_t effort = 0;
  size_t rounds = 0;
  for (const Job& job : jobs) {
    effort += job.effort;
    rounds += job.cost.exchanges + 1;
  }
  const size_t busy = ceil_div(effort, kEffortPerLane);
  const size_t spare = rounds > kRoundsPerLane * busy ? 1 : 0;
  // Each further lane costs some bytes, which only a large query makes up for.
  const size_t more = few_bytes ? std::min(kLanesOnASlowLink, busy / kLanesPerQuery) : 0;
  return std::max(std::min(kLanesPerQuery, busy + spare), more);
}

// The largest job goes first, and each to the lane with the least work.
std::vector<LanePlan> deal(std::vector<Job> jobs, size_t lanes) {
  std::vector<LanePlan> dealt(std::min(lanes, jobs.size()));
  std::ranges::stable_sort(jobs, std::greater{}, &Job::effort);
  for (const Job& job : jobs) {
    LanePlan& lane = *std::ranges::min_element(dealt, {}, &LanePlan::effort);
    lane.jobs.push_back(job);
    lane.effort += job.effort;
    for (const Role role : kRoles) lane.ots[role] += job.cost.ots[role];
  }
  stagger(dealt);
  return dealt;
}

void join_small_jobs(std::span<LanePlan> lanes) {
  constexpr size_t kMostJobs = 64;
  // Together they still fit the cache.
  constexpr size_t kMostOts = size_t{1} << 16;
  constexpr size_t kMostBytes = size_t{1} << 19;
  for (LanePlan& lane : lanes) {
    size_t jobs = kMostJobs;
    size_t ots = 0;
    size_t bytes = 0;
    for (Job& job : lane.jobs) {
      const size_t own_ots = job.cost.ots.client + job.cost.ots.server;
      const size_t own_bytes = job.cost.bytes + job.cost.scratch_bytes;
      const bool is_light = job.cost.multiplications == 0;
      job.joins = is_light && jobs < kMostJobs && ots + own_ots <= kMostOts &&
                  bytes + own_bytes <= kMostBytes;
      jobs = is_light ? (job.joins ? jobs : 0) + 1 : kMostJobs;
      ots = (job.joins ? ots : 0) + own_ots;
      bytes = (job.joins ? bytes : 0) + own_bytes;
    }
  }
}

}  // namespace obliq
