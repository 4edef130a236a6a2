// One party of an actively secure run, on a connection of its own. Both parties take the same
// steps in the same order, and the last one reveals the results.
#pragma once

#include <mutex>
#include <optional>

#include "active/authenticator.h"
#include "base/process.h"

namespace obliq::active {

class Party {
 public:
  Party(std::unique_ptr<transport::Stream> stream, Role role, transport::Seconds timeout)
      : channel_(std::move(stream), timeout), flight_(channel_, 0), role_(role) {}

  Role role() const { return role_; }

  void setup() {
    exclusively([] { return Authenticator::kSetupBytes; },
                [&] {
                  if (authenticator_) throw PlanError("this connection was set up before");
                  authenticator_.emplace(flight_, role_);
                });
  }

  // Returns body(authenticator), in which the peer may send limit() bytes. After any error the
  // connection stays failed: a peer that was caught gets no second guess on it.
  template <class Limit, class Body>
  auto step(Limit limit, Body body) {
    return exclusively(limit, [&] {
      if (!authenticator_) throw PlanError("an actively secure run needs a set-up first");
      if (authenticator_->has_ended()) {
        throw PlanError("this run has revealed its results; start another on a new connection");
      }
      return body(*authenticator_);
    });
  }

  // Of all steps since the last call.
  transport::Traffic take_traffic() {
    owner_.require();
    const std::lock_guard lock(busy_);
    restart_count(0);
    return std::exchange(traffic_, {});
  }

 private:
  void restart_count(size_t limit) {
    const transport::Traffic last = channel_.traffic();
    traffic_ = {traffic_.bytes + last.bytes, traffic_.rounds + last.rounds};
    channel_.begin_phase(limit);
  }

  template <class Limit, class Body>
  std::invoke_result_t<Body> exclusively(Limit limit, Body body) {
    owner_.require();
    const std::lock_guard lock(busy_);
    channel_.throw_if_failed();
    try {
      restart_count(limit());
      return body();
    } catch (...) {
      channel_.fail("this connection failed earlier");
      throw;
    }
  }

  transport::Channel channel_;
  Flight flight_;
  Role role_;
  OwningProcess owner_;
  std::mutex busy_;
  transport::Traffic traffic_;
  std::optional<Authenticator> authenticator_;
};

}  // namespace obliq::active
