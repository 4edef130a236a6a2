// Decides which work gets the process's cores. It has no lock, thread or clock of its own.
//
// Online phases go first, and keep offline work off the cores near them. Phases of one kind share
// alike. No phase is paused for long, since its peer would take it for dead.
#pragma once

#include <chrono>
#include <list>
#include <vector>

#include "base/types.h"

namespace obliq {

enum class Priority : u8 { kOnline, kOffline };

class Budget {
 public:
  using Clock = std::chrono::steady_clock;
  using Time = Clock::time_point;
  using Span = std::chrono::milliseconds;

  // An online phase keeps this many cores from offline work, and takes more when it has a use for
  // them. A peer on the same machine computes on the spare ones.
  static constexpr size_t kReservedCores = 4;
  // The reservation lasts through a wait for the peer, but only as long as the phase has earned by
  // computing. So a distant or stalling peer cannot keep the cores idle.
  static constexpr Span kFirstCredit{5};
  static constexpr int kCreditPerTimeComputed = 3;
  static constexpr Span kMostCredit{250};
  // Offline work that has had no core for kLongestPause gets one for kSlice, ahead of its turn.
  static constexpr Span kLongestPause{500};
  static constexpr Span kSlice{50};

  // One phase of one party.
  struct Claim {
    Priority priority;
    size_t cores = 0;
    Time served{};  // when it last took its first core, or gave one back
    Time busy_since{};
    // Online, the end of its reservation. Offline, the end of the slice that follows a long pause.
    Time favoured_until{};
  };

  struct Request {
    Claim* claim;
    // A helper speeds up a loop that ends without it, so it yields to the threads of its kind.
    bool helper;
    size_t wanted;
  };

  explicit Budget(size_t limit) : limit_(limit) {}

  size_t limit() const { return limit_; }
  void set_limit(size_t limit) { limit_ = limit; }

  void open(Claim& claim, Time now);
  void close(Claim& claim);

  // A request stays in the queue until it is withdrawn, even when it wants no more.
  void queue(Request& request) { requests_.push_back(&request); }
  void withdraw(Request& request) { requests_.remove(&request); }
  // Gives one core to the request whose turn it is, and returns that. Null if none may start.
  Request* grant(Time now);
  void give_back(Claim& claim, Time now);

  // Whether a thread that got its core at `since` should give it back and queue again.
  bool must_yield(const Claim& claim, bool helper, Time since, Time now) const;

  // A thread that waits although a core is free, or null.
  Request* held_back() const;
  // When time alone may next change what `grant` does.
  Time next_change(Time now) const;

 private:
  enum class Rank : u8 { kUrgent, kOnlineHelper, kOffline, kOfflineHelper };

  static Rank rank(const Claim& claim, bool helper, size_t other_cores, Time now);
  static Rank rank(const Request& request, Time now);
  Request* first_in_line(Time now) const;
  size_t offline_limit(Time now) const;

  size_t limit_;
  size_t used_ = 0;
  size_t used_offline_ = 0;
  std::vector<const Claim*> online_;
  std::list<Request*> requests_;
};

}  // namespace obliq
