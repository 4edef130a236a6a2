// One step of a plan. Each has one definition of its meaning, its cost and its correlations.
//
// No instruction opens anything to the server, so a client can safely run any plan that passes the
// constructors' checks, whoever wrote it. Two open something to the client: `reveal` opens its
// operand, and `fable_shared` opens OPRF outputs and its sort's permutations, which are uniform
// whatever the data.
#pragma once

#include <any>
#include <coroutine>
#include <exception>
#include <map>
#include <optional>
#include <string>

#include "correlations/correlation.h"
#include "protocols/limits.h"

namespace obliq {

class Pool;
struct RunBlock;
struct State;

// A flat tensor, shared additively modulo 2^ring. Bits above the ring are arbitrary.
struct Register {
  static constexpr size_t kMaxSize = size_t{1} << 28;
  size_t size;
  unsigned ring;
  Parties holders = kBoth;
};

// An instruction as the plan states it. Nothing in it is trusted.
struct Operands {
  std::vector<Register> in;
  std::vector<Register> out;  // a constructor narrows the holders where it can
  std::map<std::string, std::vector<i64>> attributes;
  size_t index;  // in the plan
  // Hashing a table takes memory before any cost is known, so a plan has a budget of rows.
  size_t& rows_left;
  bool few_bytes = false;  // the link is slow, so traffic counts for more than work
  size_t alike = 1;        // the plan's instructions of this kind, which share a chance to fail
  std::vector<Pool*>* pools = nullptr;  // of the plan so far

  void require_counts(size_t inputs, size_t outputs) const;
  // All inputs and outputs have one size, which this returns.
  size_t common_size() const;
  const std::vector<i64>& list(const std::string& name) const;
  size_t number(const std::string& name, size_t least, size_t most = Register::kMaxSize) const;
  std::vector<size_t> numbers(const std::string& name, size_t least,
                              size_t most = Register::kMaxSize) const;
  size_t number_or(const std::string& name, size_t missing, size_t least, size_t most) const {
    return attributes.contains(name) ? number(name, least, most) : missing;
  }
  // An attribute that is 0 or 1, and 0 if it is missing.
  bool flag(const std::string& name) const {
    return attributes.contains(name) && number(name, 0, 1) == 1;
  }
};

// Throws PlanError.
void require(bool condition, const char* problem);
size_t bounded_product(std::initializer_list<size_t> factors);

struct Weight {
  std::span<const i16> narrow;
  std::span<const i64> wide;

  size_t address() const {
    return reinterpret_cast<size_t>(narrow.empty() ? static_cast<const void*>(wide.data())
                                                   : narrow.data());
  }
};

// All that an encoding of weights depends on: its parameters, and the addresses of the weights.
using Identity = std::vector<size_t>;

// The part of another instruction's offline traffic that serves this one.
struct Debt {
  size_t creditor;
  u128 part;
  u128 whole;
};

// One party's secrets and results for one query. The simulator has those of both.
struct Party {
  Role role;
  std::span<const Weight> weights;
  std::span<const std::span<const i64>> inputs;
  std::vector<std::vector<i64>> outputs{};
  bool placement_failed = false;
  State* state = nullptr;  // only for a plan that has one
  // The block of this run, and its place there. The simulator has none.
  RunBlock* block = nullptr;
  size_t turn = 0;
};

// What one instruction works on.
struct Frame {
  Party& party;
  Flight* flight;
  std::vector<const Words*> in;
  std::vector<Words*> out;
  Correlations stock{};
  const std::any* encoded = nullptr;  // the result of `encode`, for the server

  bool is_client() const { return party.role == Role::kClient; }
};

// A protocol is a coroutine that suspends for each exchange, so that independent ones share it.
class Task {
 public:
  struct promise_type {
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { failure = std::current_exception(); }
    std::exception_ptr failure;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  // Runs up to the next exchange. Returns whether the protocol has ended instead.
  bool advance() {
    handle_.resume();
    if (handle_.promise().failure) std::rethrow_exception(handle_.promise().failure);
    return handle_.done();
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Task(Handle handle) : handle_(handle) {}
  Handle handle_;
};

using Exchange = std::suspend_always;

class Instruction {
 public:
  virtual ~Instruction() = default;

  virtual const char* protocol() const { return "local"; }
  virtual size_t rounds() const { return 0; }
  // `encoded` is null where only the costs matter. For the client it holds the StandingReply, if
  // there is one.
  virtual Correlations correlations(const std::any* /*encoded*/) const { return {}; }
  // Online traffic besides that of the correlations.
  virtual size_t direct_bytes() const { return 0; }
  // Of the reply that a connection gets once. If there is one, `encode` gives a StandingProduct.
  virtual size_t standing_bytes() const { return 0; }
  // Its correlations serve a block of so many runs, and only the first of those has them.
  virtual size_t runs() const { return 1; }
  // The most memory that it adds to the state, and to its block.
  virtual size_t state_bytes() const { return 0; }
  virtual size_t kept_bytes() const { return 0; }
  // The most online traffic for the rows of a state that other blocks have appended.
  virtual size_t catch_up_bytes() const { return 0; }
  virtual std::optional<Debt> debt() const { return std::nullopt; }
  // A bound on the chance that hashing finds no place for the ids or the rows. That shows in the
  // client's time or conduct, so no plan may have more than `parameters::kQueryFailure`.
  virtual double placement_failure() const { return 0; }
  // The same for a wrong result or a statistical leak, besides those of the correlations.
  virtual double other_failure() const { return 0; }
  // Whether a result depends on how its operand is split into shares. A client that repeats an
  // input can then compare the outputs with its own shares, and so read hidden values.
  virtual bool rounds_by_shares() const { return false; }
  // Whether every message of the server stays masked whatever the client sends.
  virtual bool withstands_cheating() const { return true; }

  // Throws PlanError unless the weights fit.
  virtual void check(std::span<const Weight> /*weights*/) const {}
  // The server's work that depends on the weights alone.
  virtual std::any encode(std::span<const Weight> /*weights*/) const { return {}; }
  // Instructions with the same identity share that work. It is empty where they cannot.
  virtual Identity identity(std::span<const Weight> /*weights*/) const { return {}; }

  // On the values themselves.
  virtual void simulate(Frame& frame) const = 0;
  // On shares. By default the same, which is right for a linear map.
  virtual Task run(Frame& frame) const {
    simulate(frame);
    co_return;
  }
};

struct Definition {
  std::unique_ptr<Instruction> (*make)(Operands&);
  // All that a plan may give it.
  std::vector<std::string> attributes;
};
using Factories = std::map<std::string, Definition>;

template <class Kind>
std::unique_ptr<Instruction> make(Operands& operands) {
  return std::make_unique<Kind>(operands);
}

// Stands in for the client's random share, so that the simulator rounds as the protocols do.
constexpr u64 simulated_share(size_t instruction, size_t element) {
  u64 x = ((u64{instruction} << 32) + element + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 31)) * 0xbf58476d1ce4e5b9;
  return x ^ (x >> 29);
}

// Makes the low bits of two shares look random where they are not, as in an input plus a weight.
// It is public, and the two parties' terms cancel.
constexpr u64 dither(bool client, size_t instruction, size_t element, unsigned bits) {
  return negate_if(client ? 0 : 1, simulated_share(instruction, element) & low_mask(bits));
}

// The weight that an instruction names, which must have `size` entries of 16 bits.
std::span<const i16> narrow_weight(std::span<const Weight> weights, size_t index, size_t size);

}  // namespace obliq
