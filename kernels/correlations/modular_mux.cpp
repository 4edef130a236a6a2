#include "correlations/modular_mux.h"

#include "rlwe/modular.h"

namespace obliq {
namespace {

using rlwe::reduce_once;

// A residue takes 128 bits of pad, so that its bias is negligible over any number of them.
constexpr size_t kWordsPerResidue = 2;

constexpr u32 pick(u8 bit, u32 if_zero, u32 if_one) {
  return if_zero ^ ((if_zero ^ if_one) & static_cast<u32>(spread(bit)));
}

}  // namespace

void ModularMux::allocate(Role role) {
  role_ = role;
  pads_ = Buffer<u32>(cells());
  if (role == Role::kClient) {
    opened_ = Bytes(count_);
  } else {
    other_pads_ = Buffer<u32>(cells());
  }
}

void ModularMux::to_residues(const ot::Pads& pads, u32* out) const {
  for (size_t i = 0; i < pads.values.size() / kWordsPerResidue; ++i) {
    const u128 low = u128{pads.values[2 * i]} * prime_;
    out[i] = static_cast<u32>((u128{pads.values[2 * i + 1]} * prime_ + (low >> 64)) >> 64);
  }
}

void ModularMux::generate(Lane& lane, size_t first, size_t count) {
  lane.ots.refill(lane.flight, {count, 0});
  if (role_ == Role::kClient) {
    std::copy_n(lane.ots.choices(0), count, &opened_[first]);
    to_residues(lane.ots.chosen_pads(0, count, kWordsPerResidue * width_), &pads_[first * width_]);
    return;
  }
  const auto pads = lane.ots.offered_pads(0, count, kWordsPerResidue * width_);
  to_residues(pads[0], &pads_[first * width_]);
  to_residues(pads[1], &other_pads_[first * width_]);
}

void ModularMux::choose(Flight& flight, Bytes bits) {
  bits_ = std::move(bits);
  for (size_t i = 0; i < count_; ++i) opened_[i] ^= bits_[i];
  flight.put(opened_.data(), count_, 1);
  flight.expect(cells(), this->bits());
}

void ModularMux::offer(Flight& flight, const u32* rows) {
  Buffer<u32> masked(cells());
  for (size_t i = 0; i < cells(); ++i) {
    const u32 mask = reduce_once(pads_[i] + prime_ - other_pads_[i], prime_);
    masked[i] = reduce_once(rows[i] + mask, prime_);
  }
  flight.put(masked.data(), cells(), bits());
  flight.expect(count_, 1);
}

// With pads p0 and p1, the client's random bit r, e = bit ^ r and d = row - (p1 - p0):
//   bit * row = bit * d + (1 - 2e) * (p_r - p_e).
Buffer<u32> ModularMux::finish(Flight& flight) && {
  if (role_ == Role::kClient) {
    finish_choosing(flight);
  } else {
    finish_offering(flight);
  }
  return std::move(pads_);
}

void ModularMux::finish_choosing(Flight& flight) {
  const auto masked = flight.get<u32>(cells(), bits());
  if (std::ranges::max(std::span(masked.data(), cells())) >= prime_) {
    throw LinkError("the peer sent a residue out of range");
  }
  for (size_t item = 0; item < count_; ++item) {
    for (size_t i = item * width_; i < (item + 1) * width_; ++i) {
      const u32 pad = pick(opened_[item], pads_[i], prime_ - pads_[i]);
      pads_[i] = reduce_once(pad + pick(bits_[item], 0, masked[i]), prime_);
    }
  }
}

void ModularMux::finish_offering(Flight& flight) {
  const Bytes opened = flight.get<u8>(count_, 1);
  for (size_t item = 0; item < count_; ++item) {
    for (size_t i = item * width_; i < (item + 1) * width_; ++i) {
      pads_[i] = reduce_once(pick(opened[item], prime_ - pads_[i], other_pads_[i]), prime_);
    }
  }
}

}  // namespace obliq
