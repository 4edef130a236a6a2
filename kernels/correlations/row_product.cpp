#include "correlations/row_product.h"

#include "primitives/ggm.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

constexpr size_t kCellsPerJob = size_t{1} << 13;
// An AES block and its two sums take as long as this many modular multiply-adds.
constexpr size_t kMultiplicationsPerBlock = 32;
constexpr size_t kBlocksPerKey = 4;  // what a key schedule takes

static_assert(size_t{1} << RowProduct::kMaxDigitBits <= simd::PadSums::kMaxLeaves);

// A digit's rows matter only modulo 2^(ring - position), so high digits expand fewer bytes.
template <class Use>
void with_word(unsigned bits, Use use) {
  if (bits <= 8) {
    use(u8{});
  } else if (bits <= 16) {
    use(u16{});
  } else if (bits <= 32) {
    use(u32{});
  } else {
    use(u64{});
  }
}

// For each tree, the sum of its leaves' rows, and the sum of each times its leaf's index.
template <class Word>
struct Sums {
  size_t stride;
  Buffer<Word> plain;
  Buffer<Word> weighted;
};

// The hash hides the offset between the missing leaf and what the chooser has in its place.
template <class Word>
Sums<Word> sum_leaves(const Buffer<Block>& seeds, const Buffer<Block>& leaves, size_t width) {
  const size_t trees = seeds.size();
  const size_t blocks = ceil_div(width * sizeof(Word), sizeof(Block));
  const size_t padded = round_up(blocks, simd::PadSums::kStrideUnit);
  const size_t stride = padded * sizeof(Block) / sizeof(Word);
  Sums<Word> sums{stride, Buffer<Word>(trees * stride), Buffer<Word>(trees * stride)};
  simd::kernels().sum_pads({.seeds = seeds.data(),
                            .tweak = ggm::kFirstPadTweak,
                            .leaves = leaves.data(),
                            .trees = trees,
                            .leaves_each = leaves.size() / trees,
                            .blocks = blocks,
                            .word_bytes = sizeof(Word),
                            .stride = padded,
                            .plain = reinterpret_cast<Block*>(sums.plain.data()),
                            .weighted = reinterpret_cast<Block*>(sums.weighted.data())});
  return sums;
}

// Calls body(row, column), with the long loop innermost.
template <class Body>
void for_each_cell(size_t count, size_t width, Body body) {
  for (size_t row = 0; row < count; ++row) {
    simd::for_each(width, [=](size_t i) { body(row, i); });
  }
}

}  // namespace

// The short digit comes last, where a correction is cheapest.
RowProduct::RowProduct(const OtProduct::Shape& shape, unsigned digit_bits) : shape_(shape) {
  for (unsigned position = 0; position < shape.bits; position += digit_bits) {
    digits_.push_back({position, std::min(digit_bits, shape.bits - position)});
  }
  if (wraps()) digits_.push_back({shape.bits, 1});
}

size_t RowProduct::units_per_job() const { return ceil_div(kCellsPerJob, shape_.width); }

size_t RowProduct::message_bytes(Digit digit, size_t count) const {
  const unsigned correction_bits = digit.position == 0 ? 0 : shape_.ring - digit.position;
  return count * ggm::message_bytes(digit.bits) +
         packed_bytes(count * shape_.width, correction_bits);
}

JobCost RowProduct::job_cost(size_t /*first*/, size_t count) const {
  JobCost cost{{}, 0, 1};
  for (const Role role : kRoles) {
    if (!shape_.choosers[role]) continue;
    cost.ots[role] = count * opened_bits();
    for (const Digit digit : digits_) {
      cost.bytes += message_bytes(digit, count);
      with_word(shape_.ring - digit.position, [&](auto word) {
        const size_t blocks = ceil_div(shape_.width * sizeof word, sizeof(Block)) + 1;
        cost.multiplications += 2 * kMultiplicationsPerBlock * count * blocks *
                                ((size_t{1} << digit.bits) + kBlocksPerKey);
      });
    }
  }
  return cost;
}

size_t RowProduct::online_bytes() const {
  return count_of(shape_.choosers) *
         (packed_bytes(shape_.count, opened_bits()) + packed_bytes(cells(), shape_.ring));
}

size_t RowProduct::stock_bytes() const {
  return (shape_.count + (wraps() ? 3 : 2) * cells()) * sizeof(u64);
}

void RowProduct::allocate(Role role) {
  role_ = role;
  if (chooses()) factor_masks_ = Words(shape_.count, 0);
  if (offers()) row_masks_ = Words(cells());
  products_ = Words(cells(), 0);
  if (wraps()) wrap_products_ = Words(cells(), 0);
}

u64* RowProduct::shares_of(Digit digit, size_t first) {
  return &(digit.position < shape_.bits ? products_ : wrap_products_)[first * shape_.width];
}

