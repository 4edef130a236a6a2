#include "base/process.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <new>

namespace obliq {
namespace {

u64 forks_so_far() {
  static std::atomic<u64> forks;
  static const int failed = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  if (failed != 0) throw std::bad_alloc();
  return forks;
}

}  // namespace

OwningProcess::OwningProcess() : id_(getpid()), forks_(forks_so_far()) {}

void OwningProcess::require() const {
  if (id_ != getpid() || forks_ != forks_so_far()) throw ForkError();
}

}  // namespace obliq
