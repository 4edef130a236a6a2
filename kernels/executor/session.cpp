#include "executor/session.h"

namespace obliq {

template <class Phase>
void Session::run_phase(size_t limit, Phase phase) {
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
  const std::lock_guard lock(busy_);
  run_phase(ot::Seeds::kTrafficLimit, [&] {
    Flight flight(channel_, 0);
    seeds_.emplace(flight, role_);
  });
}

Stock Session::prepare(std::shared_ptr<const Circuit> circuit, std::shared_ptr<const Model> model) {
  require(role_ == Role::kServer ? model && model->circuit == circuit : !model,
          "the server, and only the server, needs the model of this plan");
  static std::atomic<u64> serials;
  const std::lock_guard lock(busy_);
  Stock stock;
  stock.serial = ++serials;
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
  prepared_.emplace_back(stock.circuit.get(), stock.serial);
  return stock;
}

std::vector<std::vector<i64>> Session::run(Stock& stock,
                                           std::span<const std::span<const i64>> inputs) {
  const std::lock_guard lock(busy_);
  require(stock.circuit != nullptr, "this stock has been used; prepare a new one");
  const auto oldest = std::ranges::find_if(
      prepared_, [&](const auto& entry) { return entry.first == stock.circuit.get(); });
  require(oldest != prepared_.end() && oldest->second == stock.serial,
          "stocks must run on the session that prepared them, in the same order");
  if (role_ == Role::kClient) stock.circuit->check_inputs(inputs);
  prepared_.erase(oldest);
  Stock taken = std::exchange(stock, {});

  Party party{role_, {}, inputs};
  std::span<const std::any> encoded;
  if (taken.model) {
    party.weights = taken.model->weights;
    encoded = taken.model->encoded;
  }
  run_phase(taken.circuit->online().bytes, [&] {
    Flight flight(channel_, 0);
    taken.circuit->run(party, flight, std::move(taken.correlations), encoded);
  });
  if (party.placement_failed) throw PlacementError();
  return std::move(party.outputs);
}

}  // namespace obliq
