// Data parallelism inside one party.
#pragma once

#include <functional>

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

}  // namespace obliq
