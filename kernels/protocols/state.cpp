#include "protocols/state.h"

#include <atomic>

#include "protocols/prime_shares.h"

namespace obliq {
namespace {

constexpr size_t kMostStates = size_t{1} << 16;

size_t state_number(const Operands& operands) {
  return operands.number("state", 0, kMostStates - 1);
}

u64 next_serial() {
  static std::atomic<u64> serials;
  return ++serials;
}

class Load : public Instruction {
 public:
  explicit Load(Operands& operands) : state_(state_number(operands)) {
    operands.require_counts(0, 1);
    register_ = operands.out[0];
  }
  size_t state_bytes() const override { return register_.size * sizeof(u64); }
  void simulate(Frame& frame) const override {
    const auto& values = frame.party.state->values;
    const auto found = values.find(state_);
    if (found == values.end()) {
      *frame.out[0] = Words(register_.size, 0);
      return;
    }
    const auto& [ring, shares] = found->second;
    require(shares.size() == register_.size && ring >= register_.ring,
            "a state was stored in another size, or in a narrower ring");
    *frame.out[0] = Words::copy_of(shares.data(), shares.size());
  }

 private:
  size_t state_;
  Register register_{};
};

class Store : public Instruction {
 public:
  explicit Store(Operands& operands) : state_(state_number(operands)) {
    operands.require_counts(1, 0);
    register_ = operands.in[0];
  }
  size_t state_bytes() const override { return register_.size * sizeof(u64); }
  void simulate(Frame& frame) const override {
    frame.party.state->stored[state_] = {register_.ring,
                                         Words::copy_of(frame.in[0]->data(), register_.size)};
  }

 private:
  size_t state_;
  Register register_{};
};

class Append : public Instruction {
 public:
  explicit Append(Operands& operands)
      : state_(state_number(operands)),
        index_(operands.index),
        batch_(operands.number("batch", 1)),
        width_(operands.number("width", 1)),
        most_(bounded_product({batch_, operands.number("capacity", 1), width_})),
        prime_(prime_of_caches(operands.number("prime_bits", 1, Products::kMaxBits))),
        exact_bits_(operands.number_or("bits", 0, 2, prime_.bits())),
        scaling_(prime_, prime_.bits()) {
    operands.require_counts(1, 1);
    size_ = operands.common_size();
    require(size_ % (batch_ * width_) == 0 && size_ <= most_, "wrong size");
    require(operands.in[0].ring >= (is_exact() ? exact_bits_ : prime_.bits()),
            "its operand's ring is too narrow");
  }

  const char* protocol() const override { return is_exact() ? "vole" : "local"; }
  size_t rounds() const override { return is_exact() ? 1 : 0; }
  bool rounds_by_shares() const override { return !is_exact(); }
  size_t state_bytes() const override { return most_ * sizeof(u64); }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    if (is_exact()) needed.add(ModularOr(size_, prime_));
    return needed;
  }

  void simulate(Frame& frame) const override {
    keep(frame, is_exact() ? residues_of(*frame.in[0], exact_bits_, prime_)
                           : scaling_.enter_values(index_, *frame.in[0]));
  }
  Task run(Frame& frame) const override {
    if (!is_exact()) {
      keep(frame, scaling_.enter(frame.party.role, *frame.in[0]));
      co_return;
    }
    ExactEntry entry(frame, *frame.in[0], exact_bits_, prime_);
    co_await Exchange{};
    keep(frame, std::move(entry).finish());
  }

 private:
  bool is_exact() const { return exact_bits_ > 0; }

  void keep(Frame& frame, Words residues) const {
    State::Rows& kept =
        frame.party.state->rows.try_emplace(state_, State::Rows{batch_, width_, prime_.value()})
            .first->second;
    require(kept.batch == batch_ && kept.width == width_ && kept.prime == prime_.value(),
            "a state has rows of another form");
    require(kept.residues.size() + size_ <= most_, "a state has no room for more rows");
    kept.residues.reserve(most_);
    const size_t rows = size_ / (batch_ * width_);
    for (size_t row = 0; row < rows; ++row) {
      for (size_t matrix = 0; matrix < batch_; ++matrix) {
        const u64* first = &residues[(matrix * rows + row) * width_];
        kept.residues.insert(kept.residues.end(), first, first + width_);
      }
    }
    *frame.out[0] = std::move(residues);
  }

  size_t state_;
  size_t index_;
  size_t batch_;
  size_t width_;
  size_t most_;  // entries
  PlainModulus prime_;
  size_t exact_bits_;
  Scaling scaling_;
  size_t size_ = 0;
};

}  // namespace

State::State() : serial(next_serial()) {}

void State::end_run() {
  for (auto& [number, value] : stored) values[number] = std::move(value);
  stored.clear();
  ++runs;
}

