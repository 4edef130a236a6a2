// Data parallelism inside one party.
#pragma once

#include <functional>

#include "base/types.h"

namespace obliq {

// The most threads that compute at one time, over all sessions of the process.
size_t thread_count();
void set_thread_count(size_t count);

// Calls body(0) .. body(count - 1), on the calling thread and on any cores that the budget can
// spare. Between two calls the thread may wait for more urgent work, so it must hold no lock.
void parallel_for(size_t count, const std::function<void(size_t)>& body);

// Makes parallel_for serial on this thread, for callers that already keep the cores busy.
void keep_thread_serial();

}  // namespace obliq
