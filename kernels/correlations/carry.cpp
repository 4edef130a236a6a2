#include "correlations/carry.h"

#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {

using simd::for_each;

namespace shifting {
namespace {

// A rotation of n bits by a power of two.
struct Turn {
  unsigned size;
  unsigned distance;

  // v ^ turn(v) has parity 0 in each class of entries modulo the distance, so its top entries
  // follow from the others, and are not sent.
  unsigned sent() const { return size - distance; }
  u32 change(u32 vector) const {
    return (vector ^ (vector << distance) ^ (vector >> sent())) & static_cast<u32>(low_mask(size));
  }
  u32 completed(u32 head) const {
    head &= static_cast<u32>(low_mask(sent()));
    u32 parities = head;
    for (unsigned half = 16; half > 0; half /= 2) {
      parities ^= (parities >> half) & static_cast<u32>(spread(static_cast<u64>(half >= distance)));
    }
    return head | ((parities << sent()) & static_cast<u32>(low_mask(size)));
  }
};

ot::Counts halves(size_t count) { return {count / 2, count - count / 2}; }

void offer(Lane& lane, Pattern pattern, size_t count, unsigned bits, u32* vectors, u8* positions) {
  Prg().fill(positions, count);
  for_each(count, [=, step = static_cast<u32>(pattern == Pattern::kStep),
                   mask = static_cast<u8>(low_mask(bits))](size_t i) {
    positions[i] &= mask;
    vectors[i] = (u32{1} << positions[i]) - step;
  });
  Buffer<u32> message(count);
  for (unsigned level = 0; level < bits; ++level) {
    const Turn turn{1U << bits, 1U << level};
    const auto pads = lane.ots.offered_pads(level * count, count);
    for_each(count, [=, zero = pads[0].values.data(), one = pads[1].values.data(),
                     out = message.data()](size_t i) {
      out[i] = static_cast<u32>(zero[2 * i] ^ one[2 * i]) ^ turn.change(vectors[i]);
      vectors[i] ^= turn.completed(static_cast<u32>(zero[2 * i]));
    });
    lane.flight.put(message.data(), count, turn.sent());
  }
}

void choose(Lane& lane, Pattern pattern, size_t count, unsigned bits, u32* vectors, u8* positions) {
  std::fill_n(vectors, count, 0);
  std::fill_n(positions, count, 0);
  for (unsigned level = 0; level < bits; ++level) {
    const Turn turn{1U << bits, 1U << level};
    // What a step's rotation brings around is complemented.
    const auto wrapped = static_cast<u32>(pattern == Pattern::kStep ? low_mask(turn.distance) : 0);
    const auto pads = lane.ots.chosen_pads(level * count, count);
    const auto message = lane.flight.get<u32>(count, turn.sent());
    for_each(count, [=, choice = lane.ots.choices(level * count), pad = pads.values.data(),
                     in = message.data()](size_t i) {
      const u32 chosen = 0U - choice[i];
      vectors[i] ^= ((turn.change(vectors[i]) ^ wrapped) & chosen) ^
                    turn.completed(static_cast<u32>(pad[2 * i]) ^ (in[i] & chosen));
      positions[i] |= static_cast<u8>(choice[i] << level);
    });
  }
}

size_t message_bytes(size_t count, unsigned bits) {
  size_t bytes = 0;
  for (unsigned level = 0; level < bits; ++level) {
    bytes += packed_bytes(count, Turn{1U << bits, 1U << level}.sent());
  }
  return bytes;
}

}  // namespace

JobCost cost(size_t count, unsigned bits) {
  const ot::Counts chosen = halves(count);
  return {{chosen.client * bits, chosen.server * bits},
          message_bytes(chosen.client, bits) + message_bytes(chosen.server, bits),
          2};
}

void generate(Lane& lane, Pattern pattern, size_t count, unsigned bits, u32* vectors,
              u8* positions) {
  const ot::Counts chosen = halves(count);
  const ot::Counts first{0, chosen.client};
  const Role own = lane.role;
  const Role peer = peer_of(own);
  lane.ots.refill(lane.flight, cost(count, bits).ots);
  offer(lane, pattern, chosen[peer], bits, vectors + first[peer], positions + first[peer]);
  lane.flight.expect_bytes(message_bytes(chosen[own], bits));
  lane.flight.exchange();
  choose(lane, pattern, chosen[own], bits, vectors + first[own], positions + first[own]);
}

}  // namespace shifting

void Carry::allocate(Role role) {
  role_ = role;
  steps_ = Buffer<u32>(count_);
  positions_ = Bytes(count_);
}

void Carry::generate(Lane& lane, size_t first, size_t count) {
  shifting::generate(lane, shifting::Pattern::kStep, count, bits_, &steps_[first],
                     &positions_[first]);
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
