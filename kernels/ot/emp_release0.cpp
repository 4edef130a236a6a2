// emp-ot 0.3 runs whole epochs of its FerretCOT, from a state that we give it.
#if defined(OBLIQ_EMP) && OBLIQ_EMP == 0

#include <emp-ot/emp-ot.h>

#include <cstring>

#include "ot/emp_ferret.h"
#include "ot/ferret.h"

namespace obliq::ot {
namespace {

constexpr unsigned kDepth = parameters::kFerret.depth;
constexpr size_t kSecretSize = size_t{1} << parameters::kFerret.secret_bits;
constexpr size_t kCheckCots = 128;  // FerretCOT sets these aside even when it checks nothing
// An epoch is held whole. With fewer trees, it is a part of the LPN instance that was analysed.
constexpr size_t kMaxTrees = 1024;
static_assert(kMaxTrees <= parameters::kFerret.trees);

// The equal epochs that give one direction's COTs.
struct Epochs {
  explicit Epochs(size_t ots)
      : count(ceil_div(ots, yield(kMaxTrees))),
        trees(count == 0 ? 0
                         : ceil_div(ceil_div(ots, count) + reserved(0), Ferret::kUnit - kDepth)) {}

  // The COTs that start the next epoch, and those that are left to use.
  static size_t reserved(size_t trees) { return kSecretSize + kCheckCots + trees * kDepth; }
  static size_t yield(size_t trees) { return trees * Ferret::kUnit - reserved(trees); }

  // What the first epoch needs besides the secret.
  size_t base_units() const { return ceil_div(reserved(trees) - kSecretSize, SoftSpoken::kUnit); }
  // The trees, and the seed of the code.
  size_t message_bytes() const { return (trees * (2 * kDepth + 1) + 1) * sizeof(Block); }

  size_t count;
  size_t trees;
};

// An extension only ever sends to the chooser, so all of it fits in one exchange.
class FlightChannel : public emp::IOChannel<FlightChannel> {
 public:
  void send_data_internal(const void* data, size_t bytes) {
    std::memcpy(flight->append(bytes), data, bytes);
  }
  void recv_data_internal(void* data, size_t bytes) {
    std::memcpy(data, flight->next(bytes), bytes);
  }
  void flush() {}

  transport::Flight* flight = nullptr;
};

// One party's end of one direction.
class Direction {
 public:
  Direction(int party, Epochs epochs)
      : party_(party),
        epochs_(epochs),
        ferret_(party, 1, &channels_, false, false, lpn_parameters(epochs.trees)),
        outputs_(epochs.trees * Ferret::kUnit) {}
  // Otherwise the destructor writes the next epoch's secrets to a file.
  ~Direction() { ferret_.skip_file(); }

  // `cot(i)` is COT number i of those that the first epoch uses up.
  template <class Cot>
  void start(Block delta, Cot cot) {
    const emp::PrimalLPNParameter& lpn = ferret_.param;
    Buffer<Block> state(static_cast<size_t>(ferret_.state_size()) / sizeof(Block), Block{});
    state[0] = Block{static_cast<u64>(party_), static_cast<u64>(lpn.n)};
    state[1] = Block{static_cast<u64>(lpn.t), static_cast<u64>(lpn.k)};
    state[2] = delta;
    for (size_t i = 0; i < Epochs::reserved(epochs_.trees); ++i) state[3 + i] = cot(i);
    if (ferret_.disassemble_state(state.data(), ferret_.state_size()) != 0 ||
        static_cast<size_t>(ferret_.ot_limit) != Epochs::yield(epochs_.trees)) {
      throw std::logic_error("this release of emp-ot keeps its state in another form");
    }
  }

  size_t bytes_for(size_t count) const {
    return ceil_div(count - std::min(count, left_), Epochs::yield(epochs_.trees)) *
           epochs_.message_bytes();
  }

