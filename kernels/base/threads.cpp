#include "base/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <thread>

namespace obliq {
namespace {

size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

struct Loop {
  size_t count;
  const std::function<void(size_t)>* body;
  std::atomic<size_t> next{0};
  size_t helpers = 0;
  std::exception_ptr failure{};
};

struct Pool {
  std::atomic<size_t> limit{usable_cores()};
  std::mutex mutex{};
  std::condition_variable wanted{};
  std::condition_variable left{};
  std::deque<Loop*> invitations{};
  size_t workers = 0;
};

// It is never destroyed, since the workers are detached. A forked process has none of them, and
// starts a pool of its own.
Pool& pool() {
  static auto* instance = new Pool;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { instance = new Pool{instance->limit.load()}; });
  return *instance;
}

thread_local bool serial = false;

void take_part(Loop& loop) {
  try {
    for (size_t i = loop.next++; i < loop.count; i = loop.next++) (*loop.body)(i);
  } catch (...) {
    loop.next = loop.count;
    const std::lock_guard lock(pool().mutex);
    loop.failure = std::current_exception();
  }
}

[[noreturn]] void work() {
  serial = true;
  Pool& shared = pool();
  std::unique_lock lock(shared.mutex);
  for (;;) {
    shared.wanted.wait(lock, [&] { return !shared.invitations.empty(); });
    Loop& loop = *shared.invitations.front();
    shared.invitations.pop_front();
    ++loop.helpers;
    lock.unlock();
    take_part(loop);
    lock.lock();
    if (--loop.helpers == 0) shared.left.notify_all();
  }
}

}  // namespace

size_t thread_count() { return pool().limit; }
void set_thread_count(size_t count) { pool().limit = std::max<size_t>(count, 1); }
void keep_thread_serial() { serial = true; }

void parallel_for(size_t count, const std::function<void(size_t)>& body) {
  const size_t threads = serial ? 1 : std::min(count, thread_count());
  if (threads <= 1) {
    for (size_t i = 0; i < count; ++i) body(i);
    return;
  }
  Pool& shared = pool();
  Loop loop{count, &body};
  std::unique_lock lock(shared.mutex);
  for (; shared.workers + 1 < threads; ++shared.workers) std::thread(work).detach();
  shared.invitations.insert(shared.invitations.end(), threads - 1, &loop);
  lock.unlock();
  shared.wanted.notify_all();
  take_part(loop);
  lock.lock();
  std::erase(shared.invitations, &loop);
  shared.left.wait(lock, [&] { return loop.helpers == 0; });
  if (loop.failure) std::rethrow_exception(loop.failure);
}

void Cores::acquire() {
  std::unique_lock lock(mutex_);
  freed_.wait(lock, [&] { return free_ > 0; });
  --free_;
}

void Cores::release() {
  {
    const std::lock_guard lock(mutex_);
    ++free_;
  }
  freed_.notify_one();
}

}  // namespace obliq
