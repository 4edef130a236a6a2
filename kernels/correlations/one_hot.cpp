#include "correlations/one_hot.h"

#include <bit>

#include "correlations/carry.h"
#include "correlations/rotation.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

using simd::for_each;

constexpr u64 parity(u64 x) {
  x ^= x >> 32;
  x ^= x >> 16;
  x ^= x >> 8;
  x ^= x >> 4;
  return (u64{0x6996} >> (x & 15)) & 1;
}

// Within one word the last entry of a product follows from its parity, and is not sent.
constexpr unsigned sent_bits(unsigned level) { return level <= 6 ? (1U << level) - 1 : 64; }
constexpr size_t words_at(unsigned level) { return ceil_div(size_t{1} << level, 64); }

// Moves entry i of each vector to i + distance, as far as that is within a word's length.
Words rotate_bits(const Words& planes, size_t count, unsigned bits, const u16* distances) {
  const size_t words = words_at(bits);
  const u64 last = std::min<u64>(low_mask(bits), 63);
  Words rotated(planes.size());
  for (size_t word = 0; word < words; ++word) {
    const u64* own = planes.data() + word * count;
    const u64* below = planes.data() + (word + words - 1) % words * count;
    for_each(count, [=, out = rotated.data() + word * count](size_t i) {
      const u64 distance = distances[i] & last;
      out[i] =
          ((own[i] << distance) | (below[i] >> 1 >> (last - distance))) & (~u64{0} >> (63 - last));
    });
  }
  return rotated;
}

// Moves entry i of each vector to i ^ distance, as far as that is within a word.
void swap_bits(Words& planes, size_t count, unsigned bits, const u16* distances) {
  for (unsigned level = 0; level < std::min(bits, 6U); ++level) {
    const unsigned side = 1U << level;
    const u64 lower = ~u64{0} / ((u64{1} << side) + 1);
    for (size_t word = 0; word < words_at(bits); ++word) {
      for_each(count, [=, x = planes.data() + word * count](size_t i) {
        const u64 difference = ((x[i] >> side) ^ x[i]) & lower & spread(distances[i] >> level);
        x[i] ^= difference | (difference << side);
      });
    }
  }
}

}  // namespace

struct OneHot::Job {
  Lane& lane;
  size_t first;
  size_t count;
  const u64* first_pads;  // the client's, for the carry of the first position bit
};

OneHot::OneHot(size_t count, unsigned bits, Index index, bool few_bytes)
    : count_(count), bits_(bits), index_(index) {
  // In bits. An OT from Ferret sends less than one; one from SoftSpoken 31, and takes time.
  const auto price = [&](Generator generator) {
    const JobCost cost = cost_of(generator, 16);
    return 8 * cost.bytes + (few_bytes ? 1 : 40) * (cost.ots.client + cost.ots.server);
  };
  const auto consider = [&](Generator other) {
    if (price(other) < price(generator_)) generator_ = other;
  };
  if (index == Index::kAdditive && bits <= shifting::kMaxBits) consider(Generator::kShifting);
  // The rotation's work is quadratic, which no fast link repays.
  if (few_bytes && bits >= rotation::kMinBits) consider(Generator::kRotation);
}

size_t OneHot::units_per_job() const {
  if (generator_ == Generator::kRotation) return kOtsPerJob / 2 / words();
  return 2 * kOtsPerJob / std::max<size_t>(generator_ == Generator::kShifting ? 4 : 8, words());
}

JobCost OneHot::job_cost(size_t /*first*/, size_t count) const {
  return cost_of(generator_, count);
}

JobCost OneHot::cost_of(Generator generator, size_t count) const {
  if (generator == Generator::kShifting) return shifting::cost(count, bits_);
  if (generator == Generator::kRotation) return rotation::cost(count, bits_);
  const size_t each = (bits_ - 1) * count;
  JobCost cost{{each + (carry_bits(0) > 0 ? count : 0), each}, 0, bits_};
  for (unsigned level = 0; level < bits_; ++level) {
    cost.bytes += 2 * words_at(level) * packed_bytes(count, sent_bits(level)) +
                  packed_bytes(count, carry_bits(level));
  }
  return cost;
}

void OneHot::allocate(Role /*role*/) {
  planes_ = Words(words() * count_);
  positions_ = Buffer<u16>(count_);
}

// a ^ b = a + b - 2ab, so an additive position needs shares of each ab. The client chooses by a.
// Pads are those of RandomOts for one word: every second word.
void OneHot::offer_carry(const Job& job, unsigned level, const u8* own, const u64* zero,
                         const u64* one) {
  Buffer<u16> correction(job.count);
  for_each(job.count, [=, out = correction.data(), position = &positions_[job.first]](size_t i) {
    out[i] = static_cast<u16>(zero[2 * i] - one[2 * i] + own[i]);
    position[i] += static_cast<u16>(zero[2 * i] << (level + 1));
  });
  job.lane.flight.put(correction.data(), job.count, carry_bits(level));
}

