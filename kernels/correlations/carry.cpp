#include "correlations/carry.h"

#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {

using simd::for_each;

namespace shifting {
namespace {

// A rotation of n bits by a power of two.
class Turn {
 public:
  Turn(unsigned bits, unsigned level)
      : distance_(1U << level),
        sent_((1U << bits) - distance_),
        all_(static_cast<u32>(low_mask(1U << bits))),
        folds_(~0U << level) {}

  unsigned distance() const { return distance_; }
  // v ^ turn(v) has parity 0 in each class of entries modulo the distance, so its top entries
  // follow from the others, and are not sent.
  unsigned sent() const { return sent_; }
  // The entries that come around, which in a step are complemented.
  u32 wrapped() const { return (1U << distance_) - 1; }
  u32 change(u32 vector) const {
    return (vector ^ (vector << distance_) ^ (vector >> sent_)) & all_;
  }
  u32 completed(u32 head) const {
    head &= all_ >> distance_;
    const u32 parities = fold<0>(fold<1>(fold<2>(fold<3>(fold<4>(head)))));
    return (head | (parities << sent_)) & all_;
  }

 private:
  template <unsigned kLevel>
  u32 fold(u32 x) const {
    return x ^ ((x >> (1U << kLevel)) & (0U - ((folds_ >> kLevel) & 1)));
  }

  unsigned distance_;
  unsigned sent_;
  u32 all_;
  u32 folds_;
};

// The steps of one chooser.
struct Half {
  size_t count;
  u32* steps;
  u8* positions;
};

// The client chooses for the first half, which may be one step shorter and then wastes an OT.
ot::Counts halves(size_t count) { return {count / 2, count - count / 2}; }

void draw_steps(Half half, unsigned bits) {
  Prg().fill(half.positions, half.count);
  for_each(half.count, [=, mask = static_cast<u8>(low_mask(bits))](size_t i) {
    half.positions[i] &= mask;
    half.steps[i] = (u32{1} << half.positions[i]) - 1;
  });
}

// With shares s0 ^ s1 of the step and the chooser's bit a, the step becomes
//   s ^ a * (change(s0) ^ change(s1) ^ wrapped)
// The offerer has the pads p and q. It sends m = p ^ q ^ change(s0), and adds p to its share.
void offer(Flight& flight, Half half, Turn turn, const std::array<ot::Pads, 2>& pads) {
  Buffer<u32> message(half.count);
  for_each(half.count, [=, steps = half.steps, zero = pads[0].values.data(),
                        one = pads[1].values.data(), out = message.data()](size_t i) {
    out[i] = static_cast<u32>(zero[2 * i] ^ one[2 * i]) ^ turn.change(steps[i]);
    steps[i] ^= turn.completed(static_cast<u32>(zero[2 * i]));
  });
  flight.put(message.data(), half.count, turn.sent());
}

// The chooser's pad ^ a * m is p ^ a * change(s0). The other two terms are its own.
void choose(Flight& flight, Half half, Turn turn, const u8* choices, const u32* pads) {
  const auto message = flight.get<u32>(half.count, turn.sent());
  for_each(half.count, [=, steps = half.steps, in = message.data()](size_t i) {
    const u32 chosen = 0U - choices[i];
    steps[i] ^= ((turn.change(steps[i]) ^ turn.wrapped()) & chosen) ^
                turn.completed(pads[i] ^ (in[i] & chosen));
  });
  for_each(half.count, [=, weight = static_cast<u8>(turn.distance())](size_t i) {
    half.positions[i] |= static_cast<u8>(-choices[i]) & weight;
  });
}

size_t message_bytes(size_t count, unsigned bits) {
  size_t bytes = 0;
  for (unsigned level = 0; level < bits; ++level) {
    bytes += packed_bytes(count, Turn(bits, level).sent());
  }
  return bytes;
}

}  // namespace

JobCost cost(size_t count, unsigned bits) {
  const ot::Counts chosen = halves(count);
  return {{chosen.server * bits, chosen.server * bits},
          message_bytes(chosen.client, bits) + message_bytes(chosen.server, bits),
          1};
}

void generate(Lane& lane, size_t first_ot, size_t count, unsigned bits, u32* steps, u8* positions) {
  const ot::Counts counts = halves(count);
  const PerRole<Half> parts{{counts.client, steps, positions},
                            {counts.server, steps + counts.client, positions + counts.client}};
  const Half chosen = parts[lane.role];
  const Half offered = parts[peer_of(lane.role)];
  const size_t stride = counts.server;

  draw_steps(offered, bits);
  Buffer<u32> chosen_pads(bits * stride);
  for (unsigned level = 0; level < bits; ++level) {
    const ot::TwoWayPads pads = lane.ots.two_way_pads(first_ot + level * stride, stride);
    offer(lane.flight, offered, Turn(bits, level), pads.offered);
    for_each(stride, [in = pads.chosen.values.data(), out = &chosen_pads[level * stride]](
                         size_t i) { out[i] = static_cast<u32>(in[2 * i]); });
  }
  lane.flight.expect_bytes(message_bytes(chosen.count, bits));
  lane.flight.exchange();

  std::fill_n(chosen.steps, chosen.count, 0);
  std::fill_n(chosen.positions, chosen.count, 0);
  for (unsigned level = 0; level < bits; ++level) {
    choose(lane.flight, chosen, Turn(bits, level), lane.ots.choices(first_ot + level * stride),
           &chosen_pads[level * stride]);
  }
}

}  // namespace shifting

void Carry::allocate(Role role) {
  role_ = role;
  steps_ = Buffer<u32>(count_);
  positions_ = Bytes(count_);
}

void Carry::generate(Lane& lane, size_t first, size_t count) {
  lane.ots.refill(lane.flight, job_cost(first, count).ots);
  shifting::generate(lane, 0, count, bits_, &steps_[first], &positions_[first]);
}

void Carry::set_digits(size_t first, const u64* shares, size_t count, unsigned shift) {
  for_each(count, [=, mask = low_mask(bits_), position = &positions_[first]](size_t i) {
    position[i] = static_cast<u8>(((shares[i] >> shift) & mask) - position[i]);
  });
}

// The digits sum to the positions, plus both opened distances, less n for each party that borrowed.
// A borrow complements the carry, so it stays in that party's share.
void Carry::finish(Flight& flight, u8* nodes) && {
  const Bytes distances = flight.get<u8>(count_, bits_);
  const u32 size = 1U << bits_;
  const auto complement = static_cast<u32>(role_ == Role::kClient ? low_mask(size) : 0);
  for_each(count_, [=, step = steps_.data(), own = positions_.data(),
                    peer = distances.data()](size_t i) {
    const u32 table = step[i] | ((step[i] ^ complement) << size);
    const u32 entry = size - 1 - (own[i] & (size - 1)) - peer[i];
    const u32 carry = table >> (entry & (2 * size - 1));
    const u32 with_one_more = table >> ((entry - 1) & (2 * size - 1));
    nodes[i] =
        static_cast<u8>(((carry ^ (own[i] >> 7U)) & 1) | (((carry ^ with_one_more) & 1) << 1));
  });
}

}  // namespace obliq
