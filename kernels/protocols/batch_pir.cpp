#include "protocols/batch_pir.h"

#include <numeric>

#include "correlations/shared_or.h"
#include "correlations/shuffle.h"

namespace obliq {

using rlwe::reduce_once;
using rlwe::Selection;

// Rows are fetched from memory this many lanes before their turn.
constexpr size_t kAhead = 32;

BatchPir::BatchPir(const Shape& shape)
    : shape_(shape),
      id_digits_(shape.id_bits),
      digits_(shape.entry_bits),
      record_(id_digits_.count + bounded_product({shape.columns, digits_.count})),
      selection_(selection_shape()) {}

Selection::Shape BatchPir::selection_shape() const {
  bounded_product({lanes(), shape_.hashing.positions});
  bounded_product({lanes(), size_t{1} << choice_bits(), record_});
  const size_t values = shape_.candidates * record_;
  const size_t groups = ceil_div(lanes(), Selection::kDegree / shape_.width);
  bounded_product({groups, steps() + ceil_div(values, shape_.width), Selection::kDegree});
  return {lanes(),     steps(), values, shape_.width, std::max(digits_.bits, id_digits_.bits),
          shape_.alike};
}

void BatchPir::declare(Needs& needs) const {
  needs.correlations.add(ChoicePads(lanes(), choice_bits(), record_, selection_.prime()));
  needs.correlations.add(SharedOr(lanes() * record_, shape_.ring));
  const size_t bucket_width = Hashing::kParts * (1 + shape_.columns);
  needs.correlations.add(Shuffle(shape_.hashing.buckets, shape_.count, bucket_width, shape_.ring));
  needs.rounds += 4;
}

Task BatchPir::run(Frame& frame, std::span<const u128> hashes, const BucketTables& tables,
                   Entries entries, Words& slots) const {
  const Wishes wishes = frame.is_client() ? place(frame.party, hashes) : Wishes{};
  Task retrieval =
      frame.is_client() ? ask(frame, wishes, slots) : answer(frame, tables, entries, slots);
  while (!retrieval.advance()) co_await Exchange{};
  for (Task step = to_ring(frame, slots); !step.advance();) co_await Exchange{};
  auto shuffle = frame.stock.take<Shuffle>();
  shuffle.send(*frame.flight, slots, wishes.buckets);
  co_await Exchange{};
  slots = std::move(shuffle).finish(*frame.flight, slots);
}

BatchPir::Wishes BatchPir::place(Party& party, std::span<const u128> hashes) const {
  const Hashing& hashing = shape_.hashing;
  std::vector<Homes> homes(hashes.size());
  std::ranges::transform(hashes, homes.begin(),
                         [&](u128 hash) { return hashing.places(hash).buckets; });
  const auto served = place_items(homes, hashing.buckets);
  party.placement_failed |= !served;
  Wishes wishes{std::vector<u32>(lanes()), std::vector<u32>(lanes()),
                std::vector<u32>(hashes.size())};
  // The Shuffle needs distinct buckets, even if they are of no use.
  std::iota(wishes.buckets.begin(), wishes.buckets.end(), 0);
  for (u32 bucket = 0; served && bucket < hashing.buckets; ++bucket) {
    const u32 id = (*served)[bucket];
    if (id == kNoItem) continue;
    wishes.buckets[id] = bucket;
    size_t lane = size_t{bucket} * Hashing::kParts;
    for (const u32 position : hashing.places(hashes[id]).positions) {
      wishes.steps[lane] = position % steps();
      wishes.candidates[lane++] = position / steps();
    }
  }
  return wishes;
}

Task BatchPir::ask(Frame& frame, const Wishes& wishes, Words& shares) const {
  Flight& flight = *frame.flight;
  auto pads = frame.stock.take<ChoicePads>();
  pads.send(flight, wishes.candidates);
  const auto querier = selection_.ask(wishes.steps, flight.append(selection_.request_bytes()));
  co_await Exchange{};
  flight.expect_bytes(selection_.reply_bytes());
  co_await Exchange{};
  const Buffer<u32> masked = selection_.read(querier, flight.next(selection_.reply_bytes()));
  const u32 prime = selection_.prime();
  shares = Words(lanes() * record_);
  for (size_t lane = 0; lane < lanes(); ++lane) {
    const u32* wanted = &masked[(lane * shape_.candidates + wishes.candidates[lane]) * record_];
    for (size_t i = 0; i < record_; ++i) {
      shares[lane * record_ + i] = reduce_once(wanted[i] + prime - pads.chosen(lane)[i], prime);
    }
  }
}

Task BatchPir::answer(Frame& frame, const BucketTables& tables, Entries entries,
                      Words& shares) const {
  Flight& flight = *frame.flight;
  auto pads = frame.stock.take<ChoicePads>();
  pads.expect(flight);
  flight.expect_bytes(selection_.request_bytes());
  co_await Exchange{};
  pads.receive(flight);
  const u32 prime = selection_.prime();
  auto dice = Prg().draw<u128>(lanes() * record_);
  shares = Words(dice.size());
  for (size_t i = 0; i < dice.size(); ++i) shares[i] = draw_below(dice[i], prime);
  Buffer<u32> masks(lanes() * shape_.candidates * record_);
  u32* mask = masks.data();
  for (size_t lane = 0; lane < lanes(); ++lane) {
    const u64* share = &shares[lane * record_];
    for (size_t candidate = 0; candidate < shape_.candidates; ++candidate) {
      const u32* pad = pads.offered(lane, candidate);
      for (size_t i = 0; i < record_; ++i) *mask++ = reduce_once(pad[i] + prime - share[i], prime);
    }
  }
  const auto fill_tile = [&](const Selection::Tile& tile, size_t step, u32* out) {
    fill(tables, entries, tile, step, out);
  };
  const u8* request = flight.next(selection_.request_bytes());
  selection_.answer(request, fill_tile, masks, flight.append(selection_.reply_bytes()));
  co_await Exchange{};
}

// A lane's values are one record for each candidate.
void BatchPir::fill(const BucketTables& tables, Entries entries, const Selection::Tile& tile,
                    size_t step, u32* out) const {
  for (size_t value = 0; value < tile.values;) {
    const size_t candidate = (tile.first_value + value) / record_;
    const size_t field = (tile.first_value + value) % record_;
    const std::span rows(tables.rows_at(candidate * steps() + step) + tile.first_lane, tile.lanes);
    const bool is_id = field < id_digits_.count;
    const size_t count = is_id ? 1 : std::min(record_ - field, tile.values - value);
    if (is_id) {
      copy_id_digit(tables.ids(), rows, field, out + value);
    } else if (entries.weight.narrow.empty()) {
      copy_digits(entries.weight.wide.data(), rows, field - id_digits_.count, count, out + value);
    } else {
      copy_digits(entries.weight.narrow.data(), rows, field - id_digits_.count, count, out + value);
    }
    value += count;
  }
}

void BatchPir::copy_id_digit(std::span<const u64> ids, std::span<const u32> rows, size_t digit,
                             u32* out) const {
  const size_t shift = digit * id_digits_.bits;
  const u64 mask = low_mask(id_digits_.bits);
  const auto is_full = [&](size_t lane) { return spread(static_cast<u64>(rows[lane] != kNoItem)); };
  const auto row = [&](size_t lane) { return rows[lane] & is_full(lane); };
  for (size_t lane = 0; lane < rows.size(); ++lane, out += shape_.width) {
    if (!ids.empty() && lane + kAhead < rows.size()) __builtin_prefetch(&ids[row(lane + kAhead)]);
    const u64 id = ids.empty() ? row(lane) : ids[row(lane)];
    *out = static_cast<u32>((((id & is_full(lane)) | (shape_.empty_id & ~is_full(lane))) >> shift) &
                            mask);
  }
}

// `count` digits of each row, from its digit `first` on. Entries are offset to be unsigned.
template <class Entry>
void BatchPir::copy_digits(const Entry* table, std::span<const u32> rows, size_t first,
                           size_t count, u32* out) const {
  const u64 offset = u64{1} << (shape_.entry_bits - 1);
  const unsigned digit_bits = digits_.bits;
  const u64 mask = low_mask(digit_bits);
  const unsigned all_bits = digits_.count * digit_bits;
  const auto first_shift = static_cast<unsigned>(first % digits_.count * digit_bits);
  const Entry* column = table + first / digits_.count;
  const auto is_full = [&](size_t lane) { return spread(static_cast<u64>(rows[lane] != kNoItem)); };
  const auto start = [&](size_t lane) {
    return column + (rows[lane] & is_full(lane)) * shape_.columns;
  };
  for (size_t lane = 0; lane < rows.size(); ++lane, out += shape_.width) {
    if (lane + kAhead < rows.size()) __builtin_prefetch(start(lane + kAhead));
    const Entry* entry = start(lane);
    const u64 full = is_full(lane);
    unsigned shift = first_shift;
    for (size_t i = 0; i < count; ++i) {
      out[i] = static_cast<u32>((((*entry & full) + offset) >> shift) & mask);
      shift += digit_bits;
      if (shift < all_bits) continue;
      shift = 0;
      ++entry;
    }
  }
}

// A digit is below half the prime, so its shares wrap exactly when either is above that.
Task BatchPir::to_ring(Frame& frame, Words& shares) const {
  const u64 prime = selection_.prime();
  Words large(shares.size());
  for (size_t i = 0; i < shares.size(); ++i) large[i] = static_cast<u64>(shares[i] > prime / 2);
  auto wrap = frame.stock.take<SharedOr>();
  wrap.send(*frame.flight, large.data(), 0);
  co_await Exchange{};
  const Words wraps = std::move(wrap).finish(*frame.flight);
  for (size_t i = 0; i < shares.size(); ++i) shares[i] -= wraps[i] * prime;

  const u64 offset = static_cast<u64>(frame.is_client()) << (shape_.entry_bits - 1);
  Words joined(lanes() * (1 + shape_.columns));
  const u64* digit = shares.data();
  u64* out = joined.data();
  for (size_t lane = 0; lane < lanes(); ++lane) {
    *out++ = id_digits_.join(digit);
    for (size_t i = 0; i < shape_.columns; ++i) *out++ = digits_.join(digit) - offset;
  }
  shares = std::move(joined);
}

}  // namespace obliq
