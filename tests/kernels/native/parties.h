// Two parties in two threads, and plans written by hand for them.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <future>

#include "executor/session.h"
#include "support.h"

namespace obliq::test {

using Integers = std::vector<i64>;
using transport::Channel;
inline constexpr std::chrono::seconds kTimeout{300};

// Calls body(role, stream) for both roles at once.
template <class Body>
auto between_parties(Body body) {
  struct Sockets {
    std::array<int, 2> ends{};
    Sockets() { REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0); }
    ~Sockets() { std::ranges::for_each(ends, close); }
  } const sockets;
  const auto play = [&](Role role) {
    const int end = sockets.ends[static_cast<size_t>(role)];
    try {
      return body(role, std::make_unique<transport::SocketStream>(end));
    } catch (...) {
      shutdown(end, SHUT_RDWR);
      throw;
    }
  };
  auto server = std::async(std::launch::async, play, Role::kServer);
  auto client = play(Role::kClient);
  return PerRole<decltype(client)>{std::move(client), server.get()};
}

// Calls body(flight, seeds) in both parties, after a set-up.
template <class Body>
auto with_seeds(Body body) {
  return between_parties([&](Role role, auto stream) {
    Channel channel(std::move(stream), kTimeout);
    channel.begin_phase(size_t{1} << 30);
    Flight flight(channel, 0);
    const ot::Seeds seeds(flight, role);
    return body(flight, seeds);
  });
}

// A plan with random secrets. Its outputs must not depend on how the protocols round.
class Sketch {
 public:
  using Attributes = std::map<std::string, Integers>;
  using Registers = std::vector<size_t>;

  // Returns the first of the outputs, which are numbered in order.
  size_t emit(const std::string& op, const Registers& inputs, const std::vector<Register>& outputs,
              const Attributes& attributes = {}) {
    statements_.push_back({op, inputs, {}, attributes});
    for (const Register& output : outputs) {
      statements_.back().outputs.push_back(registers_.size());
      registers_.push_back(output);
    }
    return registers_.size() - outputs.size();
  }

  // Emits, and reveals every output.
  void show(const std::string& op, const Registers& inputs, const std::vector<Register>& outputs,
            const Attributes& attributes = {}) {
    const size_t first = emit(op, inputs, outputs, attributes);
    for (size_t i = 0; i < outputs.size(); ++i) {
      emit("reveal", {first + i}, {}, {{"position", {outputs_++}}, {"bits", {outputs[i].ring}}});
    }
  }

  size_t input(size_t size, unsigned ring = 64) {
    const auto position = static_cast<i64>(inputs_.size());
    inputs_.emplace_back(input_values_.emplace_back(random_values<i64>(size, registers_.size())));
    return emit("input", {}, {{size, ring}}, {{"position", {position}}});
  }

  Integers weight(size_t size) {
    weights_.push_back({weight_values_.emplace_back(random_values<i16>(size, size)), {}});
    return {static_cast<i64>(weights_.size()) - 1};
  }

  size_t shared(size_t size) {
    const size_t own = input(size);
    return emit("add", {own, emit("weight", {}, {{size, 64}}, {{"index", weight(size)}})},
                {{size, 64}});
  }

  std::shared_ptr<Schedule> schedule(bool few_bytes) const {
    return std::make_shared<Schedule>(registers_, statements_, few_bytes);
  }

  void check(bool few_bytes = false) const {
    const auto plan = schedule(few_bytes);
    const auto model = std::make_shared<EncodedWeights>(plan, weights_, nullptr);
    const auto outputs = between_parties([&](Role role, auto stream) {
      Session session(std::move(stream), role, kTimeout);
      session.setup();
      Stock stock = session.prepare(plan, role == Role::kServer ? model : nullptr);
      CHECK(session.traffic().bytes == plan->offline().traffic().bytes);
      auto revealed =
          session.run(stock, std::span(inputs_).first(role == Role::kClient ? inputs_.size() : 0));
      CHECK(session.traffic().bytes == plan->online().bytes);
      return revealed;
    });
    Party simulator{Role::kServer, weights_, inputs_};
    plan->simulate(simulator);
    CHECK(outputs.server.empty());
    REQUIRE(outputs.client.size() == static_cast<size_t>(outputs_));
    for (size_t i = 0; i < outputs.client.size(); ++i) {
      CAPTURE(i);
      CHECK(outputs.client[i] == simulator.outputs[i]);
    }
  }

 private:
  std::vector<Register> registers_;
  std::vector<Statement> statements_;
  std::deque<Integers> input_values_;
  std::deque<std::vector<i16>> weight_values_;
  std::vector<std::span<const i64>> inputs_;
  std::vector<Weight> weights_;
  i64 outputs_ = 0;
};

}  // namespace obliq::test
