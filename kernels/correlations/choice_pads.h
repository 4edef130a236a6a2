// Random 1-of-n OT, from log2(n) OTs as in "Oblivious Transfer and Polynomial Evaluation".
//
// Takes:   for each of `count` instances, the client's choice among 2^bits.
// Gives:   the server a pad of `width` numbers below `modulus` for every choice, and the client
//          the pad of its own.
// Costs:   offline `bits` OTs. Online `bits` bits, 1 round.
// Reveals: the choice XOR a random one.
#pragma once

#include "correlations/correlation.h"
#include "primitives/buckets.h"

namespace obliq {

class ChoicePads : public Correlation {
 public:
  ChoicePads(size_t count, unsigned bits, size_t width, u32 modulus)
      : count_(count), bits_(bits), width_(width), modulus_(modulus) {}

  size_t units() const override { return count_; }
  size_t units_per_job() const override { return ceil_div(4 * kOtsPerJob, cells()); }
  JobCost job_cost(size_t /*first*/, size_t count) const override {
    return {{count * bits_, 0}, 0, 0, kEffortPerPad * count * bits_ * cells()};
  }
  size_t online_bytes() const override { return packed_bytes(count_, bits_); }
  size_t stock_bytes() const override { return count_ * (cells() + 1) * sizeof(u32); }

  void allocate(Role role) override {
    shifts_ = Buffer<u32>(count_, 0);
    pads_ = Buffer<u32>(count_ * (role == Role::kClient ? width_ : cells()));
  }

  // A choice's pad is the XOR of its own part of one message of each OT. It takes 128 bits for each
  // number, which leaves no bias.
  void generate(Lane& lane, size_t first, size_t count) override {
    lane.ots.refill(lane.flight, {count * bits_, 0});
    const bool client = lane.role == Role::kClient;
    const size_t kept = client ? width_ : cells();
    Buffer<u128> sums(count * kept, 0);
    for (size_t ot = 0; client && ot < count * bits_; ++ot) {
      shifts_[first + ot % count] |= u32{*lane.ots.choices(ot)} << (ot / count);
    }
    for (unsigned bit = 0; bit < bits_; ++bit) {
      if (client) add_chosen(lane.ots, bit, {&shifts_[first], count}, sums.data());
      if (!client) add_offered(lane.ots, bit, count, sums.data());
    }
    for (size_t i = 0; i < sums.size(); ++i)
      pads_[first * kept + i] = draw_below(sums[i], modulus_);
  }

  // The client's side.
  void send(Flight& flight, std::span<const u32> choices) {
    for (size_t i = 0; i < count_; ++i) shifts_[i] ^= choices[i];
    flight.put(shifts_.data(), count_, bits_);
  }
  const u32* chosen(size_t instance) const { return &pads_[instance * width_]; }

  // The server's side.
  void expect(Flight& flight) const { flight.expect(count_, bits_); }
  void receive(Flight& flight) { shifts_ = flight.get<u32>(count_, bits_); }
  const u32* offered(size_t instance, size_t choice) const {
    return &pads_[instance * cells() + (choice ^ shifts_[instance]) * width_];
  }

 private:
  static constexpr size_t kEffortPerPad = 64;  // in multiplications

  size_t cells() const { return width_ << bits_; }

  void add_pad(const ot::Pads& pads, size_t instance, size_t choice, u128* sums) const {
    const u64* words = &pads.values[instance * pads.stride + 2 * choice * width_];
    for (size_t i = 0; i < width_; ++i) sums[i] ^= u128{words[2 * i + 1]} << 64 | words[2 * i];
  }

  void add_chosen(ot::RandomOts& ots, unsigned bit, std::span<const u32> choices,
                  u128* sums) const {
    const ot::Pads pads = ots.chosen_pads(bit * choices.size(), choices.size(), 2 * cells());
    for (size_t i = 0; i < choices.size(); ++i) add_pad(pads, i, choices[i], sums + i * width_);
  }

  void add_offered(ot::RandomOts& ots, unsigned bit, size_t count, u128* sums) const {
    const auto pads = ots.offered_pads(bit * count, count, 2 * cells());
    for (size_t i = 0; i < count; ++i) {
      for (size_t choice = 0; choice >> bits_ == 0; ++choice, sums += width_) {
        add_pad(pads[(choice >> bit) & 1], i, choice, sums);
      }
    }
  }

  size_t count_;
  unsigned bits_;
  size_t width_;
  u32 modulus_;
  Buffer<u32> shifts_;
  Buffer<u32> pads_;
};

}  // namespace obliq