void OneHot::accept_carry(const Job& job, unsigned level, const u8* own, const u64* pad) {
  const auto correction = job.lane.flight.get<u16>(job.count, carry_bits(level));
  for_each(job.count, [=, in = correction.data(), position = &positions_[job.first]](size_t i) {
    position[i] -= static_cast<u16>((pad[2 * i] + (in[i] & spread(own[i]))) << (level + 1));
  });
}

// The vector v becomes (v ^ b * v, b * v), where each party's share of b is its OT's choice.
void OneHot::double_vector(const Job& job, unsigned level) {
  const Role role = job.lane.role;
  Flight& flight = job.lane.flight;
  ot::RandomOts& ots = job.lane.ots;
  const size_t count = job.count;
  const size_t words = words_at(level);
  const size_t first_ot = (level - 1) * count;
  const u8* own = ots.choices(first_ot);
  const bool carries = carry_bits(level) > 0;
  const auto plane = [&](size_t word) { return planes_.data() + word * count_ + job.first; };

  Words products(words * count);
  Words message(count);
  std::array<ot::Pads, 2> offered;
  ot::Pads chosen;
  for (size_t word = 0; word < words + static_cast<size_t>(carries); ++word) {
    if (word % 2 == 0) {
      offered = ots.offered_pads(first_ot, count);
      chosen = ots.chosen_pads(first_ot, count);
    }
    const u64* zero = offered[0].values.data() + word % 2;
    const u64* one = offered[1].values.data() + word % 2;
    if (word == words) {
      if (role == Role::kServer) offer_carry(job, level, own, zero, one);
      if (role == Role::kClient) flight.expect(count, carry_bits(level));
      break;
    }
    for_each(count, [=, pad = chosen.values.data() + word % 2, vector = plane(word),
                     product = &products[word * count], out = message.data()](size_t i) {
      out[i] = zero[2 * i] ^ one[2 * i] ^ vector[i];
      product[i] = zero[2 * i] ^ pad[2 * i] ^ (vector[i] & spread(own[i]));
    });
    flight.swap(message.data(), count, sent_bits(level));
  }
  flight.exchange();
  if (level == 1 && role == Role::kClient && carry_bits(0) > 0) {
    const size_t spare_ot = (bits_ - 1) * count;
    accept_carry(job, 0, ots.choices(spare_ot), job.first_pads);
  }

  const unsigned sent = sent_bits(level);
  const u64 known = low_mask(sent);
  for (size_t word = 0; word < words; ++word) {
    message = flight.get(count, sent);
    u64* lower = plane(word);
    u64* upper = level < 6 ? nullptr : plane(words + word);
    const auto product = [=, in = message.data(), part = &products[word * count]](size_t i) {
      const u64 head = (part[i] ^ (in[i] & spread(own[i]))) & known;
      return head | (((parity(head) ^ own[i]) << (sent % 64)) & ~known);
    };
    if (upper == nullptr) {
      for_each(count, [=](size_t i) { lower[i] ^= product(i) | (product(i) << (sent + 1)); });
    } else {
      for_each(count, [=](size_t i) { lower[i] ^= upper[i] = product(i); });
    }
  }
  if (carries && role == Role::kClient)
    accept_carry(job, level, own, chosen.values.data() + words % 2);
  for_each(count, [=, position = &positions_[job.first]](size_t i) {
    position[i] += static_cast<u16>(own[i] << level);
  });
}

void OneHot::generate(Lane& lane, size_t first, size_t count) {
  switch (generator_) {
    case Generator::kDoubling:
      return generate_by_doubling(lane, first, count);
    case Generator::kShifting:
      return generate_by_shifting(lane, first, count);
    case Generator::kRotation:
      return rotation::generate(lane, index_ == Index::kAdditive, count, bits_, &planes_[first],
                                count_, &positions_[first]);
  }
}

void OneHot::generate_by_shifting(Lane& lane, size_t first, size_t count) {
  Buffer<u32> vectors(count);
  Bytes positions(count);
  shifting::generate(lane, shifting::Pattern::kOneHot, count, bits_, vectors.data(),
                     positions.data());
  std::copy_n(vectors.data(), count, &planes_[first]);
  std::copy_n(positions.data(), count, &positions_[first]);
}

void OneHot::generate_by_doubling(Lane& lane, size_t first, size_t count) {
  lane.ots.refill(lane.flight, job_cost(first, count).ots);
  const bool client = lane.role == Role::kClient;
  const bool carries = carry_bits(0) > 0;
  const size_t spare_ot = (bits_ - 1) * count;

  // Two entries are linear in the first position bit, which takes an OT only for its carry.
  Bytes own =
      client && carries ? Bytes::copy_of(lane.ots.choices(spare_ot), count) : Prg().draw<u8>(count);
  for_each(count, [client, bit = own.data(), vector = planes_.data() + first,
                   position = &positions_[first]](size_t i) {
    position[i] = bit[i] &= 1;
    vector[i] = (u64{bit[i]} * 3) ^ static_cast<u64>(client);
  });
  ot::Pads pads;
  if (carries && client) pads = lane.ots.chosen_pads(spare_ot, count);
  const Job job{lane, first, count, pads.values.data()};
  if (carries && client) {
    lane.flight.expect(count, carry_bits(0));
  } else if (carries) {
    const auto offered = lane.ots.offered_pads(spare_ot, count);
    offer_carry(job, 0, own.data(), offered[0].values.data(), offered[1].values.data());
  }
  for (unsigned level = 1; level < bits_; ++level) double_vector(job, level);
}

