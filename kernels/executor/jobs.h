// Cuts correlations into jobs, and deals the jobs to lanes that run side by side. While one lane
// waits for the peer another computes, so both parties stay busy. The deal depends on the plan
// alone, never on either party's cores.
#pragma once

#include "correlations/correlation.h"

namespace obliq {

// Some units of one correlation of one instruction.
struct Job {
  size_t instruction;
  size_t correlation;
  size_t first;
  size_t count;
  JobCost cost;
  size_t effort;  // about nanoseconds
  // Whether it shares its refill and its exchanges with the job before it.
  bool joins = false;
};

struct LanePlan {
  std::vector<Job> jobs;
  size_t effort = 0;
  ot::Counts ots;
};

// Throws PlanError if there are too many.
std::vector<Job> cut_into_jobs(std::span<const Correlations> needed, bool few_bytes);

// The lanes that one query with these jobs is worth.
size_t lanes_for(std::span<const Job> jobs, bool few_bytes);

std::vector<LanePlan> deal(std::vector<Job> jobs, size_t lanes);

// Has small jobs join each other. An exchange takes longer than such a job computes.
void join_small_jobs(std::span<LanePlan> lanes);

// Calls visit(jobs, cost) for each job with those that join it. The cost is their OTs and
// exchanges.
template <class Visit>
void for_each_group(std::span<const Job> jobs, Visit visit) {
  while (!jobs.empty()) {
    JobCost cost;
    size_t count = 0;
    for (; count < jobs.size() && (count == 0 || jobs[count].joins); ++count) {
      for (const Role role : kRoles) cost.ots[role] += jobs[count].cost.ots[role];
      cost.exchanges = std::max(cost.exchanges, jobs[count].cost.exchanges);
    }
    visit(jobs.first(count), cost);
    jobs = jobs.subspan(count);
  }
}

}  // namespace obliq
