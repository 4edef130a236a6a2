// Owned, aligned, uninitialised arrays.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "base/types.h"

namespace obliq {

// Freed memory is cached up to a limit: page faults would otherwise cost more than the arithmetic.
void* allocate(size_t bytes);
void release(void* memory, size_t bytes) noexcept;

// While one lives, the cache may hold that many more bytes. A session's next query then finds the
// memory of its last.
class CacheLease {
 public:
  CacheLease() = default;
  CacheLease(const CacheLease&) = delete;
  CacheLease& operator=(const CacheLease&) = delete;
  ~CacheLease();

  void raise_to(size_t bytes);

 private:
  size_t bytes_ = 0;
};

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size) : data_(static_cast<T*>(allocate(size * sizeof(T)))), size_(size) {}
  Buffer(size_t size, T value) : Buffer(size) { std::fill_n(data_, size, value); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  Buffer(Buffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() { release(data_, size_ * sizeof(T)); }

  static Buffer copy_of(const T* source, size_t size) {
    Buffer result(size);
    std::copy_n(source, size, result.data_);
    return result;
  }

  T* data() { return data_; }
  const T* data() const { return data_; }
  size_t size() const { return size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }

 private:
  T* data_ = nullptr;
  size_t size_ = 0;
};

using Words = Buffer<u64>;
using Bytes = Buffer<u8>;

}  // namespace obliq
