#include "correlations/one_hot.h"

#include <bit>

#include "correlations/carry.h"
#include "correlations/link_cost.h"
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

// Moves bit i of the low half to 2i.
constexpr u64 spaced(u64 x) {
  x &= low_mask(32);
  x = (x | x << 16) & 0x0000ffff0000ffff;
  x = (x | x << 8) & 0x00ff00ff00ff00ff;
  x = (x | x << 4) & 0x0f0f0f0f0f0f0f0f;
  x = (x | x << 2) & 0x3333333333333333;
  return (x | x << 1) & 0x5555555555555555;
}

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
};

OneHot::OneHot(size_t count, unsigned bits, Index index, bool few_bytes)
    : count_(count), bits_(bits), index_(index) {
  const auto price = [&](const JobCost& cost) { return link_cost(few_bytes).of(cost); };
  constexpr size_t kSample = 16;
  for (unsigned seed = 2; additive() && seed <= std::min(bits, shifting::kMaxBits); ++seed) {
    if (price(doubling_cost(kSample, seed)) <= price(doubling_cost(kSample, seed_bits_))) {
      seed_bits_ = seed;
    }
  }
  // The rotation's work is quadratic, which no fast link repays, and it gives no carry.
  rotates_ = few_bytes && bits >= rotation::kMinBits && index != Index::kAdditiveWithCarry &&
             price(rotation::cost(kSample, bits)) < price(doubling_cost(kSample, seed_bits_));
}

size_t OneHot::units_per_job() const {
  if (rotates_) return kOtsPerJob / 2 / words();
  return 2 * kOtsPerJob / std::max<size_t>(seed_bits_ == bits_ ? 4 : 8, words());
}

JobCost OneHot::job_cost(size_t /*first*/, size_t count) const {
  return rotates_ ? rotation::cost(count, bits_) : doubling_cost(count, seed_bits_);
}

JobCost OneHot::doubling_cost(size_t count, unsigned seed_bits) const {
  JobCost cost = additive() ? shifting::cost(count, seed_bits) : JobCost{};
  for (unsigned level = seed_bits; level < bits_; ++level) {
    for (const Role role : kRoles) cost.ots[role] += count;
    cost.bytes += 2 * words_at(level) * packed_bytes(count, sent_bits(level)) +
                  packed_bytes(count, product_bits(level));
    ++cost.exchanges;
  }
  return cost;
}

void OneHot::allocate(Role role) {
  role_ = role;
  planes_ = Words(words() * count_);
  positions_ = Buffer<u16>(count_);
}

void OneHot::generate(Lane& lane, size_t first, size_t count) {
  lane.ots.refill(lane.flight, job_cost(first, count).ots);
  if (rotates_) {
    rotation::generate(lane, additive(), count, bits_, &planes_[first], count_, &positions_[first]);
    return;
  }
  const Job job{lane, first, count};
  seed(job);
  for (unsigned level = seed_bits_; level < bits_; ++level) double_vector(job, level);
}

void OneHot::seed(const Job& job) {
  const auto client = static_cast<u32>(role_ == Role::kClient);
  const unsigned low_bits = bits_ - seed_bits_;
  u64* vector = &planes_[job.first];
  u16* position = &positions_[job.first];
  if (!additive()) {
    // Two entries are linear in their position.
    const Bytes bits = Prg().draw<u8>(job.count);
    for_each(job.count, [=, bit = bits.data()](size_t i) {
      position[i] = static_cast<u16>((bit[i] & 1U) << low_bits);
      vector[i] = ((bit[i] & 1U) * 3) ^ client;
    });
    return;
  }
  // The vector is 1 where the step changes. Its last entry says whether the positions' sum wrapped.
  Buffer<u32> steps(job.count);
  Bytes tops(job.count);
  shifting::generate(job.lane, low_bits * job.count, job.count, seed_bits_, steps.data(),
                     tops.data());
  for_each(job.count, [=, bits = bits_, last = (1U << seed_bits_) - 1, step = steps.data(),
                       top = tops.data()](size_t i) {
    const u32 wrapped = step[i] >> last;
    vector[i] = (step[i] ^ (step[i] << 1) ^ wrapped ^ client) & (~u32{0} >> (31 - last));
    position[i] = static_cast<u16>((u32{top[i]} << low_bits) | (wrapped << bits));
  });
}

