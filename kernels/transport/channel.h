// Framed exchanges on independent lanes of one stream.
//
// In an exchange each party sends one frame and receives one, so two large messages cannot block
// each other. A frame is an 8-byte header (length: 48 bits, lane: 8, marker: 8) and its payload.
// No thread of its own: one of the waiting callers moves the bytes for all.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/buffer.h"
#include "transport/stream.h"

namespace obliq::transport {

inline constexpr size_t kLanes = 64;
inline constexpr size_t kHeaderBytes = 8;
inline constexpr size_t kExchangeOverhead = 2 * kHeaderBytes;

struct Traffic {
  size_t bytes = 0;   // both directions, with headers
  size_t rounds = 0;  // exchanges on the busiest lane
};

using Seconds = std::chrono::duration<double>;
inline constexpr Seconds kForever = std::chrono::years(1);

class Channel {
 public:
  // `timeout` is for the peer's silence.
  Channel(std::unique_ptr<Stream> stream, Seconds timeout);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  // Restarts the count. The peer's frames are refused once they pass `limit` bytes in all.
  // `duration` is for the whole phase: a peer that sends a byte now and then is never silent.
  void begin_phase(size_t limit, Seconds duration = kForever);
  Traffic traffic();

  // `frame` starts with room for the header. Returns the peer's payload, which has `expected`
  // bytes. Throws LinkError. One thread at a time may use a lane.
  Bytes exchange(size_t lane, std::span<u8> frame, size_t expected);

  // Makes every exchange throw, now and later. The first reason stays.
  void fail(const std::string& reason);
  void throw_if_failed();

 private:
  struct Lane {
    std::condition_variable changed;
    std::deque<Bytes> arrived;
    std::optional<size_t> awaited;  // set during an exchange
    std::span<const u8> unsent;
    size_t rounds = 0;
  };
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;
  using Time = std::chrono::time_point<Clock, Seconds>;

  bool read_some(Lock& lock);
  bool write_some(Lock& lock);
  void accept_header();
  bool wants_input() const;
  void pump(Lock& lock, const Lane& own);
  void wait_for_stream(Lock& lock, Time deadline);
  void fail_locked(const std::string& reason);
  void wake_pump() const;

  std::unique_ptr<Stream> stream_;
  Seconds timeout_;
  int wakeup_;

  std::mutex mutex_;
  std::array<Lane, kLanes> lanes_;
  std::deque<Lane*> senders_;
  std::optional<std::string> failure_;
  bool pumping_ = false;
  bool polling_ = false;
  size_t bytes_ = 0;
  size_t allowance_ = 0;
  Time phase_start_ = Clock::now();
  Seconds phase_duration_ = kForever;

  // The frame being read, which only the pumping thread touches.
  std::array<u8, kHeaderBytes> header_{};
  Lane* receiver_ = nullptr;
  Bytes payload_;
  size_t filled_ = 0;
};

}  // namespace obliq::transport
