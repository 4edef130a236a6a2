#include "base/buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <list>
#include <mutex>
#include <new>

namespace obliq {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kSmallestCached = ~size_t{0};  // a cache would hide errors from the sanitizer
#else
constexpr size_t kSmallestCached = size_t{32} << 10;
#endif
constexpr size_t kLargestCached = size_t{32} << 20;
constexpr size_t kCacheLimit = size_t{128} << 20;
constexpr size_t kCacheEntries = 256;
constexpr size_t kHugePage = size_t{2} << 20;

// The allocator is slow to align, and whole cache lines pay off only in long loops.
constexpr std::align_val_t alignment_for(size_t bytes) {
  return std::align_val_t{bytes < 8192 ? alignof(Block) : 64};
}

struct Cache {
  struct Entry {
    void* memory;
    size_t bytes;
  };
  std::mutex mutex;
  std::list<Entry> entries;  // the most recently freed, and so the warmest, first
  size_t bytes = 0;
};

// It is never destroyed, since other threads may outlive main. No thread is inside it at a fork.
Cache& cache() {
  static auto* const instance = new Cache;
  static constexpr auto kUnlock = [] { instance->mutex.unlock(); };
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { instance->mutex.lock(); }, kUnlock, kUnlock);
  return *instance;
}

size_t size_class(size_t bytes) {
  return round_up(bytes, bytes > kLargestCached ? kHugePage : std::bit_floor(bytes) / 4);
}

// Mapped directly, so that what the cache drops goes back to the system at once.
void* map(size_t bytes) {
  const bool huge = bytes >= kHugePage;
  const size_t slack = huge ? kHugePage : 0;
  void* area = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | (huge ? 0 : MAP_POPULATE), -1, 0);
  if (area == MAP_FAILED) throw std::bad_alloc();
  if (!huge) return area;
  const auto address = reinterpret_cast<size_t>(area);
  const size_t head = round_up(address, kHugePage) - address;
  u8* memory = static_cast<u8*>(area) + head;
  if (head > 0) munmap(area, head);
  munmap(memory + bytes, slack - head);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

}  // namespace

void* allocate(size_t bytes) {
  if (bytes == 0) return nullptr;
  if (bytes < kSmallestCached) return ::operator new(bytes, alignment_for(bytes));
  bytes = size_class(bytes);
  {
    Cache& shared = cache();
    const std::lock_guard lock(shared.mutex);
    const auto found = std::ranges::find(shared.entries, bytes, &Cache::Entry::bytes);
    if (found != shared.entries.end()) {
      void* memory = found->memory;
      shared.entries.erase(found);
      shared.bytes -= bytes;
      return memory;
    }
  }
  return map(bytes);
}

void release(void* memory, size_t bytes) noexcept {
  if (memory == nullptr) return;
  if (bytes < kSmallestCached) {
    ::operator delete(memory, alignment_for(bytes));
    return;
  }
  bytes = size_class(bytes);
  if (bytes > kLargestCached) {
    munmap(memory, bytes);
    return;
  }
  Cache& shared = cache();
  const std::lock_guard lock(shared.mutex);
  shared.entries.push_front({memory, bytes});
  shared.bytes += bytes;
  while (shared.bytes > kCacheLimit || shared.entries.size() > kCacheEntries) {
    munmap(shared.entries.back().memory, shared.entries.back().bytes);
    shared.bytes -= shared.entries.back().bytes;
    shared.entries.pop_back();
  }
}

}  // namespace obliq
