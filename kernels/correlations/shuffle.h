// Shared rows, picked in an order that the client alone knows.
//
// Takes:   shares of `count` rows of `width` values, and from the client `picks` distinct rows.
// Gives:   shares of those rows, modulo 2^ring.
// Uses:    the server's random rows, and shares of them in an order that the client drew. They
//          pass through a sorting network, with one OT for each swap.
// Costs:   offline 1 OT and a row for each pair of the network. Online the server sends `count`
//          rows, and the client `picks` places; 1 round.
// Reveals: the server's shares less its random rows, and places that are uniform.
#pragma once

#include <numeric>

#include "correlations/correlation.h"
#include "primitives/buckets.h"
#include "primitives/random.h"
#include "primitives/sorting_network.h"

namespace obliq {

class Shuffle : public Correlation {
 public:
  Shuffle(size_t count, size_t picks, size_t width, unsigned ring)
      : count_(count), picks_(picks), width_(width), ring_(ring), layers_(sorting_network(count)) {}

  size_t units() const override { return 1; }
  size_t units_per_job() const override { return 1; }
  JobCost job_cost(size_t /*first*/, size_t /*count*/) const override {
    JobCost cost{{swap_count(), 0}, packed_bytes(swap_count(), 1)};
    for (const NetworkLayer& layer : layers_)
      cost.bytes += packed_bytes(layer.pairs * width_, ring_);
    cost.exchanges = 1 + ceil_div(layers_.size(), layers_per_message());
    return cost;
  }
  size_t online_bytes() const override {
    return packed_bytes(cells(), ring_) + packed_bytes(picks_, place_bits());
  }
  size_t stock_bytes() const override { return 2 * cells() * sizeof(u64); }

  void allocate(Role role) override {
    client_ = role == Role::kClient;
    if (client_) {
      places_ = random_order();
      shuffled_ = Words(cells(), 0);
    } else {
      masks_ = Prg().draw<u64>(cells());
      shuffled_ = Words::copy_of(masks_.data(), cells());
    }
  }

  void generate(Lane& lane, size_t /*first*/, size_t /*count*/) override {
    lane.ots.refill(lane.flight, {swap_count(), 0});
    client_ ? choose_swaps(lane) : offer_swaps(lane);
  }

  // The server's `picks` are empty.
  void send(Flight& flight, const Words& rows, std::span<const u32> picks) {
    if (client_) {
      Buffer<u32> places(picks_);
      std::ranges::transform(picks, places.data(), [&](u32 row) { return places_[row]; });
      flight.put(places.data(), picks_, place_bits());
      flight.expect(cells(), ring_);
    } else {
      for (size_t i = 0; i < cells(); ++i) masks_[i] = rows[i] - masks_[i];
      flight.put(masks_.data(), cells(), ring_);
      flight.expect(picks_, place_bits());
    }
  }

  // Takes the arguments of `send` again.
  Words finish(Flight& flight, const Words& rows, std::span<const u32> picks) && {
    return client_ ? pick_as_client(flight, rows, picks) : pick_as_server(flight);
  }

 private:
  static constexpr size_t kCellsPerMessage = size_t{1} << 21;

  size_t cells() const { return count_ * width_; }
  unsigned place_bits() const { return std::bit_width(count_ - 1); }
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
    std::vector<u32> bound_for = places_;
    Bytes bits(swap_count());
    u8* bit = bits.data();
    for (const NetworkLayer& layer : layers_) {
      for (size_t pair = 0; pair < layer.pairs; ++pair) {
        const u32 low = bound_for[layer.low(pair)];
        const u32 high = bound_for[layer.high(pair)];
        *bit++ = static_cast<u8>(low > high);
        bound_for[layer.low(pair)] = std::min(low, high);
        bound_for[layer.high(pair)] = std::max(low, high);
      }
    }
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
        for (size_t i = index; i < end; ++i) lane.flight.expect(layers_[i].pairs * width_, ring_);
        lane.flight.exchange();
      }
      const NetworkLayer& layer = layers_[index];
      const auto pads = lane.ots.chosen_pads(done, layer.pairs, width_);
      const Words corrections = lane.flight.get(layer.pairs * width_, ring_);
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

  // The client gets a pad, and with it the difference of a pair's rows if it swaps them.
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
      lane.flight.put(corrections.data(), corrections.size(), ring_);
      if ((index + 1) % layers_per_message() == 0 || index + 1 == layers_.size()) {
        lane.flight.exchange();
      }
    }
  }

  Words pick_as_client(Flight& flight, const Words& rows, std::span<const u32> picks) const {
    const Words masked = flight.get(cells(), ring_);
    Words picked(picks_ * width_);
    for (size_t pick = 0; pick < picks_; ++pick) {
      const size_t row = picks[pick] * width_;
      const size_t place = places_[picks[pick]] * width_;
      for (size_t i = 0; i < width_; ++i) {
        picked[pick * width_ + i] = rows[row + i] + masked[row + i] + shuffled_[place + i];
      }
    }
    return picked;
  }

  Words pick_as_server(Flight& flight) const {
    const auto places = flight.get<u32>(picks_, place_bits());
    Words picked(picks_ * width_);
    for (size_t pick = 0; pick < picks_; ++pick) {
      if (places[pick] >= count_) throw LinkError("the peer asked for a row that does not exist");
      std::copy_n(&shuffled_[places[pick] * width_], width_, &picked[pick * width_]);
    }
    return picked;
  }

  size_t count_;
  size_t picks_;
  size_t width_;
  unsigned ring_;
  std::vector<NetworkLayer> layers_;
  bool client_ = false;
  std::vector<u32> places_;  // the client's: where each row goes
  Words masks_;              // the server's
  Words shuffled_;
};

}  // namespace obliq
