#include "correlations/ot_product.h"

#include "simd/dispatch.h"

namespace obliq {
namespace {

// Each block of a pad after the first: two key schedules and three encryptions.
constexpr size_t kMultiplicationsPerPad = 256;

// Calls body(row, cell, index of the cell's pad), with the long loop innermost.
template <class Body>
void for_each_cell(size_t count, size_t width, Body body) {
  if (width == 1) {
    simd::for_each(count, [=](size_t i) { body(i, i, 2 * i); });
    return;
  }
  const size_t stride = round_up(width, 2);
  for (size_t row = 0; row < count; ++row) {
    simd::for_each(width, [=](size_t i) { body(row, row * width + i, row * stride + i); });
  }
}

}  // namespace

JobCost OtProduct::job_cost(size_t /*first*/, size_t count) const {
  JobCost cost{{}, 0, shape_.bits > 1 ? 1U : 0U};
  for (const Role role : kRoles) {
    if (!shape_.choosers[role]) continue;
    cost.ots[role] = count * shape_.bits;
    cost.multiplications += kMultiplicationsPerPad * cost.ots[role] * ((shape_.width - 1) / 2);
    for (unsigned bit = 1; bit < shape_.bits; ++bit) {
      cost.bytes += packed_bytes(count * shape_.width, shape_.ring - bit);
    }
  }
  return cost;
}

size_t OtProduct::online_bytes() const {
  return count_of(shape_.choosers) *
         (packed_bytes(shape_.count, shape_.bits) + packed_bytes(cells(), shape_.ring));
}

size_t OtProduct::stock_bytes() const {
  return count_of(shape_.choosers) * (shape_.bits * pad_bytes() + sizeof(u64)) * cells();
}

void OtProduct::allocate(Role role) {
  role_ = role;
  if (chooses()) {
    factor_masks_ = Words(shape_.count);
    chosen_ = Bytes(shape_.bits * cells() * pad_bytes());
  }
  if (offers()) {
    row_masks_ = Words(cells());
    offered_ = Bytes(shape_.bits * cells() * pad_bytes());
  }
}

template <class Use>
void OtProduct::with_pads(Bytes& pads, unsigned bit, size_t first, Use use) {
  const size_t offset = bit * cells() + first * shape_.width;
  if (pad_bytes() == sizeof(u32)) {
    use(reinterpret_cast<u32*>(pads.data()) + offset);
  } else {
    use(reinterpret_cast<u64*>(pads.data()) + offset);
  }
}

void OtProduct::keep_pads(Bytes& kept, size_t first, size_t count, unsigned bit,
                          const ot::Pads& pads) {
  with_pads(kept, bit, first, [&](auto* out) {
    for_each_cell(
        count, shape_.width,
        [out, in = pads.values.data()](size_t, size_t cell, size_t pad) { out[cell] = in[pad]; });
  });
}

ot::TwoWayPads OtProduct::draw_pads(ot::RandomOts& ots, size_t count, unsigned bit) const {
  if (chooses() && offers()) return ots.two_way_pads(bit * count, count, shape_.width);
  ot::TwoWayPads pads{};
  if (offers()) pads.offered = ots.offered_pads(bit * count, count, shape_.width);
  if (chooses()) pads.chosen = ots.chosen_pads(bit * count, count, shape_.width);
  return pads;
}

// The first OT's two pads define the row mask. The others are corrected to the same difference.
void OtProduct::offer_bit(Flight& flight, size_t first, size_t count, unsigned bit,
                          const std::array<ot::Pads, 2>& pads) {
  const size_t width = shape_.width;
  const u64* zero = pads[0].values.data();
  const u64* one = pads[1].values.data();
  u64* mask = &row_masks_[first * width];
  keep_pads(offered_, first, count, bit, pads[0]);
  if (bit == 0) {
    for_each_cell(count, width,
                  [=](size_t, size_t cell, size_t pad) { mask[cell] = one[pad] - zero[pad]; });
    return;
  }
  Words correction(count * width);
  for_each_cell(count, width, [=, out = correction.data()](size_t, size_t cell, size_t pad) {
    out[cell] = mask[cell] - one[pad] + zero[pad];
  });
  flight.put(correction.data(), correction.size(), shape_.ring - bit);
}

void OtProduct::choose_bit(Lane& lane, size_t first, size_t count, unsigned bit) {
  const u8* choice = lane.ots.choices(bit * count);
  simd::for_each(count, [=, mask = &factor_masks_[first]](size_t i) {
    mask[i] = (mask[i] & low_mask(bit)) | (u64{choice[i]} << bit);
  });
  if (bit == 0) return;
  const Words correction = lane.flight.get(count * shape_.width, shape_.ring - bit);
  with_pads(chosen_, bit, first, [&](auto* out) {
    for_each_cell(count, shape_.width,
                  [=, in = correction.data()](size_t row, size_t cell, size_t) {
                    out[cell] += in[cell] & spread(choice[row]);
                  });
  });
}

void OtProduct::generate(Lane& lane, size_t first, size_t count) {
  lane.ots.refill(lane.flight, job_cost(first, count).ots);
  for (unsigned bit = 0; bit < shape_.bits; ++bit) {
    const ot::TwoWayPads pads = draw_pads(lane.ots, count, bit);
    if (offers()) offer_bit(lane.flight, first, count, bit, pads.offered);
    if (chooses()) keep_pads(chosen_, first, count, bit, pads.chosen);
    if (chooses() && bit > 0) lane.flight.expect(count * shape_.width, shape_.ring - bit);
  }
  if (shape_.bits > 1) lane.flight.exchange();
  for (unsigned bit = 0; chooses() && bit < shape_.bits; ++bit) choose_bit(lane, first, count, bit);
}

void OtProduct::send(Flight& flight, const u64* factors, const u64* rows) {
  factors_ = factors;
  rows_ = rows;
  if (chooses()) {
    Words masked(shape_.count);
    simd::for_each(shape_.count, [=, mask = factor_masks_.data(), out = masked.data()](size_t i) {
      out[i] = factors[i] ^ mask[i];
    });
    flight.put(masked.data(), shape_.count, shape_.bits);
    flight.expect(cells(), shape_.ring);
  }
  if (offers()) {
    simd::for_each(cells(),
                   [=, mask = row_masks_.data()](size_t i) { mask[i] = rows[i] - mask[i]; });
    flight.put(row_masks_.data(), cells(), shape_.ring);
    flight.expect(shape_.count, shape_.bits);
  }
}

// A factor bit is e + (1 - 2e)r, for its opened e and its mask r; and r * row = r * opened row +
// r * row mask, of which the parties hold shares.
Words OtProduct::finish(Flight& flight) && {
  const size_t count = shape_.count;
  const size_t width = shape_.width;
  const unsigned bits = shape_.bits;
  const u64* factor = factors_;
  const u64* rows = rows_;
  const u64 used = low_mask(bits);
  const u64 sign = shape_.is_signed ? u64{1} << (bits - 1) : 0;
  const auto value_of = [=](u64 x) { return ((x & used) ^ sign) - sign; };

  Words result(cells());
  u64* out = result.data();
  const Words peer_factors = flight.get(count, offers() ? bits : 0);
  const u64* peer = peer_factors.data();
  for_each_cell(count, width, [=](size_t row, size_t cell, size_t) {
    out[cell] = (value_of(factor[row]) + value_of(peer[row])) * rows[cell];
  });
  const u64* mask = factor_masks_.data();
  if (chooses()) {
    const Words peer_rows = flight.get(cells(), shape_.ring);
    for_each_cell(count, width, [=, in = peer_rows.data()](size_t row, size_t cell, size_t) {
      out[cell] += (value_of(factor[row]) - value_of(factor[row] ^ mask[row])) * in[cell];
    });
  }
  for (unsigned bit = 0; bit < bits; ++bit) {
    if (chooses()) {
      with_pads(chosen_, bit, 0, [&](const auto* in) {
        for_each_cell(count, width, [=](size_t row, size_t cell, size_t) {
          out[cell] += negate_if((factor[row] ^ mask[row] ^ sign) >> bit, in[cell]) << bit;
        });
      });
    }
    if (offers()) {
      with_pads(offered_, bit, 0, [&](const auto* in) {
        for_each_cell(count, width, [=](size_t row, size_t cell, size_t) {
          out[cell] -= negate_if((peer[row] ^ sign) >> bit, in[cell]) << bit;
        });
      });
    }
  }
  return result;
}

void Mux::send(Flight& flight, const u64* bits, const u64* values) {
  bits_ = bits;
  flipped_ = Words(cells());
  for_each_cell(units(), width(), [=, out = flipped_.data()](size_t row, size_t cell, size_t) {
    out[cell] = negate_if(bits[row], values[cell]);
  });
  OtProduct::send(flight, bits, flipped_.data());
}

// The product gave b0 * (1 - 2 * b0) * x0 = -b0 * x0 for the own term.
Words Mux::finish(Flight& flight) && {
  Words result = static_cast<OtProduct&&>(*this).finish(flight);
  for_each_cell(
      units(), width(),
      [bits = bits_, in = flipped_.data(), out = result.data()](size_t row, size_t cell, size_t) {
        out[cell] -= (in[cell] << 1) & spread(bits[row]);
      });
  return result;
}

}  // namespace obliq