CachedFactor::CachedFactor(const Operands& operands, const TripleUse& use)
    : use_(use),
      state_(state_number(operands)),
      instruction_(operands.index),
      transposed_(operands.flag("transposed")),
      capacity_(transposed_ ? use.shape.columns : use.shape.inner),
      width_(transposed_ ? use.shape.inner : use.shape.columns),
      appended_(operands.in.back().size) {
  // The rows are opened here, so the triple treats them as it does weights.
  use_.has_weights = true;
  require(appended_ % (use.shape.batch * width_) == 0 && appended_ <= size(), "wrong size");
}

size_t CachedFactor::online_bytes() const {
  return use_.online_bytes() + 2 * packed_bytes(appended_, use_.modulus.bits());
}

// A mask hides a share only if both are residues of one prime.
const State::Rows& CachedFactor::rows_of(const State& state) const {
  const auto found = state.rows.find(state_);
  require(found != state.rows.end(), "a product reads a state that has no rows");
  const State::Rows& rows = found->second;
  require(rows.batch == use_.shape.batch && rows.width == width_ &&
              rows.prime == use_.modulus.value() && rows.count() <= capacity_,
          "a state's rows do not fit the product that reads them");
  return rows;
}

template <class Visit>
void CachedFactor::for_rows(size_t first, size_t end, Visit visit) const {
  const size_t batch = use_.shape.batch;
  const size_t row_stride = transposed_ ? 1 : width_;
  const size_t entry_stride = transposed_ ? capacity_ : 1;
  for (size_t row = first; row < end; ++row) {
    for (size_t matrix = 0; matrix < batch; ++matrix) {
      const size_t place = matrix * capacity_ * width_ + row * row_stride;
      const size_t source = (row * batch + matrix) * width_;
      for (size_t k = 0; k < width_; ++k) visit(place + k * entry_stride, source + k);
    }
  }
}

void CachedFactor::clear_missing(Words& by_row, size_t rows) const {
  for (size_t first = 0; first < by_row.size(); first += capacity_) {
    std::fill_n(by_row.data() + first + rows, capacity_ - rows, 0);
  }
}

Words CachedFactor::plain(const State& state) const {
  const State::Rows& rows = rows_of(state);
  Words factor(size(), 0);
  for_rows(0, rows.count(),
           [&](size_t place, size_t source) { factor[place] = rows.residues[source]; });
  return factor;
}

// In a missing row, a party's mask stands in for its share, whose opening is then 0 and need not
// be sent. What those rows would add to the result is cleared, from the left factor or after.
void CachedFactor::send(Frame& frame, MatrixTriple& triple, Words& left) const {
  const State::Rows& rows = rows_of(*frame.party.state);
  RunBlock::Opened& opened = frame.party.block->opened[instruction_];
  if (Words mask = triple.take_right_mask(); mask.size() > 0)
    opened = {std::move(mask), Words(size(), 0)};
  require(opened.own.size() == size() && opened.rows <= rows.count(),
          "the runs of a block are out of order");

  const size_t row_size = use_.shape.batch * width_;
  opened.arriving = rows.count() - opened.rows;
  Words masked(opened.arriving * row_size);
  for_rows(opened.rows, rows.count(), [&](size_t place, size_t source) {
    const u64 share = rows.residues[source];
    masked[source - opened.rows * row_size] =
        use_.modulus.subtract(share, std::exchange(opened.own[place], share));
  });
  opened.rows = rows.count();
  frame.flight->put(masked.data(), masked.size(), use_.modulus.bits());
  frame.flight->expect(masked.size(), use_.modulus.bits());

  if (!transposed_) clear_missing(left, opened.rows);
  triple.send(*frame.flight, use_, left.data(), nullptr);
}

Words CachedFactor::finish(Frame& frame, MatrixTriple triple, const Words& left) const {
  RunBlock::Opened& opened = frame.party.block->opened.at(instruction_);
  const size_t row_size = use_.shape.batch * width_;
  const size_t first = opened.rows - opened.arriving;
  const Words masked = frame.flight->get(opened.arriving * row_size, use_.modulus.bits());
  for_rows(first, opened.rows, [&](size_t place, size_t source) {
    opened.peer[place] = masked[source - first * row_size];
  });
  triple.meet_opened_right(use_, opened.peer.data());
  const u64* own = opened.own.data();
  Words result = std::move(triple).finish(*frame.flight, use_, left.data(), own);
  if (transposed_) clear_missing(result, opened.rows);
  return result;
}

Factories state_instructions() {
  return {
      {"load", {make<Load>, {"state"}}},
      {"store", {make<Store>, {"state"}}},
      {"append", {make<Append>, {"state", "batch", "width", "capacity", "prime_bits", "bits"}}}};
}

}  // namespace obliq
