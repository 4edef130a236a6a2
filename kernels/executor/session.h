// One party's end of a connection: set-up once, then an offline and an online phase per query.
#pragma once

#include "executor/circuit.h"

namespace obliq {

// Changes whenever a message of any protocol does.
inline constexpr int kWireVersion = 1;

// The client's ids did not fit their buckets.
struct PlacementError : std::runtime_error {
  PlacementError() : std::runtime_error("the ids did not fit their hash buckets") {}
};

// The server's weights, encoded once for all sessions.
struct Model {
  // `owner` keeps the weights' memory alive.
  Model(std::shared_ptr<const Circuit> own_circuit, std::vector<Weight> own_weights,
        std::shared_ptr<const void> own_owner)
      : circuit(std::move(own_circuit)),
        weights(std::move(own_weights)),
        owner(std::move(own_owner)),
        encoded(circuit->encode(weights)) {}

  std::shared_ptr<const Circuit> circuit;
  std::vector<Weight> weights;
  std::shared_ptr<const void> owner;
  std::vector<std::any> encoded;
};

// The correlations of one query. It cannot be copied, and running the query empties it.
struct Stock {
  std::shared_ptr<const Circuit> circuit;
  std::shared_ptr<const Model> model;
  std::vector<Correlations> correlations;
  // Its place among all the stocks of this process. The peer pairs stocks by order alone.
  u64 serial = 0;
  Stock() = default;
  Stock(Stock&&) = default;
  Stock& operator=(Stock&&) = default;
};

class Session {
 public:
  Session(std::unique_ptr<transport::Stream> stream, Role role,
          std::chrono::duration<double> timeout)
      : channel_(std::move(stream), timeout), role_(role) {}

  // Each throws LinkError. An error that leaves the parties out of step ends the session.
  void setup();
  Stock prepare(std::shared_ptr<const Circuit> circuit, std::shared_ptr<const Model> model);
  // One plan's stocks run in the order in which they were prepared. A PlanError leaves the stock
  // whole.
  std::vector<std::vector<i64>> run(Stock& stock, std::span<const std::span<const i64>> inputs);

  // These three may be called from any thread. The first two are about the latest phase.
  transport::Traffic traffic() { return channel_.traffic(); }
  double progress() const { return progress_; }
  void cancel() { channel_.fail("the session was cancelled"); }

 private:
  template <class Phase>
  void run_phase(size_t limit, Phase phase);

  transport::Channel channel_;
  Role role_;
  std::mutex busy_;
  std::optional<ot::Seeds> seeds_;
  u64 streams_used_ = 0;
  std::vector<std::pair<const Circuit*, u64>> prepared_;  // the stocks not yet run
  std::atomic<double> progress_ = 0;
};

}  // namespace obliq
