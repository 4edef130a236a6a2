// The budget's decisions on a clock that the test sets, and real threads under it, by counting.
#include <doctest/doctest.h>

#include <atomic>
#include <optional>
#include <thread>

#include "base/core.h"
#include "base/threads.h"

namespace obliq::test {
namespace {

using namespace std::chrono_literals;

constexpr Budget::Time kStart{1h};

// A phase with that many threads in the queue.
struct Phase {
  Phase(Budget& budget, Priority priority, size_t threads, Budget::Time now = kStart)
      : claim{priority}, request{&claim, false, threads} {
    budget.open(claim, now);
    budget.queue(request);
  }
  Budget::Claim claim;
  Budget::Request request;
};

void grant_all(Budget& budget, Budget::Time now) {
  while (budget.grant(now) != nullptr) {
  }
}

class ThreadLimit {
 public:
  explicit ThreadLimit(size_t count) { set_thread_count(count); }
  ~ThreadLimit() { set_thread_count(before_); }

 private:
  size_t before_ = thread_count();
};

TEST_CASE("phases share the cores alike, however many lanes each has") {
  Budget budget(4);
  const Phase wide(budget, Priority::kOffline, 64);
  const Phase narrow(budget, Priority::kOffline, 3);
  grant_all(budget, kStart);
  CHECK(wide.claim.cores == 2);
  CHECK(narrow.claim.cores == 2);
}

TEST_CASE("offline work leaves the cores to an online phase, and returns after it") {
  Budget budget(2);
  Phase offline(budget, Priority::kOffline, 16);
  grant_all(budget, kStart);
  CHECK(!budget.must_yield(offline.claim, false, kStart, kStart));
  Phase online(budget, Priority::kOnline, 1);
  while (offline.claim.cores > 0) {
    REQUIRE(budget.must_yield(offline.claim, false, kStart, kStart));
    budget.give_back(offline.claim, kStart);
    grant_all(budget, kStart);
  }
  CHECK(online.claim.cores == 1);
  CHECK(!budget.must_yield(online.claim, false, kStart, kStart + 2 * Budget::kSlice));
  budget.give_back(online.claim, kStart);
  budget.close(online.claim);
  grant_all(budget, kStart);
  CHECK(offline.claim.cores == 2);
}

TEST_CASE("on a large machine offline work goes on, until an online loop wants its cores") {
  Budget budget(16);
  Phase offline(budget, Priority::kOffline, 64);
  Phase online(budget, Priority::kOnline, 1);
  grant_all(budget, kStart);
  CHECK(offline.claim.cores == 16 - Budget::kReservedCores);
  CHECK(!budget.must_yield(offline.claim, false, kStart, kStart));
  Budget::Request helpers{&online.claim, true, 15};
  budget.queue(helpers);
  grant_all(budget, kStart);
  CHECK(online.claim.cores == Budget::kReservedCores);
  CHECK(budget.must_yield(offline.claim, false, kStart, kStart));
}

TEST_CASE("an online phase that waits for its peer keeps the cores only as long as it has earned") {
  Budget budget(2);
  const Phase offline(budget, Priority::kOffline, 16);
  Phase online(budget, Priority::kOnline, 1);
  grant_all(budget, kStart);
  const auto sent = kStart + 10ms;
  budget.give_back(online.claim, sent);
  const auto end = sent + Budget::kFirstCredit + Budget::kCreditPerTimeComputed * 10ms;
  CHECK(budget.held_back() == &offline.request);
  CHECK(budget.next_change(sent) == end);
  CHECK(budget.grant(end - 1ms) == nullptr);
  grant_all(budget, end);
  CHECK(offline.claim.cores == 2);
}

TEST_CASE("under online work without end, offline work gets a small share and no long pause") {
  Budget budget(1);
  Phase online(budget, Priority::kOnline, 1);
  Phase offline(budget, Priority::kOffline, 1);
  constexpr Budget::Span kAll = 20s;
  Budget::Span computed{};
  Budget::Span pause{};
  Budget::Time since = kStart;
  for (Budget::Time now = kStart; now < kStart + kAll; now += 1ms) {
    for (Phase* phase : {&online, &offline}) {
      if (phase->claim.cores == 0 || !budget.must_yield(phase->claim, false, since, now)) continue;
      budget.give_back(phase->claim, now);
      ++phase->request.wanted;
    }
    if (budget.grant(now) != nullptr) since = now;
    computed += 1ms * offline.claim.cores;
    pause = offline.claim.cores > 0 ? 0ms : pause + 1ms;
    REQUIRE(pause <= Budget::kLongestPause + Budget::kSlice);
  }
  CHECK(computed > kAll / 20);
  CHECK(computed < kAll / 8);
}

TEST_CASE("a lower limit takes cores back") {
  Budget budget(2);
  const Phase online(budget, Priority::kOnline, 2);
  grant_all(budget, kStart);
  budget.set_limit(1);
  CHECK(budget.must_yield(online.claim, false, kStart, kStart));
}

TEST_CASE("all phases and loops of a process stay within one limit, and none is left waiting") {
  constexpr size_t kThreads = 9;
  constexpr size_t kLoops = 20;
  constexpr size_t kTasks = 6;
  for (const size_t limit : {1, 2, 5}) {
    const ThreadLimit limited(limit);
    std::atomic<size_t> computing{0};
    std::atomic<size_t> within_limit{0};
    const auto task = [&](size_t) {
      if (++computing <= limit) ++within_limit;
      std::this_thread::sleep_for(50us);
      --computing;
    };
    std::vector<std::jthread> threads;
    for (size_t index = 0; index < kThreads; ++index) {
      threads.emplace_back([&, index] {
        std::optional<Core> core;
        if (index % 3 < 2) core.emplace(index % 3 == 0 ? Priority::kOnline : Priority::kOffline);
        for (size_t loop = 0; loop < kLoops; ++loop) {
          parallel_for(kTasks, task);
          if (!core) continue;
          core->lend();
          core->reclaim();
        }
      });
    }
    threads.clear();
    CHECK(within_limit == kThreads * kLoops * kTasks);
  }
}

TEST_CASE("a loop gets all the cores that are free") {
  const ThreadLimit limited(4);
  std::atomic<size_t> arrived{0};
  parallel_for(4, [&](size_t) {
    for (++arrived; arrived < 4;) std::this_thread::yield();
  });
  CHECK(arrived == 4);
}

TEST_CASE("an online phase gets a core from the middle of an offline loop") {
  const ThreadLimit limited(1);
  std::atomic<bool> started{false};
  std::atomic<bool> answered{false};
  std::jthread online([&] {
    while (!started) std::this_thread::yield();
    const Core core(Priority::kOnline);
    answered = true;
  });
  const Core core(Priority::kOffline);
  started = true;
  parallel_for(100'000, [&](size_t) {
    if (!answered) std::this_thread::sleep_for(1ms);
  });
  CHECK(answered);
}

}  // namespace
}  // namespace obliq::test
