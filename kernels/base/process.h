// Tells a process from those that were forked from it.
#pragma once

#include <sys/types.h>

#include "base/types.h"

namespace obliq {

// The copy of a mask in a forked process would be used a second time.
struct ForkError : std::runtime_error {
  ForkError() : std::runtime_error("this session belongs to another process") {}
};

class OwningProcess {
 public:
  OwningProcess();
  // Throws ForkError.
  void require() const;

 private:
  pid_t id_;
  // A descendant may get the same id, once the owner has ended or in a new namespace.
  u64 forks_;
};

}  // namespace obliq