void OneHot::set_index(size_t first, const u64* shares, size_t count, unsigned shift) {
  u16* position = &positions_[first];
  if (index_ == Index::kAdditive) {
    for_each(count,
             [=](size_t i) { position[i] = static_cast<u16>((shares[i] >> shift) - position[i]); });
  } else {
    for_each(count, [=](size_t i) { position[i] ^= static_cast<u16>(shares[i] >> shift); });
  }
}

Selector OneHot::finish(Flight& flight) && {
  const size_t count = count_;
  const bool additive = index_ == Index::kAdditive;
  auto distances = flight.get<u16>(count, bits_);
  u16* distance = distances.data();
  for_each(count, [=, own = positions_.data()](size_t i) {
    distance[i] = additive ? distance[i] + own[i] : distance[i] ^ own[i];
  });
  if (additive) {
    planes_ = rotate_bits(planes_, count, bits_, distance);
  } else {
    swap_bits(planes_, count, bits_, distance);
  }
  for (unsigned level = 6; level < bits_; ++level) {
    const size_t step = words_at(level);
    Words moved(planes_.size());
    for (size_t word = 0; word < words(); ++word) {
      const size_t source = additive ? (word + words() - step) % words() : word ^ step;
      for_each(count,
               [=, stays = planes_.data() + word * count, comes = planes_.data() + source * count,
                out = moved.data() + word * count](size_t i) {
                 out[i] = stays[i] ^ ((stays[i] ^ comes[i]) & spread(distance[i] >> level));
               });
    }
    planes_ = std::move(moved);
  }
  return {std::move(planes_), count, bits_};
}

Bytes Selector::look_up(std::span<const u8> table) const {
  Bytes result(count_, 0);
  Words sums(count_);
  const unsigned width = std::bit_width(std::ranges::max(table));
  for (unsigned bit = 0; bit < width; ++bit) {
    for (size_t word = 0; word < words(); ++word) {
      u64 column = 0;
      for (size_t i = 0; i < std::min<size_t>(64, table.size()); ++i) {
        column |= u64{(table[64 * word + i] >> bit) & 1U} << i;
      }
      for_each(count_, [column, keep = spread(static_cast<u64>(word > 0)), sum = sums.data(),
                        in = planes_.data() + word * count_](size_t i) {
        sum[i] = (sum[i] & keep) ^ (in[i] & column);
      });
    }
    for_each(count_, [bit, sum = sums.data(), out = result.data()](size_t i) {
      out[i] |= static_cast<u8>(parity(sum[i]) << bit);
    });
  }
  return result;
}

// The two shares agree except at the index, so the difference of their dot products with the
// table is that entry, up to sign. The dot product goes a byte at a time, through subset sums.
Words Selector::look_up_signed(Role role, std::span<const i64> table) const {
  Words result(count_, 0);
  std::array<std::array<u64, 256>, 8> subsets{};
  for (size_t word = 0; word < words(); ++word) {
    for (size_t bit = 0; bit < std::min<size_t>(64, table.size()); ++bit) {
      const u64 entry = negate_if(static_cast<u64>(role), static_cast<u64>(table[64 * word + bit]));
      auto& sums = subsets[bit / 8];
      const size_t known = size_t{1} << (bit % 8);
      for (size_t i = 0; i < known; ++i) sums[known + i] = sums[i] + entry;
    }
    const auto* bytes = reinterpret_cast<const u8*>(planes_.data() + word * count_);
    const auto add_bytes = [&]<size_t kBytes>(std::integral_constant<size_t, kBytes>) {
      for (size_t i = 0; i < count_; ++i) {
        u64 sum = result[i];
        for (size_t byte = 0; byte < kBytes; ++byte) sum += subsets[byte][bytes[8 * i + byte]];
        result[i] = sum;
      }
    };
    if (bits_ <= 4) {
      add_bytes(std::integral_constant<size_t, 2>{});
    } else if (bits_ == 5) {
      add_bytes(std::integral_constant<size_t, 4>{});
    } else {
      add_bytes(std::integral_constant<size_t, 8>{});
    }
  }
  return result;
}

// The weights of the two shares differ by +1 or -1, which their second bits tell apart.
Bytes Selector::flipped(Role role) const {
  Bytes weights(count_, 0);
  u8* weight = weights.data();
  for (size_t word = 0; word < words(); ++word) {
    for_each(count_, [=, in = planes_.data() + word * count_](size_t i) {
      weight[i] += static_cast<u8>(std::popcount(in[i]));
    });
  }
  for_each(count_,
           [=](size_t i) { weight[i] = (negate_if(static_cast<u64>(role), weight[i]) >> 1) & 1; });
  return weights;
}

}  // namespace obliq