// Multiplies the vector v = v0 ^ v1 by a new bit a0 ^ a1, where each party's a is its OT's choice:
//   (a0 ^ a1) * v = a0 * v0 ^ a1 * v1 ^ a1 * v0 ^ a0 * v1
// For a1 * v0, party 0 has the pads p and q, and sends m = p ^ q ^ v0. Party 1 has the pad
// p ^ a1 * (p ^ q), to which it adds a1 * m. That gives p ^ a1 * v0, and party 0 keeps p.
//
// v has one bit set, so the product's parity is a0 ^ a1. Within one word each party therefore
// sets its last entry from its own a, and that entry is not sent.
//
// A pad has two words, so word w of the vector uses word w % 2 of pad w / 2.
void OneHot::double_vector(const Job& job, unsigned level) {
  Flight& flight = job.lane.flight;
  ot::RandomOts& ots = job.lane.ots;
  const size_t count = job.count;
  const size_t words = words_at(level);
  const size_t first_ot = (level - seed_bits_) * count;
  const unsigned weight = bits_ - 1 - level;
  const unsigned sent = sent_bits(level);
  const u8* own = ots.choices(first_ot);
  u16* position = &positions_[job.first];

  Words products(words * count);
  Words message(count);
  std::array<ot::Pads, 2> offered;
  ot::Pads chosen;
  for (size_t word = 0; word < words; ++word) {
    if (word % 2 == 0) {
      ot::TwoWayPads pads = ots.two_way_pads(first_ot, count);
      offered = std::move(pads.offered);
      chosen = std::move(pads.chosen);
    }
    for_each(
        count,
        [=, zero = offered[0].values.data() + word % 2, one = offered[1].values.data() + word % 2,
         pad = chosen.values.data() + word % 2, vector = &planes_[word * count_ + job.first],
         product = &products[word * count], out = message.data()](size_t i) {
          out[i] = zero[2 * i] ^ one[2 * i] ^ vector[i];
          product[i] = zero[2 * i] ^ pad[2 * i] ^ (vector[i] & spread(own[i]));
        });
    flight.swap(message.data(), count, sent);
  }
  // A single word leaves its pads' second words unused, and they serve the bits' product.
  if (additive() && role_ == Role::kServer) {
    if (words > 1) offered = ots.offered_pads(first_ot, count);
    offer_bit_product(job, level, offered);
  } else if (additive()) {
    if (words > 1) chosen = ots.chosen_pads(first_ot, count);
    flight.expect(count, product_bits(level));
  }
  flight.exchange();

  for (size_t word = 0; word < words; ++word) {
    message = flight.get(count, sent);
    for_each(count, [=, known = low_mask(sent), in = message.data(),
                     product = &products[word * count]](size_t i) {
      const u64 head = (product[i] ^ (in[i] & spread(own[i]))) & known;
      product[i] = head | (((parity(head) ^ own[i]) << (sent % 64)) & ~known);
    });
  }
  if (additive() && role_ == Role::kClient) take_bit_product(job, level, chosen);
  for_each(count, [=](size_t i) { position[i] += static_cast<u16>(own[i] << weight); });
  interleave(job, level, products);
}

// An additive position grows by a0 ^ a1 = a0 + a1 - 2 * a0 * a1, times the bit's weight. The server
// has the pads p and q, and sends m = p - q + a1. Its share of -a0 * a1 is p.
void OneHot::offer_bit_product(const Job& job, unsigned level,
                               const std::array<ot::Pads, 2>& pads) {
  Buffer<u16> correction(job.count);
  for_each(job.count,
           [own = job.lane.ots.choices((level - seed_bits_) * job.count), twice = bits_ - level,
            position = &positions_[job.first], zero = pads[0].values.data() + 1,
            one = pads[1].values.data() + 1, out = correction.data()](size_t i) {
             out[i] = static_cast<u16>(zero[2 * i] - one[2 * i] + own[i]);
             position[i] += static_cast<u16>(zero[2 * i] << twice);
           });
  job.lane.flight.put(correction.data(), job.count, product_bits(level));
}

