// The standing replies that one connection has moved. Each goes to the client once, whichever plans
// use it.
#pragma once

#include "executor/schedule.h"
#include "rlwe/standing.h"

namespace obliq {

class Replies {
 public:
  // On a connection that has none of them yet.
  static transport::Traffic traffic(const Schedule& schedule);

  // The server names each reply by its seed, and then sends those that are new.
  void send(Flight& flight, const Schedule& schedule, std::span<const std::any> encoded);
  // Returns what stands in for the server's `encoded`.
  std::vector<std::any> receive(Flight& flight, const Schedule& schedule);

 private:
  // A reply's seed and its size.
  using Name = std::array<u64, 3>;

  std::map<Name, std::shared_ptr<const rlwe::StandingReply>> moved_;  // the server keeps no copy
};

}  // namespace obliq
