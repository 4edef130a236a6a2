#include "protocols/sources.h"

namespace obliq {
namespace {

template <class Value>
Words widen(std::span<const Value> values) {
  Words result(values.size());
  std::ranges::copy(values, result.data());
  return result;
}

class Input : public Instruction {
 public:
  explicit Input(Operands& operands) : position_(operands.number("position", 0)) {
    operands.require_counts(0, 1);
    size_ = operands.out[0].size;
    operands.out[0].holders = {true, false};
  }
  void simulate(Frame& frame) const override {
    *frame.out[0] = widen(frame.party.inputs[position_]);
  }
  Task run(Frame& frame) const override {
    *frame.out[0] = frame.is_client() ? widen(frame.party.inputs[position_]) : Words(size_, 0);
    co_return;
  }

 private:
  size_t position_;
  size_t size_;
};

class ServerWeight : public Instruction {
 public:
  explicit ServerWeight(Operands& operands) : index_(operands.number("index", 0)) {
    operands.require_counts(0, 1);
    size_ = operands.out[0].size;
    operands.out[0].holders = {false, true};
  }
  void check(std::span<const Weight> weights) const override {
    if (index_ >= weights.size() || weights[index_].wide.size() != size_) {
      narrow_weight(weights, index_, size_);
    }
  }
  void simulate(Frame& frame) const override {
    if (frame.is_client()) {
      *frame.out[0] = Words(size_, 0);
      return;
    }
    const Weight& weight = frame.party.weights[index_];
    *frame.out[0] = weight.wide.empty() ? widen(weight.narrow) : widen(weight.wide);
  }

 private:
  size_t index_;
  size_t size_;
};

class Constant : public Instruction {
 public:
  explicit Constant(Operands& operands)
      : values_(operands.list("values")), client_(operands.number("client", 0, 1) == 1) {
    operands.require_counts(0, 1);
    size_ = operands.out[0].size;
    require(values_.size() == 1 || values_.size() == size_, "wrong number of values");
    operands.out[0].holders = {client_, !client_};
  }
  void simulate(Frame& frame) const override {
    *frame.out[0] = values_.size() == 1 ? Words(size_, values_[0]) : widen(std::span(values_));
  }
  Task run(Frame& frame) const override {
    if (frame.is_client() == client_) {
      simulate(frame);
    } else {
      *frame.out[0] = Words(size_, 0);
    }
    co_return;
  }

 private:
  std::vector<i64> values_;
  bool client_;
  size_t size_;
};

class OneHotRows : public Instruction {
 public:
  explicit OneHotRows(Operands& operands) : classes_(operands.number("classes", 1)) {
    operands.require_counts(1, 1);
    require(!operands.in[0].holders.server, "the ids must be the client's own");
    require(operands.out[0].size == bounded_product({operands.in[0].size, classes_}), "wrong size");
    ring_ = operands.in[0].ring;
    operands.out[0].holders = {true, false};
  }
  void simulate(Frame& frame) const override {
    const Words& ids = *frame.in[0];
    Words rows(ids.size() * classes_);
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto id = static_cast<u64>(sign_extend(ids[i], ring_));
      for (size_t c = 0; c < classes_; ++c) {
        rows[i * classes_ + c] = static_cast<u64>(c == id) | static_cast<u64>(c == id + classes_);
      }
    }
    *frame.out[0] = std::move(rows);
  }
  Task run(Frame& frame) const override {
    if (frame.is_client()) {
      simulate(frame);
    } else {
      *frame.out[0] = Words(frame.in[0]->size() * classes_, 0);
    }
    co_return;
  }

 private:
  size_t classes_;
  unsigned ring_;
};

class Reveal : public Instruction {
 public:
  explicit Reveal(Operands& operands) : position_(operands.number("position", 0)) {
    operands.require_counts(1, 0);
    size_ = operands.in[0].size;
    bits_ = operands.number("bits", 1, operands.in[0].ring);
  }
  size_t rounds() const override { return 1; }
  size_t direct_bytes() const override { return packed_bytes(size_, bits_); }
  void simulate(Frame& frame) const override { deliver(frame, Words(size_, 0)); }
  Task run(Frame& frame) const override {
    if (frame.is_client()) {
      frame.flight->expect(size_, bits_);
    } else {
      frame.flight->put(frame.in[0]->data(), size_, bits_);
    }
    co_await Exchange{};
    if (frame.is_client()) deliver(frame, frame.flight->get(size_, bits_));
  }

 private:
  void deliver(Frame& frame, const Words& other_share) const {
    std::vector<i64>& output = frame.party.outputs[position_];
    output.resize(size_);
    for (size_t i = 0; i < size_; ++i)
      output[i] = sign_extend((*frame.in[0])[i] + other_share[i], bits_);
  }

  size_t position_;
  size_t size_;
  unsigned bits_;
};

}  // namespace

Factories source_instructions() {
  return {{"input", {make<Input>, {"position"}}},
          {"weight", {make<ServerWeight>, {"index"}}},
          {"constant", {make<Constant>, {"values", "client"}}},
          {"one_hot", {make<OneHotRows>, {"classes"}}},
          {"reveal", {make<Reveal>, {"position", "bits"}}}};
}

}  // namespace obliq
