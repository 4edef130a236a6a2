#include "executor/offline.h"

#include <thread>

#include "base/core.h"
#include "base/threads.h"
#include "executor/fibers.h"

namespace obliq {
namespace {

constexpr size_t kEmpLanes = 4;  // each holds whole epochs of COTs

// Calls body(lane) for each lane on its own thread, which computes only while it holds a core for
// the phase of `core`. The first failure ends all lanes, and is thrown.
template <class Body>
void run_side_by_side(size_t lanes, Core& core, transport::Channel& channel, Body body) {
  std::mutex mutex;
  std::exception_ptr failure;
  const auto guarded = [&](const auto& step) {
    try {
      step();
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
      channel.fail("the offline phase failed");
    }
  };
  const auto run_lane = [&](size_t lane) {
    if (lanes >= 2 * thread_count()) keep_thread_serial();
    guarded([&] {
      const Core own(core.phase());
      body(lane);
    });
  };
  core.lend();
  std::vector<std::jthread> threads;
  guarded([&] {
    for (size_t lane = 0; lane < lanes; ++lane) threads.emplace_back(run_lane, lane);
  });
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

OfflineSchedule::OfflineSchedule(std::span<const Correlations> needed, bool few_bytes, bool joins)
    : instructions_(needed.size()), few_bytes_(few_bytes), joins_(joins) {
  std::vector<Job> jobs = cut_into_jobs(needed, few_bytes);
  const size_t lanes = lanes_for(jobs, few_bytes);
  lanes_ = deal(std::move(jobs), lanes);
  if (joins) join_small_jobs(lanes_);
  supply_ = OtSupply::choose(lanes_, ot::Backend::kAutomatic, few_bytes);
}

OfflineSchedule OfflineSchedule::together(size_t queries, ot::Backend backend) const {
  std::vector<Job> jobs;
  for (size_t query = 0; query < queries; ++query) {
    for (const LanePlan& lane : lanes_) {
      for (Job job : lane.jobs) {
        job.instruction += query * instructions_;
        jobs.push_back(job);
      }
    }
  }
  OfflineSchedule all;
  all.instructions_ = queries * instructions_;
  all.few_bytes_ = few_bytes_;
  const size_t most_lanes = backend == ot::Backend::kEmp ? kEmpLanes : transport::kLanes;
  all.lanes_ = deal(std::move(jobs), std::min(queries * lanes_.size(), most_lanes));
  all.joins_ = joins_;
  if (joins_) join_small_jobs(all.lanes_);
  all.supply_ = OtSupply::choose(all.lanes_, backend, few_bytes_);
  return all;
}

// The OTs' traffic is shared out by the number of OTs.
std::vector<size_t> OfflineSchedule::bytes_by_instruction() const {
  std::vector<size_t> bytes(instructions_);
  std::vector<size_t> ots(instructions_);
  size_t all_ots = 0;
  for (const LanePlan& lane : lanes_) {
    all_ots += lane.ots.client + lane.ots.server;
    for (const Job& job : lane.jobs) {
      bytes[job.instruction] += job.cost.bytes;
      ots[job.instruction] += job.cost.ots.client + job.cost.ots.server;
    }
  }
  for (size_t i = 0; all_ots > 0 && i < instructions_; ++i) {
    bytes[i] += static_cast<size_t>(u128{supply_.ot_bytes()} * ots[i] / all_ots);
  }
  return bytes;
}

double OfflineSchedule::price(const LinkCost& link) const {
  double price = 0;
  for (const LanePlan& lane : lanes_) {
    for (const Job& job : lane.jobs) price += link.of(job.cost);
  }
  return price;
}

size_t OfflineSchedule::scratch_bytes() const {
  size_t bytes = 0;
  for (const LanePlan& lane : lanes_) {
    size_t most = 0;
    for (const Job& job : lane.jobs) most = std::max(most, job.cost.scratch_bytes);
    bytes += most;
  }
  return bytes;
}

void OfflineSchedule::generate(std::span<Correlations> stock, transport::Channel& channel,
                               const ot::Seeds& seeds, u64 first_stream,
                               std::atomic<double>& progress) const {
  Core core(Priority::kOffline);
  parallel_for(stock.size(), [&](size_t instruction) {
    for (const auto& item : stock[instruction].items()) item->allocate(seeds.role);
  });
  const auto secrets = supply_.make_secrets(channel, seeds, first_stream + transport::kLanes);
  double effort = 0;
  for (const LanePlan& plan : lanes_) effort += static_cast<double>(plan.effort);

  run_side_by_side(lanes_.size(), core, channel, [&](size_t index) {
    channel.throw_if_failed();
    const LanePlan& plan = lanes_[index];
    Flight flight(channel, index);
    ot::SoftSpoken base(seeds, first_stream + index, supply_.field());
    const auto source = supply_.extension(index, plan.ots, flight, seeds, base, secrets);
    ot::RandomOts ots(seeds, source ? *source : base, first_stream + index);
    Fibers fibers;
    const auto run = [&](const Job& job, Flight& own_flight, ot::RandomOts& own_ots) {
      Lane lane{seeds.role, own_flight, own_ots};
      stock[job.instruction].items()[job.correlation]->generate(lane, job.first, job.count);
      progress += static_cast<double>(job.effort) / effort;
    };
    for_each_group(plan.jobs, [&](std::span<const Job> jobs, const JobCost& cost) {
      Core::of_this_thread()->offer();
      if (jobs.size() == 1) return run(jobs.front(), flight, ots);
      ots.refill(flight, cost.ots);
      const auto run_one = [&](size_t number) {
        Flight inner(flight, [&] { fibers.wait(); });
        ot::RandomOts own = ots.split_off(jobs[number].cost.ots);
        run(jobs[number], inner, own);
      };
      fibers.run(jobs.size(), run_one, [&] { flight.exchange(); });
    });
  });
}

}  // namespace obliq