// The client's pad plus a0 * m is p + a0 * a1, and its share of -a0 * a1 is minus that.
void OneHot::take_bit_product(const Job& job, unsigned level, const ot::Pads& pads) {
  const auto correction = job.lane.flight.get<u16>(job.count, product_bits(level));
  for_each(job.count, [own = job.lane.ots.choices((level - seed_bits_) * job.count),
                       twice = bits_ - level, position = &positions_[job.first],
                       pad = pads.values.data() + 1, in = correction.data()](size_t i) {
    position[i] -= static_cast<u16>((pad[2 * i] + (in[i] & spread(own[i]))) << twice);
  });
}

// The new bit is the lowest of the position: v ^ b * v gives the even entries, b * v the odd ones.
void OneHot::interleave(const Job& job, unsigned level, const Words& products) {
  const auto plane = [&](size_t word) { return &planes_[word * count_ + job.first]; };
  for (size_t word = words_at(level + 1); word-- > 0;) {
    for_each(job.count, [shift = word % 2 * 32, vector = plane(word / 2), out = plane(word),
                         product = &products[word / 2 * job.count]](size_t i) {
      out[i] = spaced((vector[i] ^ product[i]) >> shift) | spaced(product[i] >> shift) << 1;
    });
  }
}

std::vector<OneHot> OneHot::split(size_t parts) && {
  if (parts == 0 || count_ % parts != 0) throw std::logic_error("the parts must be equal");
  const Words planes = std::move(planes_);
  const Buffer<u16> positions = std::move(positions_);
  const size_t each = count_ / parts;
  std::vector<OneHot> result;
  for (size_t first = 0; first < count_; first += each) {
    OneHot& part = result.emplace_back(each, bits_, index_);
    part.allocate(role_);
    std::copy_n(&positions[first], each, part.positions_.data());
    for (size_t word = 0; word < words(); ++word) {
      std::copy_n(&planes[word * count_ + first], each, &part.planes_[word * each]);
    }
  }
  return result;
}

void OneHot::set_index(size_t first, const u64* shares, size_t count, unsigned shift) {
  u16* position = &positions_[first];
  if (additive()) {
    for_each(count, [=, mask = low_mask(bits_)](size_t i) {
      position[i] = static_cast<u16>(((shares[i] >> shift) & mask) - position[i]);
    });
  } else {
    for_each(count, [=](size_t i) { position[i] ^= static_cast<u16>(shares[i] >> shift); });
  }
}

// The index's shares sum to the position plus both distances, whose top bits were not sent. The
// rotation passed the end of the vector if the index is below the distance.
Bytes OneHot::carries(const u16* distances) const {
  Words passed(count_, 0);
  for (size_t word = 0; word < words(); ++word) {
    for_each(count_, [=, mask = low_mask(bits_), in = &planes_[word * count_],
                      out = passed.data()](size_t i) {
      const u64 distance = distances[i] & mask;
      const u64 below = std::min<u64>(distance - std::min<u64>(distance, 64 * word), 64);
      out[i] ^= in[i] ^ (in[i] >> (below / 2) >> (below - below / 2));  // for its parity
    });
  }
  Bytes carries(count_);
  for_each(count_, [=, bits = bits_, client = static_cast<u16>(role_ == Role::kClient),
                    own = positions_.data(), in = passed.data(), out = carries.data()](size_t i) {
    out[i] =
        static_cast<u8>((parity(in[i]) ^ (own[i] >> bits) ^ ((distances[i] >> bits) & client)) & 1);
  });
  return carries;
}

Selector OneHot::finish(Flight& flight) && {
  const size_t count = count_;
  const bool additive = this->additive();
  auto distances = flight.get<u16>(count, bits_);
  u16* distance = distances.data();
  for_each(count, [=, mask = static_cast<u16>(low_mask(bits_)), own = positions_.data()](size_t i) {
    distance[i] = additive ? distance[i] + (own[i] & mask) : distance[i] ^ own[i];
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
  Bytes carried = index_ == Index::kAdditiveWithCarry ? carries(distance) : Bytes();
  return {std::move(planes_), count, bits_, std::move(carried)};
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
