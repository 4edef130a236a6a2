// One party's end of a connection: set-up once, then an offline and an online phase per query.
#pragma once

#include "base/process.h"
#include "executor/replies.h"
#include "protocols/state.h"

namespace obliq {

// Changes whenever a message of any protocol does.
inline constexpr int kWireVersion = 7;

// The client's ids did not fit their buckets.
struct PlacementError : std::runtime_error {
  PlacementError() : std::runtime_error("the ids did not fit their hash buckets") {}
};

// The server's weights, encoded once for all sessions.
struct EncodedWeights {
  // `owner` keeps the weights' memory alive. Where another plan of the same model, among
  // `siblings`, has encoded the same memory in the same way, the two share that.
  EncodedWeights(std::shared_ptr<const Schedule> own_schedule, std::vector<Weight> own_weights,
                 std::shared_ptr<const void> own_owner,
                 std::span<const std::shared_ptr<EncodedWeights>> siblings = {})
      : schedule(std::move(own_schedule)),
        plain(std::move(own_weights)),
        owner(std::move(own_owner)) {
    Encodings known;
    for (const auto& sibling : siblings) known.insert(sibling->own.begin(), sibling->own.end());
    encoded = schedule->encode(plain, std::move(known));
    own = schedule->identified(plain, encoded);
  }

  std::shared_ptr<const Schedule> schedule;
  std::vector<Weight> plain;
  std::shared_ptr<const void> owner;
  std::vector<std::any> encoded;
  Encodings own;
};

// The correlations of one query. It cannot be copied, and running the query empties it.
struct Stock {
  std::shared_ptr<const Schedule> schedule;
  std::shared_ptr<const EncodedWeights> weights;
  std::vector<Correlations> correlations;
  // Its place among all the stocks of this process. The peer must run the same one.
  u64 serial = 0;
  std::shared_ptr<RunBlock> block;
  size_t turn = 0;  // its place in that block
  Stock() = default;
  Stock(Stock&&) = default;
  Stock& operator=(Stock&&) = default;
};

// One party's half of COTs in which the client chooses: its blocks are the server's, plus the
// server's delta where its choice is 1.
struct DrawnCots {
  ot::Cots cots;
  Block delta;
};

class Session {
 public:
  static constexpr size_t kMaxTogether = 64;
  using Inputs = std::span<const std::span<const i64>>;
  using Outputs = std::vector<std::vector<i64>>;

  // `timeout` is for the peer's silence, and `phase_timeout` for one phase of one query. Both
  // parties must name the same `backend`.
  Session(std::unique_ptr<transport::Stream> stream, Role role, transport::Seconds timeout,
          transport::Seconds phase_timeout = transport::kForever,
          ot::Backend backend = ot::Backend::kAutomatic)
      : channel_(std::move(stream), timeout),
        role_(role),
        phase_timeout_(phase_timeout),
        backend_(backend) {}

  // Each throws LinkError. An error that leaves the parties out of step ends the session. In a
  // forked process each throws ForkError, before it touches anything.
  void require_own_process() const { owner_.require(); }
  void setup();
  // Moves the plan's standing replies, unless that has happened. Preparing does it too. The server
  // cannot change a plan's weights afterwards.
  void introduce(const std::shared_ptr<const Schedule>& schedule,
                 const std::shared_ptr<const EncodedWeights>& weights);
  // The stocks start a new block, and fill as many as it takes.
  std::vector<Stock> prepare_many(const std::shared_ptr<const Schedule>& schedule,
                                  const std::shared_ptr<const EncodedWeights>& weights,
                                  size_t queries);
  Stock prepare(const std::shared_ptr<const Schedule>& schedule,
                const std::shared_ptr<const EncodedWeights>& weights) {
    return std::move(prepare_many(schedule, weights, 1).front());
  }
  // An offline phase of nothing but COTs, to measure and test the back ends. It hands out the
  // connection's delta, so no phase can follow.
  DrawnCots draw_cots(size_t count);
  // One plan's stocks run in the order in which they were prepared. A PlanError leaves the stock
  // whole. All runs of a block take the same `state`, if their plan has one.
  Outputs run(Stock& stock, std::span<const std::span<const i64>> inputs, State* state = nullptr);
  // One online phase for several queries of one plan. A query whose ids did not fit their buckets
  // has no outputs. Plans with a state or with blocks run one at a time.
  std::vector<std::optional<Outputs>> run_many(std::span<Stock* const> stocks,
                                               std::span<const Inputs> inputs,
                                               State* state = nullptr);
  // Empties its plan's oldest stock without running it, even while a phase is under way.
  void discard(Stock& stock);
  // Lets this connection run the stocks that `maker` prepares, even while that prepares more. It
  // needs no set-up. The peer must join its own two ends likewise.
  void join(const Session& maker);

  // These three may be called from any thread. The first two are about the latest phase.
  transport::Traffic traffic() { return channel_.traffic(); }
  double progress() const { return progress_; }
  void cancel() {
    owner_.require();
    channel_.fail("the session was cancelled");
  }

 private:
  struct Introduced {
    std::shared_ptr<const EncodedWeights> weights;
    std::vector<std::any> replies;
  };

  // The stocks that have not run yet, oldest first.
  struct Ledger {
    std::mutex mutex;
    std::vector<std::pair<const Schedule*, u64>> serials;
  };

  void strike_off(std::span<Stock* const> stocks);
  std::unique_lock<std::mutex> take_turn() {
    owner_.require();
    return std::unique_lock(busy_);
  }
  template <class Phase>
  void run_phase(size_t limit, size_t queries, Phase phase);
  void generate(const OfflineSchedule& schedule, std::span<Correlations> stock, size_t queries);

  // First, so that it outlives the buffers below.
  std::unique_ptr<CacheLease> lease_ = std::make_unique<CacheLease>();
  OwningProcess owner_;
  transport::Channel channel_;
  Role role_;
  transport::Seconds phase_timeout_;
  ot::Backend backend_;
  std::mutex busy_;
  std::optional<ot::Seeds> seeds_;
  Replies replies_;
  std::map<std::shared_ptr<const Schedule>, Introduced> introduced_;
  u64 streams_used_ = 0;
  std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
  std::atomic<double> progress_ = 0;
};

}  // namespace obliq
