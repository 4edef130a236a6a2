#include "transport/channel.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstring>
#include <sstream>

namespace obliq::transport {
namespace {

constexpr u64 kMarker = 0xb1;
constexpr const char* kMalformed =
    "the peer sent a frame that does not fit the plan: it runs another model or is not obliq";

LinkError overdue(const char* event, Seconds limit, const char* option) {
  std::ostringstream message;
  message << event << " " << limit.count() << " s; raise the " << option << " if it is only slow";
  return LinkError(message.str());
}

// Runs `call` with the lock released, and takes it again even if `call` throws.
template <class Call>
size_t unlocked(std::unique_lock<std::mutex>& lock, Call call) {
  lock.unlock();
  try {
    const size_t result = call();
    lock.lock();
    return result;
  } catch (...) {
    lock.lock();
    throw;
  }
}

}  // namespace

Channel::Channel(std::unique_ptr<Stream> stream, Seconds timeout)
    : stream_(std::move(stream)),
      timeout_(std::min(timeout, kForever)),
      wakeup_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (wakeup_ < 0) throw LinkError("out of file descriptors: raise the limit with ulimit -n");
}

Channel::~Channel() { close(wakeup_); }

void Channel::begin_phase(size_t limit, Seconds duration) {
  const std::lock_guard lock(mutex_);
  bytes_ = 0;
  allowance_ = limit;
  phase_start_ = Clock::now();
  phase_duration_ = std::min(duration, kForever);
  for (Lane& lane : lanes_) lane.rounds = 0;
}

Traffic Channel::traffic() {
  const std::lock_guard lock(mutex_);
  return {bytes_, std::ranges::max_element(lanes_, {}, &Lane::rounds)->rounds};
}

void Channel::fail(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  fail_locked(reason);
}

void Channel::throw_if_failed() {
  const std::lock_guard lock(mutex_);
  if (failure_) throw LinkError(*failure_);
}

void Channel::fail_locked(const std::string& reason) {
  if (!failure_) failure_ = reason;
  for (Lane& lane : lanes_) lane.changed.notify_one();
  wake_pump();
}

void Channel::wake_pump() const {
  if (polling_) eventfd_write(wakeup_, 1);
}

Bytes Channel::exchange(size_t lane_index, std::span<u8> frame, size_t expected) {
  const u64 header = (frame.size() - kHeaderBytes) | (u64{lane_index} << 48) | (kMarker << 56);
  std::memcpy(frame.data(), &header, kHeaderBytes);

  Lock lock(mutex_);
  if (failure_) throw LinkError(*failure_);
  Lane& lane = lanes_.at(lane_index);
  lane.awaited = expected;
  lane.unsent = frame;
  senders_.push_back(&lane);
  wake_pump();
  // After a failure the pump may still be reading `frame`, so wait for it to leave.
  while (failure_ ? pumping_ : !lane.unsent.empty() || lane.arrived.empty()) {
    if (pumping_) {
      lane.changed.wait(lock);
    } else {
      pump(lock, lane);
    }
  }
  lane.awaited.reset();
  if (!pumping_) {
    for (Lane& other : lanes_) {
      if (!other.awaited || (!failure_ && other.unsent.empty() && !other.arrived.empty())) continue;
      other.changed.notify_one();  // to take over the pump
      if (!failure_) break;
    }
  }
  if (!failure_ && lane.arrived.front().size() != expected) fail_locked(kMalformed);
  if (failure_) throw LinkError(*failure_);
  Bytes payload = std::move(lane.arrived.front());
  lane.arrived.pop_front();
  ++lane.rounds;
  bytes_ += frame.size() + kHeaderBytes + expected;
  return payload;
}

void Channel::pump(Lock& lock, const Lane& own) {
  const Time phase_end = phase_start_ + phase_duration_;
  Time last_heard = Clock::now();
  pumping_ = true;
  try {
    while (!failure_ && (!own.unsent.empty() || own.arrived.empty())) {
      const bool wrote = !senders_.empty() && write_some(lock);
      const bool read = wants_input() && read_some(lock);
      const Time now = Clock::now();
      if (now >= phase_end) throw overdue("the phase took over", phase_duration_, "phase timeout");
      if (wrote || read) {
        last_heard = now;
      } else if (now >= last_heard + timeout_) {
        throw overdue("the peer was silent for", timeout_, "timeout");
      } else {
        wait_for_stream(lock, std::min(last_heard + timeout_, phase_end));
      }
    }
  } catch (const std::exception& error) {
    fail_locked(error.what());
  }
  pumping_ = false;
}

// Reading only for a waiting lane leaves all later bytes in the stream, for whoever uses it next.
bool Channel::wants_input() const {
  return std::ranges::any_of(
      lanes_, [](const Lane& lane) { return lane.awaited.has_value() && lane.arrived.empty(); });
}

bool Channel::write_some(Lock& lock) {
  Lane& lane = *senders_.front();
  const size_t count = unlocked(lock, [&, unsent = lane.unsent] { return stream_->write(unsent); });
  lane.unsent = lane.unsent.subspan(count);
  if (lane.unsent.empty()) {
    senders_.pop_front();
    if (!lane.arrived.empty()) lane.changed.notify_one();
  }
  return count > 0;
}

bool Channel::read_some(Lock& lock) {
  const std::span<u8> target =
      receiver_ != nullptr ? std::span(payload_.data(), payload_.size()) : std::span<u8>(header_);
  const size_t count = unlocked(lock, [&] { return stream_->read(target.subspan(filled_)); });
  filled_ += count;
  if (receiver_ == nullptr && filled_ == kHeaderBytes) accept_header();
  if (receiver_ != nullptr && filled_ == payload_.size()) {
    receiver_->arrived.push_back(std::exchange(payload_, {}));
    if (receiver_->unsent.empty()) receiver_->changed.notify_one();
    receiver_ = nullptr;
    filled_ = 0;
  }
  return count > 0;
}

void Channel::accept_header() {
  u64 header = 0;
  std::memcpy(&header, header_.data(), kHeaderBytes);
  const size_t length = header & low_mask(48);
  const size_t lane_index = (header >> 48) & 0xff;
  if (header >> 56 != kMarker || lane_index >= kLanes || length > allowance_) {
    throw LinkError(kMalformed);
  }
  Lane& lane = lanes_[lane_index];
  // The peer can be one exchange ahead of us, and no more.
  const bool too_early = lane.arrived.size() > (lane.awaited ? 1U : 0U);
  if (too_early || (lane.awaited && lane.arrived.empty() && length != *lane.awaited)) {
    throw LinkError(kMalformed);
  }
  allowance_ -= length;
  receiver_ = &lane;
  payload_ = Bytes(length);
  filled_ = 0;
}

void Channel::wait_for_stream(Lock& lock, Time deadline) {
  const auto remaining = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  if (failure_) return;
  const auto events =
      static_cast<i16>((wants_input() ? POLLIN : 0) | (senders_.empty() ? 0 : POLLOUT));
  std::array<pollfd, 2> watched{{{stream_->descriptor(), events, 0}, {wakeup_, POLLIN, 0}}};
  polling_ = true;
  lock.unlock();
  poll(watched.data(), watched.size(),
       static_cast<int>(std::clamp<i64>(remaining.count(), 0, 60'000)));
  eventfd_t ignored = 0;
  if (watched[1].revents != 0) eventfd_read(wakeup_, &ignored);
  lock.lock();
  polling_ = false;
}

}  // namespace obliq::transport
