// A thread's hold on one core of the process's budget. threads.cpp implements it.
#pragma once

#include <memory>

#include "base/budget.h"

namespace obliq {

// A thread has at most one. It must lend the core out before it waits for a peer or for another
// thread's core, and must not take the GIL while it holds it: either could wait for this core.
class Core {
 public:
  using Phase = std::shared_ptr<Budget::Claim>;

  // Each waits for a core: the first for a new phase, and the second for one more thread of one.
  explicit Core(Priority priority);
  explicit Core(Phase phase);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  ~Core();

  // Null if this thread has none.
  static Core* of_this_thread();
  const Phase& phase() const { return phase_; }

  void lend();
  void reclaim();
  // Waits while more urgent work needs the core. It costs little enough for every task of a loop.
  void offer();

 private:
  Phase phase_;
  bool held_ = false;
  Budget::Time since_;
  Budget::Time next_offer_;
};

}  // namespace obliq
