#include "correlations/multi_point.h"

#include <unordered_set>

#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

// `count` distinct rows, uniformly.
std::vector<size_t> draw_rows(Prg& random, size_t count, size_t rows) {
  std::unordered_set<size_t> drawn;
  while (drawn.size() < count) {
    const auto words = random.draw<u128>(count - drawn.size());
    for (size_t i = 0; i < words.size(); ++i) drawn.insert(static_cast<size_t>(words[i] % rows));
  }
  return {drawn.begin(), drawn.end()};
}

// Even noise would vanish modulo 2, and leave an easier LPN problem there.
u64 unit_from(Modulus modulus, u128 random) {
  return static_cast<u64>(modulus.is_prime() ? 1 + random % (Modulus::kPrime - 1) : random | 1);
}

}  // namespace

// For each scalar: every row's sum of pads over its three buckets, and every bucket's over its
// whole tree. Leaves without a row count too, since a client may make one of those the missing one.
struct MultiPoint::Pads {
  std::vector<Words> of_rows;
  std::vector<Words> of_buckets;
};

MultiPoint::MultiPoint(const Scalars& scalars, const parameters::VoleStage& stage, size_t rows)
    : scalars_(scalars),
      rows_(rows),
      weight_(rows / stage.spacing),
      trees_(buckets(), stage.depth) {}

Buckets MultiPoint::layout() const {
  Buckets layout(rows_, buckets());
  if (layout.capacity() > trees_.leaves()) throw std::logic_error("a bucket outgrew its tree");
  return layout;
}

void MultiPoint::choose(Lane& lane, size_t first_ot, const Buckets& layout) {
  Prg random;
  std::optional<std::vector<size_t>> placed;
  // A failure is rarer than 2^-40, so drawing again moves the distribution by less than that.
  while (!placed) placed = layout.place(draw_rows(random, weight_, rows_));
  noisy_ = std::move(*placed);
  values_ = Words(buckets());
  std::vector<u32> indices(buckets(), 0);
  const auto words = random.draw<u128>(buckets());
  for (size_t bucket = 0; bucket < buckets(); ++bucket) {
    const auto& rows = layout.rows_in(bucket);
    const bool used = noisy_[bucket] != Buckets::kEmpty;
    noisy_[bucket] = used ? noisy_[bucket] : rows.at(0);
    indices[bucket] =
        static_cast<u32>(std::ranges::lower_bound(rows, noisy_[bucket]) - rows.begin());
    values_[bucket] = unit_from(scalars_.modulus, words[bucket]) & spread(static_cast<u64>(used));
  }
  trees_.choose(lane, first_ot, indices.data());
}

void MultiPoint::send_values(Flight& flight, const Words& seed, size_t first) const {
  const Modulus modulus = scalars_.modulus;
  Words masked(buckets());
  for (size_t bucket = 0; bucket < buckets(); ++bucket) {
    masked[bucket] = modulus.least(modulus.subtract(values_[bucket], seed[first + bucket]));
  }
  flight.put(masked.data(), buckets(), modulus.bits());
}

void MultiPoint::add_noise(u64* vector, size_t count) const {
  for (size_t bucket = 0; bucket < buckets(); ++bucket) {
    const size_t row = noisy_[bucket];
    if (row < count) vector[row] = scalars_.modulus.add(vector[row], values_[bucket]);
  }
}