// The first digit's sum is the row mask. The others are corrected to it.
template <class Word>
void RowProduct::offer(Lane& lane, size_t first, size_t count, Digit digit) {
  const size_t width = shape_.width;
  Buffer<Block> seeds(count);
  Buffer<Block> leaves(count << digit.bits);
  for (size_t row = 0; row < count; ++row) {
    const size_t ot = row * opened_bits() + digit.position;
    seeds[row] = lane.ots.offered_tree(ot);
    ggm::offer(seeds[row], lane.ots.keys(ot), lane.ots.delta(), digit.bits,
               &leaves[row << digit.bits], lane.flight.append(ggm::message_bytes(digit.bits)));
  }
  const Sums<Word> sums = sum_leaves<Word>(seeds, leaves, width);
  Words correction(count * width);
  for_each_cell(count, width,
                [=, stride = sums.stride, plain = sums.plain.data(),
                 weighted = sums.weighted.data(), mask = &row_masks_[first * width],
                 share = shares_of(digit, first), out = correction.data()](size_t row, size_t i) {
                  const size_t cell = row * width + i;
                  if (digit.position == 0) mask[cell] = plain[row * stride + i];
                  out[cell] = mask[cell] - plain[row * stride + i];
                  share[cell] += u64{weighted[row * stride + i]} << digit.position;
                });
  if (digit.position > 0) {
    lane.flight.put(correction.data(), correction.size(), shape_.ring - digit.position);
  }
}

// The missing leaf's row has the weight d - d, so any stand-in for it will do.
template <class Word>
void RowProduct::choose(Lane& lane, size_t first, size_t count, Digit digit) {
  const size_t width = shape_.width;
  Buffer<Block> seeds(count);
  Buffer<Block> leaves(count << digit.bits);
  Words values(count);
  for (size_t row = 0; row < count; ++row) {
    const size_t ot = row * opened_bits() + digit.position;
    seeds[row] = lane.ots.chosen_tree(ot);
    values[row] =
        ggm::accept(seeds[row], lane.ots.chosen(ot), lane.ots.choices(ot), digit.bits,
                    lane.flight.next(ggm::message_bytes(digit.bits)), &leaves[row << digit.bits]);
    factor_masks_[first + row] |= values[row] << digit.position;
  }
  const Sums<Word> sums = sum_leaves<Word>(seeds, leaves, width);
  const Words correction =
      lane.flight.get(count * width, digit.position == 0 ? 0 : shape_.ring - digit.position);
  for_each_cell(count, width,
                [=, stride = sums.stride, plain = sums.plain.data(),
                 weighted = sums.weighted.data(), value = values.data(), in = correction.data(),
                 share = shares_of(digit, first)](size_t row, size_t i) {
                  const u64 mask = plain[row * stride + i] + in[row * width + i];
                  share[row * width + i] += (value[row] * mask - weighted[row * stride + i])
                                            << digit.position;
                });
}

void RowProduct::generate(Lane& lane, size_t first, size_t count) {
  lane.ots.refill(lane.flight, job_cost(first, count).ots);
  for (const Digit digit : digits_) {
    if (chooses()) lane.flight.expect_bytes(message_bytes(digit, count));
    if (!offers()) continue;
    with_word(shape_.ring - digit.position,
              [&](auto word) { offer<decltype(word)>(lane, first, count, digit); });
  }
  lane.flight.exchange();
  if (!chooses()) return;
  for (const Digit digit : digits_) {
    with_word(shape_.ring - digit.position,
              [&](auto word) { choose<decltype(word)>(lane, first, count, digit); });
  }
}

// The factor, made unsigned, is the opened value plus its mask, less 2^bits if that sum wraps.
void RowProduct::send(Flight& flight, const u64* factors, const u64* rows) {
  factors_ = factors;
  rows_ = rows;
  if (chooses()) {
    opened_ = Words(shape_.count);
    simd::for_each(shape_.count, [=, used = low_mask(shape_.bits), mask = factor_masks_.data(),
                                  out = opened_.data()](size_t i) {
      const u64 difference = ((factors[i] + used / 2 + 1) & used) - (mask[i] & used);
      out[i] = difference ^ (mask[i] & ~used);  // the bit above the factor's is the borrow
    });
    flight.put(opened_.data(), shape_.count, opened_bits());
    flight.expect(cells(), shape_.ring);
  }
  if (offers()) {
    simd::for_each(cells(),
                   [=, mask = row_masks_.data()](size_t i) { mask[i] = rows[i] - mask[i]; });
    flight.put(row_masks_.data(), cells(), shape_.ring);
    flight.expect(shape_.count, opened_bits());
  }
}

// A factor is a part that both know, plus the rest; and rest * row = rest * opened row + rest *
// row mask, of which the parties hold shares.
Words RowProduct::finish(Flight& flight) && {
  const size_t count = shape_.count;
  const size_t width = shape_.width;
  const unsigned bits = shape_.bits;
  const u64 used = low_mask(bits);
  const u64 wrap = wraps() ? used + 1 : 0;
  const auto known_part = [=](u64 opened) {
    return (opened & used) - used / 2 - 1 - (opened & wrap);
  };
  const Words peer_factors = flight.get(count, offers() ? opened_bits() : 0);
  const Words peer_rows = flight.get(cells(), chooses() ? shape_.ring : 0);
  for (size_t row = 0; row < count; ++row) {
    const auto own = static_cast<u64>(sign_extend(factors_[row], bits));
    const u64 known = own + (offers() ? known_part(peer_factors[row]) : 0);
    const u64 rest = chooses() ? own - known_part(opened_[row]) : 0;
    u64* out = &products_[row * width];
    simd::for_each(width, [=, values = rows_ + row * width, in = &peer_rows[row * width]](
                              size_t i) { out[i] += known * values[i] + rest * in[i]; });
    if (!wraps()) continue;
    const u64 flipped = (chooses() ? opened_[row] : peer_factors[row]) >> bits;
    simd::for_each(width, [=, in = &wrap_products_[row * width]](size_t i) {
      out[i] -= negate_if(flipped, in[i]);
    });
  }
  return std::move(products_);
}

}  // namespace obliq
