#include "protocols/deduplication.h"

#include <optional>

#include "correlations/bit_and.h"

namespace obliq {
namespace {

// Swaps the rows of each pair whose bit is set.
Task swap_pairs(Frame& frame, const NetworkLayer& layer, const Words& bits, Words& rows,
                size_t width) {
  auto mux = frame.stock.take<RowMux>();
  mux.send(*frame.flight, bits.data(), layer.differences(rows, width).data());
  co_await Exchange{};
  layer.move(std::move(mux).finish(*frame.flight), rows, width);
}

// Adds each amount whose bit is set.
Task add_where(Frame& frame, const Words& bits, Words amounts, u64* values) {
  auto mux = frame.stock.take<RowMux>();
  mux.send(*frame.flight, bits.data(), amounts.data());
  co_await Exchange{};
  const Words chosen = std::move(mux).finish(*frame.flight);
  for (size_t i = 0; i < chosen.size(); ++i) values[i] += chosen[i];
}

}  // namespace

Deduplication::Deduplication(size_t count, size_t rows, unsigned bits, bool few_bytes)
    : count_(count),
      rows_(rows),
      bits_(bits),
      few_bytes_(few_bytes),
      layers_(sorting_network(count)) {}

void Deduplication::declare(Needs& needs) const {
  sign_test(count_).declare(needs);
  if (!is_full()) {
    sign_test(count_).declare(needs);
    RowMux(count_, 1, bits_ + 1).declare(needs);
  }
  for (const NetworkLayer& layer : layers_) {
    sign_test(layer.pairs).declare(needs);
    RowMux(layer.pairs, 1, bits_ + 1).declare(needs);
  }
  if (count_ == 1) return;
  neighbour_test().declare(needs);
  RowMux(count_ - 1, 1, bits_ + 1).declare(needs);
}

Task Deduplication::run(Frame& frame, Words& ids, Record& record) const {
  for (Task step = confine(frame, ids); !step.advance();) co_await Exchange{};
  for (const NetworkLayer& layer : layers_) {
    const InnerComparison test = sign_test(layer.pairs);
    const Words gaps = layer.differences(ids, 1);
    Words& swaps = record.swaps.emplace_back();
    for (Task step = test.run(frame, gaps, swaps); !step.advance();) co_await Exchange{};
    for (Task step = swap_pairs(frame, layer, swaps, ids, 1); !step.advance();) co_await Exchange{};
  }
  if (count_ == 1) co_return;
  for (Task step = replace_repeats(frame, ids, record.repeats); !step.advance();) {
    co_await Exchange{};
  }
}

// An id beyond the table must neither spoil the order nor get a hash unlike the others'.
Task Deduplication::confine(Frame& frame, Words& ids) const {
  const InnerComparison test = sign_test(count_);
  Words tops;
  for (Task step = test.run(frame, ids, tops); !step.advance();) co_await Exchange{};
  for (size_t i = 0; i < count_; ++i) ids[i] += tops[i] << bits_;
  if (is_full()) co_return;
  Words room(count_);
  for (size_t i = 0; i < count_; ++i) room[i] = (frame.is_client() ? rows_ : 0) - ids[i];
  Words beyond;
  for (Task step = test.run(frame, room, beyond); !step.advance();) co_await Exchange{};
  Task step = add_where(frame, beyond, std::move(room), ids.data());
  while (!step.advance()) co_await Exchange{};
}

Task Deduplication::replace_repeats(Frame& frame, Words& ids, Words& repeats) const {
  Words gaps(count_ - 1);
  Words to_dummy(count_ - 1);
  for (size_t i = 1; i < count_; ++i) {
    gaps[i - 1] = ids[i] - ids[i - 1];
    to_dummy[i - 1] = (frame.is_client() ? rows_ + i : 0) - ids[i];
  }
  const InnerComparison test = neighbour_test();
  for (Task step = test.run(frame, gaps, repeats); !step.advance();) co_await Exchange{};
  Task step = add_where(frame, repeats, std::move(to_dummy), &ids[1]);
  while (!step.advance()) co_await Exchange{};
}

void Deduplication::declare_expansion(Needs& needs, size_t width, unsigned ring) const {
  for (size_t reach = 1; reach < count_; reach *= 2) {
    RowMux(count_ - reach, width, ring).declare(needs);
    if (2 * reach < count_) needs.correlations.add(BitAnd(count_ - 2 * reach, 1));
  }
  for (auto layer = layers_.rbegin(); layer != layers_.rend(); ++layer) {
    RowMux(layer->pairs, width, ring).declare(needs);
  }
}

Task Deduplication::expand(Frame& frame, Words& rows, Record& record) const {
  for (Task step = copy_to_repeats(frame, rows, std::move(record.repeats)); !step.advance();) {
    co_await Exchange{};
  }
  const size_t width = rows.size() / count_;
  for (size_t layer = layers_.size(); layer-- > 0;) {
    Task step = swap_pairs(frame, layers_[layer], record.swaps[layer], rows, width);
    while (!step.advance()) co_await Exchange{};
  }
}

// A prefix sum within each run of equal ids. `equal[i]` says whether ids i and i + reach are equal.
Task Deduplication::copy_to_repeats(Frame& frame, Words& rows, Words equal) const {
  Flight& flight = *frame.flight;
  const size_t width = rows.size() / count_;
  for (size_t reach = 1; reach < count_; reach *= 2) {
    auto mux = frame.stock.take<RowMux>();
    mux.send(flight, equal.data(), rows.data());
    const size_t farther = count_ - std::min(count_, 2 * reach);
    std::optional<BitAnd> both;
    if (farther > 0) {
      Bytes operands(farther);
      for (size_t i = 0; i < farther; ++i) operands[i] = (equal[i] & 1) | (equal[i + reach] << 1);
      both.emplace(frame.stock.take<BitAnd>()).send(flight, std::move(operands));
    }
    co_await Exchange{};
    const Words copies = std::move(mux).finish(flight);
    for (size_t i = 0; i < copies.size(); ++i) rows[reach * width + i] += copies[i];
    if (both) std::copy_n(std::move(*both).finish(flight).data(), farther, equal.data());
  }
}

}  // namespace obliq
