#include "base/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "base/core.h"

namespace obliq {
namespace {

using Clock = Budget::Clock;
using Time = Budget::Time;
using Lock = std::unique_lock<std::mutex>;

// A thread asks this often whether it must yield, since asking takes the pool's lock.
constexpr std::chrono::microseconds kOfferInterval{500};

size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

// A thread that waits for a core.
struct Waiter : Budget::Request {
  std::condition_variable woken{};
  std::optional<Time> alarm{};
};

// A loop that waits for helpers.
struct Loop : Budget::Request {
  size_t count;
  const std::function<void(size_t)>* body;
  std::atomic<size_t> next{0};
  size_t helpers = 0;
  std::exception_ptr failure{};
};

struct Pool {
  explicit Pool(size_t cores) : limit(cores), budget(cores) {}

  // Hands out the free cores. Call it with the lock held, after every change to the budget.
  void dispatch() {
    const Time now = Clock::now();
    while (Budget::Request* request = budget.grant(now)) {
      if (request->helper) {
        invitations.push_back(static_cast<Loop*>(request));
        invited.notify_one();
      } else {
        static_cast<Waiter*>(request)->woken.notify_one();
      }
    }
    // One waiting thread keeps the time for all, since a reservation ends without an event.
    if (auto* waiter = static_cast<Waiter*>(budget.held_back())) {
      const Time change = budget.next_change(now);
      if (waiter->alarm && *waiter->alarm <= change) return;
      waiter->alarm = change;
      waiter->woken.notify_one();
    }
  }

  void give_back(Budget::Claim& claim) {
    budget.give_back(claim, Clock::now());
    dispatch();
  }

  std::atomic<size_t> limit;  // the budget's, for those without the lock
  std::mutex mutex;
  Budget budget;
  // Loops outside any phase count as one offline phase: encoding a model, or the simulator.
  Core::Phase loose_work = std::make_shared<Budget::Claim>(Budget::Claim{Priority::kOffline});
  std::deque<Loop*> invitations;  // each comes with a core
  std::condition_variable invited;
  std::condition_variable left;
  size_t workers = 0;
};

// It is never destroyed, since the workers are detached. A forked process has none of them, and
// starts a pool of its own.
Pool& pool() {
  static auto* instance = new Pool(usable_cores());
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { instance = new Pool(instance->limit); });
  return *instance;
}

thread_local Core* own_core = nullptr;
thread_local bool serial = false;
thread_local bool is_worker = false;

bool must_yield(const Budget::Claim& claim, bool helper, Time since, Time& next_offer) {
  const Time now = Clock::now();
  if (now < next_offer) return false;
  next_offer = now + kOfferInterval;
  const Lock lock(pool().mutex);
  return pool().budget.must_yield(claim, helper, since, now);
}

template <class GoOn>
void take_part(Loop& loop, GoOn go_on) {
  try {
    while (loop.next < loop.count && go_on()) {
      if (const size_t i = loop.next++; i < loop.count) (*loop.body)(i);
    }
  } catch (...) {
    loop.next = loop.count;
    const Lock lock(pool().mutex);
    loop.failure = std::current_exception();
  }
}

// A worker leaves a loop rather than wait inside it, so the loop's own thread never waits long.
[[noreturn]] void work() {
  is_worker = true;
  Pool& shared = pool();
  Lock lock(shared.mutex);
  for (;;) {
    shared.invited.wait(lock, [&] { return !shared.invitations.empty(); });
    Loop& loop = *shared.invitations.front();
    shared.invitations.pop_front();
    ++loop.helpers;
    lock.unlock();
    const Time since = Clock::now();
    Time next_offer = since + kOfferInterval;
    take_part(loop, [&] { return !must_yield(*loop.claim, true, since, next_offer); });
    lock.lock();
    loop.wanted = loop.next < loop.count ? loop.wanted + 1 : 0;
    shared.give_back(*loop.claim);
    if (--loop.helpers == 0) shared.left.notify_all();
  }
}

void run_with_helpers(Core& core, size_t helpers, size_t count,
                      const std::function<void(size_t)>& body) {
  Pool& shared = pool();
  Loop loop{{core.phase().get(), true, helpers}, count, &body};
  Lock lock(shared.mutex);
  for (; shared.workers + 1 < shared.limit; ++shared.workers) std::thread(work).detach();
  shared.budget.queue(loop);
  shared.dispatch();
  lock.unlock();
  take_part(loop, [&] {
    core.offer();
    return true;
  });
  lock.lock();
  shared.budget.withdraw(loop);
  for (size_t unused = std::erase(shared.invitations, &loop); unused > 0; --unused) {
    shared.give_back(*loop.claim);
  }
  shared.left.wait(lock, [&] { return loop.helpers == 0; });
  if (loop.failure) std::rethrow_exception(loop.failure);
}

Core::Phase open_phase(Priority priority) {
  const auto close = [](Budget::Claim* claim) {
    const Lock lock(pool().mutex);
    pool().budget.close(*claim);
    delete claim;
    pool().dispatch();
  };
  Core::Phase phase(new Budget::Claim{priority}, close);
  const Lock lock(pool().mutex);
  pool().budget.open(*phase, Clock::now());
  return phase;
}

}  // namespace

size_t thread_count() { return pool().limit; }

void set_thread_count(size_t count) {
  Pool& shared = pool();
  const Lock lock(shared.mutex);
  shared.limit = std::max<size_t>(count, 1);
  shared.budget.set_limit(shared.limit);
  shared.dispatch();
}

void keep_thread_serial() { serial = true; }

void parallel_for(size_t count, const std::function<void(size_t)>& body) {
  if (is_worker || (count <= 1 && own_core == nullptr)) {
    for (size_t i = 0; i < count; ++i) body(i);
    return;
  }
  if (own_core == nullptr) {
    const Core for_this_loop(pool().loose_work);
    parallel_for(count, body);
    return;
  }
  Core& core = *own_core;
  if (const size_t threads = serial ? 1 : std::min(count, thread_count()); threads > 1) {
    run_with_helpers(core, threads - 1, count, body);
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    core.offer();
    body(i);
  }
}

Core::Core(Priority priority) : Core(open_phase(priority)) {}

Core::Core(Phase phase) : phase_(std::move(phase)) {
  if (own_core != nullptr) throw std::logic_error("a thread asked for a second core");
  reclaim();
  own_core = this;
}

Core::~Core() {
  lend();
  own_core = nullptr;
}

Core* Core::of_this_thread() { return own_core; }

void Core::lend() {
  if (!std::exchange(held_, false)) return;
  const Lock lock(pool().mutex);
  pool().give_back(*phase_);
}

void Core::reclaim() {
  if (held_) return;
  Pool& shared = pool();
  Waiter waiter{{phase_.get(), false, 1}};
  Lock lock(shared.mutex);
  shared.budget.queue(waiter);
  shared.dispatch();
  while (waiter.wanted > 0) {
    if (!waiter.alarm) {
      waiter.woken.wait(lock);
    } else if (const Time alarm = *waiter.alarm; Clock::now() < alarm) {
      waiter.woken.wait_until(lock, alarm);
    } else {
      waiter.alarm.reset();
      shared.dispatch();
    }
  }
  shared.budget.withdraw(waiter);
  held_ = true;
  since_ = Clock::now();
  next_offer_ = since_ + kOfferInterval;
}

void Core::offer() {
  if (!held_ || !must_yield(*phase_, false, since_, next_offer_)) return;
  lend();
  reclaim();
}

}  // namespace obliq
