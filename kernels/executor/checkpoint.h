// Lets a caller cut short a long computation on its own thread, for Ctrl-C or a deadline.
#pragma once

#include <functional>
#include <utility>

namespace obliq {

// While one lives, `Checkpoint::pass()` on its thread calls `check`, which may throw.
class Checkpoint {
 public:
  explicit Checkpoint(std::function<void()> check)
      : check_(std::move(check)), outer_(std::exchange(innermost_, this)) {}
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  ~Checkpoint() { innermost_ = outer_; }

  static void pass() {
    if (innermost_ != nullptr) innermost_->check_();
  }

 private:
  static inline thread_local const Checkpoint* innermost_ = nullptr;
  std::function<void()> check_;
  const Checkpoint* outer_;
};

}  // namespace obliq
