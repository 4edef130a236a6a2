// Shared rows, in an order that one party alone knows.
//
// Takes:   shares of `count` rows, and for a Shuffle from the client `picks` distinct rows.
// Gives:   shares of all rows in the owner's random order (RandomShuffle), or of the picked ones.
// Uses:    the peer's random rows, and shares of them in an order that the owner drew. They pass
//          through a Beneš network, with one OT for each switch.
// Costs:   offline 1 OT and a row for each of about count * log2(count) switches. Online the peer
// sends `count`
//          rows, and the client `picks` places; 1 round.
// Reveals: the peer's shares less its random rows, and places that are uniform.
#pragma once

#include <numeric>

#include "correlations/correlation.h"
#include "primitives/buckets.h"
#include "primitives/random.h"
#include "primitives/switching_network.h"

namespace obliq {

// The columns of a row, in groups that each have a ring of their own.
class RowFormat {
 public:
  struct Field {
    size_t width;
    unsigned ring;
  };

  explicit RowFormat(std::vector<Field> fields) : fields_(std::move(fields)) {
    for (const Field& field : fields_) width_ += field.width;
  }

  size_t width() const { return width_; }
  size_t bytes(size_t rows) const {
    size_t total = 0;
    for (const auto [width, ring] : fields_) total += packed_bytes(rows * width, ring);
    return total;
  }

  void put(Flight& flight, const Words& cells) const {
    if (fields_.size() == 1) return flight.put(cells.data(), cells.size(), fields_[0].ring);
    const size_t rows = cells.size() / width_;
    size_t first = 0;
    for (const auto [width, ring] : fields_) {
      Words part(rows * width);
      copy_columns(&cells[first], width_, part.data(), width, rows, width);
      flight.put(part.data(), part.size(), ring);
      first += width;
    }
  }

  Words get(Flight& flight, size_t rows) const {
    if (fields_.size() == 1) return flight.get(rows * width_, fields_[0].ring);
    Words cells(rows * width_);
    size_t first = 0;
    for (const auto [width, ring] : fields_) {
      copy_columns(flight.get(rows * width, ring).data(), width, &cells[first], width_, rows,
                   width);
      first += width;
    }
    return cells;
  }

  static void copy_columns(const u64* in, size_t in_stride, u64* out, size_t out_stride,
                           size_t rows, size_t columns) {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < columns; ++i) out[row * out_stride + i] = in[row * in_stride + i];
    }
  }

 private:
  std::vector<Field> fields_;
  size_t width_ = 0;
};

class RandomShuffle : public Correlation {
 public:
  RandomShuffle(size_t count, RowFormat format, Role owner)
      : count_(count),
        width_(format.width()),
        format_(std::move(format)),
        owner_(owner),
        layers_(switching_network(count)) {}

  size_t units() const override { return 1; }
  size_t units_per_job() const override { return 1; }
  JobCost job_cost(size_t /*first*/, size_t /*count*/) const override {
    JobCost cost{{}, packed_bytes(swap_count(), 1)};
    cost.ots[owner_] = swap_count();
    for (const NetworkLayer& layer : layers_) cost.bytes += format_.bytes(layer.pairs);
    cost.exchanges = 1 + ceil_div(layers_.size(), layers_per_message());
    return cost;
  }
  size_t online_bytes() const override { return format_.bytes(count_); }
  size_t stock_bytes() const override { return 2 * cells() * sizeof(u64); }

  void allocate(Role role) override {
    owns_ = role == owner_;
    if (owns_) {
      places_ = random_order();
      shuffled_ = Words(cells(), 0);
    } else {
      masks_ = Prg().draw<u64>(cells());
      shuffled_ = Words::copy_of(masks_.data(), cells());
    }
  }

  void generate(Lane& lane, size_t first, size_t count) override {
    lane.ots.refill(lane.flight, job_cost(first, count).ots);
    owns_ ? choose_swaps(lane) : offer_swaps(lane);
  }

  void send(Flight& flight, const Words& rows) {
    if (owns_) return flight.expect_bytes(format_.bytes(count_));
    for (size_t i = 0; i < cells(); ++i) masks_[i] = rows[i] - masks_[i];
    format_.put(flight, masks_);
  }

  // Takes the rows of `send` again.
  Words finish(Flight& flight, const Words& rows) && {
    if (!owns_) return std::move(shuffled_);
    const Words masked = format_.get(flight, count_);
    for (size_t row = 0, cell = 0; row < count_; ++row) {
      u64* target = &shuffled_[places_[row] * width_];
      for (size_t i = 0; i < width_; ++i, ++cell) target[i] += rows[cell] + masked[cell];
    }
    return std::move(shuffled_);
  }

 protected:
  size_t count() const { return count_; }
  size_t width() const { return width_; }
  bool owns() const { return owns_; }
  u32 place_of(u32 row) const { return places_[row]; }

 private:
  static constexpr size_t kCellsPerMessage = size_t{1} << 21;

  size_t cells() const { return count_ * width_; }
  size_t layers_per_message() const { return ceil_div(kCellsPerMessage, cells()); }
  size_t swap_count() const {
    size_t total = 0;
    for (const NetworkLayer& layer : layers_) total += layer.pairs;
    return total;
  }

