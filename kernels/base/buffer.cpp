#include "base/buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <new>

namespace obliq {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kSmallestCached = ~size_t{0};  // a cache would hide errors from the sanitizer
#else
constexpr size_t kSmallestCached = size_t{32} << 10;
#endif
constexpr size_t kLargestCached = size_t{256} << 20;
constexpr size_t kLargestCoarse = size_t{8} << 20;
constexpr size_t kLeastLimit = size_t{128} << 20;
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
  using Entries = std::list<Entry>;

  void* take(size_t size) {
    const auto found = by_size.find(size);
    if (found == by_size.end() || found->second.empty()) return nullptr;
    void* memory = found->second.back()->memory;
    entries.erase(found->second.back());
    found->second.pop_back();
    bytes -= size;
    return memory;
  }

  void trim() {
    while (bytes > limit) {
      const Entry oldest = entries.front();
      munmap(oldest.memory, oldest.bytes);
      bytes -= oldest.bytes;
      by_size[oldest.bytes].pop_front();
      entries.pop_front();
    }
  }

  std::mutex mutex;
  // In both, the most recently freed, and so the warmest, come last.
  Entries entries;
  std::map<size_t, std::deque<Entries::iterator>> by_size;
  size_t bytes = 0;
  size_t limit = kLeastLimit;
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
  return round_up(bytes, bytes > kLargestCoarse ? kHugePage : std::bit_floor(bytes) / 4);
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
    if (void* memory = shared.take(bytes)) return memory;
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
  Cache& shared = cache();
  std::unique_lock lock(shared.mutex);
  // One large buffer must not push out all the others.
  if (bytes > std::min(kLargestCached, shared.limit / 4)) {
    lock.unlock();
    munmap(memory, bytes);
    return;
  }
  shared.by_size[bytes].push_back(shared.entries.insert(shared.entries.end(), {memory, bytes}));
  shared.bytes += bytes;
  shared.trim();
}

void CacheLease::raise_to(size_t bytes) {
  if (bytes <= bytes_) return;
  const std::lock_guard lock(cache().mutex);
  cache().limit += bytes - std::exchange(bytes_, bytes);
}

CacheLease::~CacheLease() {
  const std::lock_guard lock(cache().mutex);
  cache().limit -= bytes_;
  cache().trim();
}

}  // namespace obliq