  void draw(transport::Flight& flight, size_t count, Block* out) {
    channel_.flight = &flight;
    while (count > 0) {
      if (left_ == 0) {
        left_ = static_cast<size_t>(
            ferret_.rcot_inplace(reinterpret_cast<emp::block*>(outputs_.data()), ferret_.param.n));
        next_ = outputs_.data();
      }
      const size_t part = std::min(count, left_);
      out = std::copy_n(next_, part, out);
      next_ += part;
      left_ -= part;
      count -= part;
    }
  }

 private:
  // The second set is that of emp-ot's own bootstrap, and here only sizes the state.
  static emp::PrimalLPNParameter lpn_parameters(size_t trees) {
    const auto count = static_cast<i64>(trees);
    const auto state = static_cast<i64>(Epochs::reserved(trees));
    return {count << kDepth, count, kSecretSize, kDepth, state, state, 0, 0};
  }

  int party_;
  Epochs epochs_;
  FlightChannel channel_;
  FlightChannel* channels_ = &channel_;
  emp::FerretCOT<FlightChannel> ferret_;
  Buffer<Block> outputs_;
  const Block* next_ = nullptr;
  size_t left_ = 0;
};

class EmpFerret : public CotSource {
 public:
  EmpFerret(transport::Flight& flight, const Seeds& seeds, SoftSpoken& base, Counts ots)
      : own_(seeds.role) {
    const Role peer = peer_of(own_);
    const PerRole<Epochs> epochs{Epochs(ots.client), Epochs(ots.server)};
    const Cots secret = std::move(Ferret::make_secrets(flight, seeds, base, 0).front().cots);
    const Counts units{epochs.client.base_units(), epochs.server.base_units()};
    Cots more(own_, {units.client * base.unit(), units.server * base.unit()});
    base.produce(flight, units, more.view());

    const Block upper{~u64{1}, ~u64{0}};
    const auto holder = [&](size_t i) -> const Cots& { return i < kSecretSize ? secret : more; };
    if (ots[peer] > 0) {
      sending_.emplace(emp::ALICE, epochs[peer]).start(seeds.delta, [&](size_t i) {
        return holder(i).keys[i % kSecretSize] & upper;
      });
    }
    if (ots[own_] > 0) {
      choosing_.emplace(emp::BOB, epochs[own_]).start(Block{}, [&](size_t i) {
        const size_t at = i % kSecretSize;
        return (holder(i).chosen[at] & upper) | Block{holder(i).choices[at], 0};
      });
    }
  }

  size_t unit() const override { return emp_unit(); }

  void produce(transport::Flight& flight, Counts units, CotView out) override {
    const size_t sent = units[peer_of(own_)];
    const size_t chosen = units[own_];
    if (sent > 0) sending_.value().draw(flight, sent, out.keys);
    if (chosen > 0) flight.expect_bytes(choosing_.value().bytes_for(chosen));
    flight.exchange();
    if (chosen > 0) choosing_.value().draw(flight, chosen, out.chosen);
    for (size_t i = 0; i < chosen; ++i) out.choices[i] = out.chosen[i][0] & 1;
  }

 private:
  Role own_;
  std::optional<Direction> sending_;
  std::optional<Direction> choosing_;
};

}  // namespace

transport::Traffic emp_source_traffic(Counts ots) {
  transport::Traffic traffic = Ferret::secrets_traffic(0);
  traffic.bytes -= traffic.rounds * transport::kExchangeOverhead;
  ++traffic.rounds;
  Counts base_units;
  for (const Role role : kRoles) {
    const Epochs epochs(ots[role]);
    base_units[role] = epochs.base_units();
    traffic.bytes += epochs.count * epochs.message_bytes();
  }
  traffic.bytes += SoftSpoken::bytes_for(base_units);
  return traffic;
}

std::unique_ptr<CotSource> emp_source(transport::Flight& flight, const Seeds& seeds,
                                      SoftSpoken& base, Counts ots) {
  return std::make_unique<EmpFerret>(flight, seeds, base, ots);
}

}  // namespace obliq::ot

#endif
