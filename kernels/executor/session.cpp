#include "executor/session.h"

#include "base/core.h"

namespace obliq {
namespace {

// Keeps the COTs that it is given as they are.
class BareCots : public Correlation {
 public:
  BareCots(size_t count, ot::Cots& out) : count_(count), out_(out) {}

  size_t units() const override { return count_; }
  size_t units_per_job() const override { return 4 * kOtsPerJob; }
  JobCost job_cost(size_t /*first*/, size_t count) const override { return {{count, 0}}; }
  size_t online_bytes() const override { return 0; }
  size_t stock_bytes() const override { return count_ * (sizeof(Block) + 1); }
  void allocate(Role role) override { out_ = ot::Cots(role, {count_, 0}); }

  void generate(Lane& lane, size_t first, size_t count) override {
    lane.ots.refill(lane.flight, {count, 0});
    if (lane.role == Role::kServer) {
      std::copy_n(lane.ots.keys(0), count, &out_.keys[first]);
    } else {
      std::copy_n(lane.ots.chosen(0), count, &out_.chosen[first]);
      std::copy_n(lane.ots.choices(0), count, &out_.choices[first]);
    }
  }

 private:
  size_t count_;
  ot::Cots& out_;
};

}  // namespace

template <class Phase>
void Session::run_phase(size_t limit, size_t queries, Phase phase) {
  channel_.begin_phase(limit, phase_timeout_ * queries);
  progress_ = 0;
  try {
    phase();
  } catch (...) {
    channel_.fail("this connection failed earlier; open a new one");
    throw;
  }
}

void Session::setup() {
  const auto turn = take_turn();
  run_phase(ot::Seeds::kTrafficLimit, 1, [&] {
    const Core core(Priority::kOffline);
    Flight flight(channel_, 0);
    seeds_.emplace(flight, role_, backend_);
  });
}

void Session::generate(const OfflineSchedule& schedule, std::span<Correlations> stock,
                       size_t queries) {
  run_phase(schedule.traffic().bytes, queries, [&] {
    if (!seeds_) throw PlanError("the session has not been set up");
    const u64 first_stream =
        std::exchange(streams_used_, streams_used_ + OfflineSchedule::kStreams);
    schedule.generate(stock, channel_, *seeds_, first_stream, progress_);
    if (channel_.traffic().bytes != schedule.traffic().bytes) {
      throw std::logic_error("the offline phase did not move the bytes that it declared");
    }
  });
}

void Session::introduce(const std::shared_ptr<const Schedule>& schedule,
                        const std::shared_ptr<const EncodedWeights>& weights) {
  require(role_ == Role::kServer ? weights && weights->schedule == schedule : !weights,
          "the server, and only the server, needs the weights of this plan");
  const auto turn = take_turn();
  const size_t limit = Replies::traffic(*schedule).bytes;
  const auto known = introduced_.find(schedule);
  require(known == introduced_.end() || known->second.weights == weights,
          "this connection has other weights for this plan");
  run_phase(limit, 1, [&] {
    if (!seeds_) throw PlanError("the session has not been set up");
    if (known != introduced_.end() || limit == 0) return;
    const Core core(Priority::kOffline);
    Flight flight(channel_, 0);
    Introduced& own = introduced_[schedule] = {weights, {}};
    if (weights) {
      replies_.send(flight, *schedule, weights->encoded);
    } else {
      own.replies = replies_.receive(flight, *schedule);
    }
  });
}

std::vector<Stock> Session::prepare_many(const std::shared_ptr<const Schedule>& schedule,
                                         const std::shared_ptr<const EncodedWeights>& weights,
                                         size_t queries) {
  require(queries >= 1 && queries <= kMaxTogether, "1 to 64 queries can be prepared together");
  introduce(schedule, weights);
  static std::atomic<u64> serials;
  const auto turn = take_turn();
  // Blocks follow each other for long, and have no use for the buffers of the plan before them. One
  // takes its own from the runs that end while it is made.
  if (schedule->runs() > 1) lease_ = std::make_unique<CacheLease>();
  lease_->raise_to(schedule->stock_bytes());
  std::span<const std::any> encoded;
  if (weights) {
    encoded = weights->encoded;
  } else if (const auto known = introduced_.find(schedule); known != introduced_.end()) {
    encoded = known->second.replies;
  }
  std::vector<Correlations> all = schedule->correlations(encoded, queries);
  if (queries == schedule->runs() && backend_ == ot::Backend::kAutomatic) {
    generate(schedule->offline(), all, queries);
  } else if (schedule->runs() == 1) {
    generate(schedule->offline().together(queries, backend_), all, queries);
  } else {
    generate(OfflineSchedule(all, schedule->few_bytes(), true).together(1, backend_), all, queries);
  }

  std::vector<Stock> stocks(queries);
  const std::lock_guard lock(ledger_->mutex);
  const size_t each = all.size() / queries;
  for (size_t query = 0; query < queries; ++query) {
    Stock& stock = stocks[query];
    stock.schedule = schedule;
    stock.weights = weights;
    stock.serial = ++serials;
    stock.turn = query % schedule->runs();
    stock.block = stock.turn == 0 ? std::make_shared<RunBlock>() : stocks[query - 1].block;
    std::ranges::move(std::span(all).subspan(query * each, each),
                      std::back_inserter(stock.correlations));
    ledger_->serials.emplace_back(schedule.get(), stock.serial);
  }
  return stocks;
}

DrawnCots Session::draw_cots(size_t count) {
  require(count >= 1 && count <= Register::kMaxSize, "1 to 2^28 COTs can be drawn");
  const auto turn = take_turn();
  DrawnCots drawn{};
  std::array<Correlations, 1> needed;
  needed[0].add(BareCots(count, drawn.cots));
  generate(OfflineSchedule(needed, false).together(1, backend_), needed, 1);
  drawn.delta = seeds_->delta;
  channel_.fail("this connection has handed out its secrets; open a new one");
  return drawn;
}

void Session::join(const Session& maker) {
  maker.require_own_process();
  const auto turn = take_turn();
  require(role_ == maker.role_ && !seeds_, "only a new connection of the same party can join");
  ledger_ = maker.ledger_;
}

void Session::strike_off(std::span<Stock* const> stocks) {
  const std::lock_guard lock(ledger_->mutex);
  auto left = ledger_->serials;
  for (const Stock* stock : stocks) {
    const auto oldest = std::ranges::find_if(
        left, [&](const auto& entry) { return entry.first == stock->schedule.get(); });
    require(oldest != left.end() && oldest->second == stock->serial,
            "stocks must run on the session that prepared them, in the same order");
    left.erase(oldest);
  }
  ledger_->serials = std::move(left);
}

void Session::discard(Stock& stock) {
  owner_.require();
  strike_off(std::array{&stock});
  stock = {};
}

Session::Outputs Session::run(Stock& stock, Inputs inputs, State* state) {
  const std::array stocks = {&stock};
  auto answers = run_many(stocks, {&inputs, 1}, state);
  std::optional<Outputs>& outputs = answers.front();
  if (!outputs) throw PlacementError();
  return std::move(*outputs);
}

std::vector<std::optional<Session::Outputs>> Session::run_many(std::span<Stock* const> stocks,
                                                               std::span<const Inputs> inputs,
                                                               State* state) {
  const auto turn = take_turn();
  const auto alone =
      state != nullptr ? std::unique_lock(state->running) : std::unique_lock<std::mutex>();
  require(!stocks.empty() && stocks.size() <= kMaxTogether && stocks.size() == inputs.size(),
          "1 to 64 queries can run together, each with its inputs");
  for (size_t query = 0; query < stocks.size(); ++query) {
    require(stocks[query] != nullptr && stocks[query]->schedule != nullptr,
            "this stock has been used; prepare a new one");
    require(stocks[query]->schedule == stocks.front()->schedule, "the stocks are of several plans");
    if (role_ == Role::kClient) stocks[query]->schedule->check_inputs(inputs[query]);
  }
  const auto schedule = stocks.front()->schedule;
  const auto weights = stocks.front()->weights;
  require((schedule->state_bytes() > 0) == (state != nullptr),
          "a plan with a state, and no other, is given one");
  require(stocks.size() == 1 || (state == nullptr && schedule->runs() == 1),
          "the runs of this plan follow each other");
  const u64 serial = state != nullptr ? state->serial : 0;
  require(stocks.front()->turn == 0 || stocks.front()->block->state == serial,
          "this stock's block has begun on another state");
  strike_off(stocks);

  std::vector<Party> parties;
  std::vector<std::vector<Correlations>> correlations;
  std::vector<std::shared_ptr<RunBlock>> blocks;
  for (size_t query = 0; query < stocks.size(); ++query) {
    Stock stock = std::exchange(*stocks[query], {});
    correlations.push_back(std::move(stock.correlations));
    blocks.push_back(stock.block);
    stock.block->state = serial;
    parties.push_back({.role = role_,
                       .weights = {},
                       .inputs = inputs[query],
                       .state = state,
                       .block = stock.block.get(),
                       .turn = stock.turn});
    if (weights) parties.back().weights = weights->plain;
  }
  std::span<const std::any> encoded;
  if (weights) encoded = weights->encoded;
  const size_t limit = stocks.size() * schedule->online().bytes + schedule->catch_up_bytes();
  run_phase(limit, stocks.size(), [&] {
    const Core core(Priority::kOnline);
    Flight flight(channel_, 0);
    schedule->run(parties, flight, std::move(correlations), encoded);
  });
  std::vector<std::optional<Outputs>> outputs(parties.size());
  for (size_t query = 0; query < parties.size(); ++query) {
    if (!parties[query].placement_failed) outputs[query] = std::move(parties[query].outputs);
  }
  return outputs;
}

}  // namespace obliq