// A pad's block serves two scalars. The sums of the rows are left unreduced.
MultiPoint::Pads MultiPoint::sum_pads(Lane& lane, const Buckets& layout, const u8* incoming,
                                      u8* outgoing) const {
  constexpr size_t kAhead = 32;  // the rows are larger than the L2 cache
  const size_t size = trees_.leaves();
  Pads sums;
  for (size_t scalar = 0; scalar < scalars_.count; ++scalar) {
    sums.of_rows.emplace_back(rows_, 0);
    sums.of_buckets.emplace_back(buckets());
  }
  Buffer<Block> leaves(size);
  Words blocks(2 * size);
  Words pads(size);
  for (size_t bucket = 0; bucket < buckets(); ++bucket) {
    const size_t offset = bucket * trees_.tree_bytes();
    if (lane.role == Role::kClient) {
      trees_.accept(lane.ots, bucket, incoming + offset, leaves.data());
    } else {
      trees_.offer(lane.ots, bucket, outgoing + offset, leaves.data());
    }
    const auto& rows = layout.rows_in(bucket);
    for (size_t scalar = 0; scalar < scalars_.count; ++scalar) {
      if (scalar % 2 == 0) {
        ggm::pads(trees_.seed(bucket), leaves.data(), size, scalar / 2,
                  reinterpret_cast<Block*>(blocks.data()));
      }
      simd::vectorised([modulus = scalars_.modulus, count = size, out = pads.data(),
                        in = blocks.data() + scalar % 2, sum = &sums.of_buckets[scalar][bucket]] {
        u64 low = 0;
        u64 high = 0;
        for (size_t i = 0; i < count; ++i) {
          out[i] = modulus.reduce(in[2 * i]);
          low += out[i] & low_mask(32);
          high += out[i] >> 32;
        }
        *sum = modulus.add(low, modulus.multiply(high, u64{1} << 32));
      });
      u64* of_rows = sums.of_rows[scalar].data();
      for (size_t i = 0; i < rows.size(); ++i) {
        __builtin_prefetch(of_rows + rows[std::min(i + kAhead, rows.size() - 1)], 1);
        of_rows[rows[i]] += pads[i];
      }
    }
  }
  return sums;
}

std::vector<Words> MultiPoint::offer(Lane& lane, const Buckets& layout, const Vole& seed,
                                     size_t first, const u64* scalars) const {
  const Modulus modulus = scalars_.modulus;
  const Words masked = lane.flight.get(buckets(), modulus.bits());
  Pads pads = sum_pads(lane, layout, nullptr, lane.flight.append(buckets() * trees_.tree_bytes()));
  for (size_t scalar = 0; scalar < scalars_.count; ++scalar) {
    Words& sums = pads.of_buckets[scalar];
    for (size_t bucket = 0; bucket < buckets(); ++bucket) {
      const u64 share = modulus.add(seed.shares[scalar][first + bucket],
                                    modulus.multiply(scalars[scalar], masked[bucket]));
      sums[bucket] = modulus.least(modulus.subtract(sums[bucket], share));
    }
    lane.flight.put(sums.data(), buckets(), modulus.bits());
    simd::for_each(rows_, [modulus, out = pads.of_rows[scalar].data()](size_t i) {
      out[i] = modulus.reduce(out[i]);
    });
  }
  return std::move(pads.of_rows);
}

// The parties' pads cancel, except at a noisy row. There they differ as the trees' sums do.
std::vector<Words> MultiPoint::accept(Lane& lane, const Buckets& layout, const Vole& seed,
                                      size_t first) const {
  const Modulus modulus = scalars_.modulus;
  Pads pads = sum_pads(lane, layout, lane.flight.next(buckets() * trees_.tree_bytes()), nullptr);
  for (size_t scalar = 0; scalar < scalars_.count; ++scalar) {
    u64* shares = pads.of_rows[scalar].data();
    simd::for_each(rows_,
                   [=](size_t i) { shares[i] = modulus.subtract(0, modulus.reduce(shares[i])); });
    const Words sums = lane.flight.get(buckets(), modulus.bits());
    for (size_t bucket = 0; bucket < buckets(); ++bucket) {
      const size_t row = noisy_[bucket];
      const u64 own = shares[row] + seed.shares[scalar][first + bucket];
      shares[row] = modulus.subtract(own + pads.of_buckets[scalar][bucket], sums[bucket]);
    }
  }
  return std::move(pads.of_rows);
}

}  // namespace obliq