  std::vector<u32> random_order() const {
    std::vector<u32> order(count_);
    std::iota(order.begin(), order.end(), 0);
    auto dice = Prg().draw<u128>(count_);
    for (u32 i = 1; i < count_; ++i) std::swap(order[i], order[draw_below(dice[i], i + 1)]);
    return order;
  }

  // Those that take each row to its place.
  Bytes swaps() const {
    Bytes bits(swap_count());
    u8* next = bits.data();
    for (const auto& layer : switch_settings(places_)) next = std::ranges::copy(layer, next).out;
    return bits;
  }

  void choose_swaps(Lane& lane) {
    const Bytes bits = swaps();
    Bytes flips(bits.size());
    for (size_t i = 0; i < bits.size(); ++i) flips[i] = bits[i] ^ *lane.ots.choices(i);
    lane.flight.put(flips.data(), flips.size(), 1);
    lane.flight.exchange();
    for (size_t index = 0, done = 0; index < layers_.size(); done += layers_[index++].pairs) {
      if (index % layers_per_message() == 0) {
        const size_t end = std::min(index + layers_per_message(), layers_.size());
        for (size_t i = index; i < end; ++i)
          lane.flight.expect_bytes(format_.bytes(layers_[i].pairs));
        lane.flight.exchange();
      }
      const NetworkLayer& layer = layers_[index];
      const auto pads = lane.ots.chosen_pads(done, layer.pairs, width_);
      const Words corrections = format_.get(lane.flight, layer.pairs);
      Words moves = layer.differences(shuffled_, width_);
      for (size_t pair = 0; pair < layer.pairs; ++pair) {
        const u64 swapped = spread(bits[done + pair]);
        for (size_t i = 0, cell = pair * width_; i < width_; ++i, ++cell) {
          moves[cell] =
              pads.values[pair * pads.stride + i] + ((moves[cell] + corrections[cell]) & swapped);
        }
      }
      layer.move(moves, shuffled_, width_);
    }
  }

  // The owner gets a pad, and with it the difference of a pair's rows if it swaps them.
  void offer_swaps(Lane& lane) {
    lane.flight.expect(swap_count(), 1);
    lane.flight.exchange();
    const Bytes flips = lane.flight.get<u8>(swap_count(), 1);
    for (size_t index = 0, done = 0; index < layers_.size(); done += layers_[index++].pairs) {
      const NetworkLayer& layer = layers_[index];
      const auto pads = lane.ots.offered_pads(done, layer.pairs, width_);
      Words corrections = layer.differences(shuffled_, width_);
      Words moves(corrections.size());
      for (size_t pair = 0; pair < layer.pairs; ++pair) {
        const u64* stays = &pads[flips[done + pair]].values[pair * pads[0].stride];
        const u64* swaps = &pads[1 - flips[done + pair]].values[pair * pads[0].stride];
        for (size_t i = 0, cell = pair * width_; i < width_; ++i, ++cell) {
          corrections[cell] += stays[i] - swaps[i];
          moves[cell] = 0 - stays[i];
        }
      }
      layer.move(moves, shuffled_, width_);
      format_.put(lane.flight, corrections);
      if ((index + 1) % layers_per_message() == 0 || index + 1 == layers_.size()) {
        lane.flight.exchange();
      }
    }
  }

  size_t count_;
  size_t width_;
  RowFormat format_;
  Role owner_;
  std::vector<NetworkLayer> layers_;
  bool owns_ = false;
  std::vector<u32> places_;  // the owner's: where each row goes
  Words masks_;              // the peer's
  Words shuffled_;
};

// The client shuffles the rows, and names the places that its picks have gone to.
class Shuffle : public RandomShuffle {
 public:
  Shuffle(size_t count, size_t picks, RowFormat format)
      : RandomShuffle(count, std::move(format), Role::kClient), picks_(picks) {}
  Shuffle(size_t count, size_t picks, size_t width, unsigned ring)
      : Shuffle(count, picks, RowFormat({{width, ring}})) {}

  size_t online_bytes() const override {
    return RandomShuffle::online_bytes() + packed_bytes(picks_, place_bits());
  }

  // The server's `picks` are empty.
  void send(Flight& flight, const Words& rows, std::span<const u32> picks) {
    RandomShuffle::send(flight, rows);
    if (!owns()) return flight.expect(picks_, place_bits());
    picked_ = Buffer<u32>(picks_);
    std::ranges::transform(picks, picked_.data(), [&](u32 row) { return place_of(row); });
    flight.put(picked_.data(), picks_, place_bits());
  }

  // Takes the rows of `send` again.
  Words finish(Flight& flight, const Words& rows) && {
    if (!owns()) picked_ = flight.get<u32>(picks_, place_bits());
    const Words shuffled = static_cast<RandomShuffle&&>(*this).finish(flight, rows);
    Words result(picks_ * width());
    for (size_t pick = 0; pick < picks_; ++pick) {
      if (picked_[pick] >= count()) throw LinkError("the peer asked for a row that does not exist");
      std::copy_n(&shuffled[picked_[pick] * width()], width(), &result[pick * width()]);
    }
    return result;
  }

 private:
  unsigned place_bits() const { return std::bit_width(count() - 1); }

  size_t picks_;
  Buffer<u32> picked_;
};

}  // namespace obliq
