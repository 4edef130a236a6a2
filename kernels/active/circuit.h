// Any boolean circuit, for the dual execution of garbling.h. Its outputs may feed later circuits
// and arrays, which makes the computation reactive.
#pragma once

#include "active/garbling.h"

namespace obliq::active {

class Circuit {
 public:
  static constexpr size_t kMaxGates = size_t{1} << 22;

  // Wires 0 and 1 are those constants. The inputs follow, and then one wire for each gate. A gate
  // is three numbers: 0 for XOR or 1 for AND, and two earlier wires.
  Circuit(size_t inputs, std::span<const u32> gates, std::span<const u32> outputs)
      : inputs_(inputs), outputs_(outputs.begin(), outputs.end()) {
    if (inputs > kMaxWires || outputs.size() > kMaxWires || gates.size() > 3 * kMaxGates) {
      throw PlanError(
          "a circuit has at most 4,194,304 each of inputs, gates and outputs; split it");
    }
    schedule(used(parsed(gates)));
    share_slots();
  }

  size_t ands() const { return ands_; }

  Wires evaluate(Authenticator& authenticator, WireSpan inputs) const {
    if (inputs.size() != inputs_) {
      throw PlanError("this circuit takes " + std::to_string(inputs_) + " wires, not " +
                      std::to_string(inputs.size()));
    }
    Buffer<Block> slots(slots_);
    return execute_twice(authenticator, [&](auto& gates) {
      slots[0] = Block{};
      slots[1] = gates.one();
      for (size_t i = 0; i < inputs_; ++i) slots[kConstants + i] = gates.label(inputs[i]);
      run(gates, slots.data());
      Labels outputs(outputs_.size());
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = slots[outputs_[i]];
      return outputs;
    });
  }

 private:
  static constexpr size_t kConstants = 2;

  struct Gate {
    u32 a;
    u32 b;
    u32 out;
  };
  // Stage 2d has the ANDs of depth d, and stage 2d + 1 the XORs that need them.
  struct StagedGate {
    Gate gate;
    u32 stage;
    bool is_and() const { return stage % 2 == 0; }
  };
  // A row of ANDs that do not depend on each other, and the XORs after it.
  struct Step {
    u32 ands;
    u32 xors;
  };

  std::vector<StagedGate> parsed(std::span<const u32> numbers) {
    if (numbers.size() % 3 != 0) throw PlanError("a gate is three numbers");
    std::vector<u32> depths(kConstants + inputs_);
    std::vector<StagedGate> gates;
    for (size_t i = 0; i < numbers.size(); i += 3) {
      const u32 is_and = numbers[i];
      const Gate gate{numbers[i + 1], numbers[i + 2], static_cast<u32>(depths.size())};
      if (is_and > 1 || gate.a >= gate.out || gate.b >= gate.out) {
        throw PlanError("gate " + std::to_string(i / 3) + " is no XOR or AND of earlier wires");
      }
      depths.push_back(std::max(depths[gate.a], depths[gate.b]) + is_and);
      gates.push_back({gate, 2 * depths.back() + 1 - is_and});
    }
    wires_ = depths.size();
    if (std::ranges::any_of(outputs_, [&](u32 wire) { return wire >= wires_; })) {
      throw PlanError("an output is no wire of its circuit");
    }
    return gates;
  }

  // Leaves out the gates that no output depends on.
  std::vector<StagedGate> used(std::vector<StagedGate> gates) const {
    std::vector<bool> needed(wires_);
    for (const u32 wire : outputs_) needed[wire] = true;
    for (size_t i = gates.size(); i-- > 0;) {
      const Gate& gate = gates[i].gate;
      if (needed[gate.out]) needed[gate.a] = needed[gate.b] = true;
    }
    std::erase_if(gates, [&](const StagedGate& staged) { return !needed[staged.gate.out]; });
    return gates;
  }

  // A row costs about as much as one AND, so all ANDs of one depth share rows.
  void schedule(std::vector<StagedGate> gates) {
    std::ranges::stable_sort(gates, {}, &StagedGate::stage);
    steps_.push_back({0, 0});
    u32 stage = 1;
    for (const StagedGate& staged : gates) {
      const bool new_stage = std::exchange(stage, staged.stage) != staged.stage;
      if (staged.is_and() && (new_stage || steps_.back().ands == Row::kWires)) {
        steps_.push_back({0, 0});
      }
      ++(staged.is_and() ? steps_.back().ands : steps_.back().xors);
      ands_ += staged.is_and() ? 1 : 0;
      gates_.push_back(staged.gate);
    }
  }

  // A wire takes the slot of one that is not read again, so that the labels stay in the cache.
  void share_slots() {
    std::vector<u32> readers(wires_);
    for (const u32 wire : outputs_) ++readers[wire];
    for (const Gate& gate : gates_) {
      ++readers[gate.a];
      ++readers[gate.b];
    }
    std::vector<u32> slot_of(wires_);
    for (; slots_ < kConstants + inputs_; ++slots_) slot_of[slots_] = slots_;
    std::vector<u32> spare;
    for (Gate& gate : gates_) {
      for (const u32 wire : {gate.a, gate.b}) {
        if (--readers[wire] == 0) spare.push_back(slot_of[wire]);
      }
      if (spare.empty()) spare.push_back(slots_++);
      slot_of[gate.out] = spare.back();
      spare.pop_back();
      gate = {slot_of[gate.a], slot_of[gate.b], slot_of[gate.out]};
    }
    for (u32& wire : outputs_) wire = slot_of[wire];
  }

  template <class Side>
  void run(Side& side, Block* slots) const {
    const Gate* gate = gates_.data();
    Row a{};
    Row b{};
    for (const auto [ands, xors] : steps_) {
      if (ands > 0) {
        for (size_t i = 0; i < ands; ++i) {
          a.labels[i] = slots[gate[i].a];
          b.labels[i] = slots[gate[i].b];
        }
        const Row products = side.conjoin(a, b, ands);
        for (size_t i = 0; i < ands; ++i, ++gate) slots[gate->out] = products.labels[i];
      }
      for (size_t i = 0; i < xors; ++i, ++gate) slots[gate->out] = slots[gate->a] ^ slots[gate->b];
    }
  }

  size_t inputs_;
  size_t wires_ = 0;
  size_t ands_ = 0;
  u32 slots_ = 0;
  // These name slots, once the constructor has ended.
  std::vector<u32> outputs_;
  std::vector<Gate> gates_;
  std::vector<Step> steps_;
};

}  // namespace obliq::active
