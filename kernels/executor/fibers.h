// Functions that take turns on one thread, each on a stack of its own.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#include <deque>
#include <exception>
#include <functional>
#include <new>
#include <utility>

namespace obliq {

class Fibers {
 public:
  // Calls body(0) .. body(count - 1) in turn. Each goes on until it calls `wait`, or ends. Then
  // `between` runs, and those that wait go on in the same order. The first failure ends all, and is
  // thrown.
  void run(size_t count, const std::function<void(size_t)>& body,
           const std::function<void()>& between) {
    while (fibers_.size() < count) fibers_.emplace_back();
    body_ = &body;
    for (size_t i = 0; i < count; ++i) fibers_[i].start(scheduler_);
    for (bool is_waiting = true; is_waiting;) {
      is_waiting = false;
      for (current_ = 0; current_ < count; ++current_) {
        if (fibers_[current_].has_ended) continue;
        active() = this;
        swapcontext(&scheduler_, &fibers_[current_].context);
        is_waiting |= !fibers_[current_].has_ended;
      }
      if (is_waiting) guarded(between);
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  // After a failure it throws, which unwinds the fiber's stack.
  void wait() {
    swapcontext(&fibers_[current_].context, &scheduler_);
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct Fiber {
    // Only the pages that are touched take memory. The lowest ones catch an overflow.
    static constexpr size_t kStackBytes = size_t{1} << 20;
    static constexpr size_t kGuardBytes = size_t{64} << 10;

    Fiber()
        : stack(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0)) {
      if (stack == MAP_FAILED) throw std::bad_alloc();
      if (mprotect(stack, kGuardBytes, PROT_NONE) != 0) {
        munmap(stack, kStackBytes);
        throw std::bad_alloc();
      }
    }
    Fiber(const Fiber&) = delete;
    Fiber& operator=(const Fiber&) = delete;
    ~Fiber() { munmap(stack, kStackBytes); }

    void start(ucontext_t& scheduler) {
      getcontext(&context);
      context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = kStackBytes};
      context.uc_link = &scheduler;
      makecontext(&context, enter, 0);
      has_ended = false;
    }

    void* stack;
    ucontext_t context{};
    bool has_ended = true;
  };

  // makecontext cannot pass a pointer.
  static Fibers*& active() {
    static thread_local Fibers* fibers = nullptr;
    return fibers;
  }

  static void enter() {
    Fibers& self = *active();
    const size_t index = self.current_;
    self.guarded([&] { (*self.body_)(index); });
    self.fibers_[index].has_ended = true;
  }

  template <class Step>
  void guarded(const Step& step) {
    try {
      if (!failure_) step();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }

  std::deque<Fiber> fibers_;
  ucontext_t scheduler_{};
  const std::function<void(size_t)>* body_ = nullptr;
  size_t current_ = 0;
  std::exception_ptr failure_;
};

}  // namespace obliq
