#include "executor/session.h"

namespace obliq {

template <class Phase>
void Session::run_phase(size_t limit, Phase phase) {
  const std::lock_guard lock(busy_);
  channel_.begin_phase(limit);
  progress_ = 0;
  try {
    phase();
  } catch (...) {
    channel_.fail("this connection failed earlier; open a new one");
    throw;
  }
}

void Session::setup() {
  run_phase(ot::Seeds::kTrafficLimit, [&] {
    Flight flight(channel_, 0);
    seeds_.emplace(flight, role_);
  });
}

Stock Session::prepare(std::shared_ptr<const Circuit> circuit, std::shared_ptr<const Model> model) {
  require(role_ == Role::kServer ? model && model->circuit == circuit : !model,
          "the server, and only the server, needs the model of this plan");
  Stock stock;
  stock.circuit = std::move(circuit);
  stock.model = std::move(model);
  const OfflineSchedule& schedule = stock.circuit->offline();
  run_phase(schedule.traffic().bytes, [&] {
    if (!seeds_) throw PlanError("the session has not been set up");
    stock.correlations = stock.circuit->correlations(stock.model ? std::span(stock.model->encoded)
                                                                 : std::span<const std::any>());
    const u64 first_stream =
        std::exchange(streams_used_, streams_used_ + OfflineSchedule::kStreams);
    schedule.generate(stock.correlations, channel_, *seeds_, first_stream, progress_);
  });
  return stock;
}

std::vector<std::vector<i64>> Session::run(Stock stock,
                                           std::span<const std::span<const i64>> inputs) {
  require(stock.circuit != nullptr, "this stock has been used; prepare a new one");
  require((role_ == Role::kServer) == (stock.model != nullptr), "this stock is the other party's");
  Party party{role_, {}, inputs};
  std::span<const std::any> encoded;
  if (stock.model) {
    party.weights = stock.model->weights;
    encoded = stock.model->encoded;
  } else {
    stock.circuit->check_inputs(inputs);
  }
  run_phase(stock.circuit->online().bytes, [&] {
    Flight flight(channel_, 0);
    stock.circuit->run(party, flight, std::move(stock.correlations), encoded);
  });
  if (party.placement_failed) throw PlacementError();
  return std::move(party.outputs);
}

}  // namespace obliq
