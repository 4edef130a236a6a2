// Data parallelism inside one party.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "base/types.h"

namespace obliq {

// The most threads that one loop or one offline phase computes on. Calls that run at the same time,
// as those of two sessions do, each have that many.
size_t thread_count();
void set_thread_count(size_t count);

// Calls body(0) .. body(count - 1), on the calling thread and on idle workers.
void parallel_for(size_t count, const std::function<void(size_t)>& body);

// Makes parallel_for serial on this thread, for callers that already keep the cores busy.
void keep_thread_serial();

// Cores that more threads than that take in turns. It stands in for std::counting_semaphore, on
// which a thread can sleep forever while a core is free (GCC bug 104928).
class Cores {
 public:
  explicit Cores(size_t count) : free_(count) {}

  void acquire();
  void release();

 private:
  std::mutex mutex_;
  std::condition_variable freed_;
  size_t free_;
};

}  // namespace obliq
