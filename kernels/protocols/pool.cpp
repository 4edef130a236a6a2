#include "protocols/pool.h"

namespace obliq {

size_t Pool::reserve(size_t member, size_t rows) {
  const size_t first = free_rows_[member];
  require(products().has_weights() ? first + rows <= rows_of_a_run()
                                   : first == 0 && rows == rows_of_a_run(),
          "its pool does not have these rows to spare");
  free_rows_[member] += rows + products().span();
  return first;
}

RightFactor Pool::weights_of(size_t member, std::span<const Weight> weights) const {
  const size_t index = weights_[member];
  const size_t size = packing_.right_size(member);
  const bool may_be_wide = products().weight_bits > limits::kNarrowWeightBits;
  if (may_be_wide && index < weights.size() && weights[index].wide.size() == size) {
    return {nullptr, reinterpret_cast<const u64*>(weights[index].wide.data())};
  }
  return {narrow_weight(weights, index, size).data()};
}

void Pool::check(std::span<const Weight> weights) const {
  const auto fits = [bits = products().weight_bits](u64 value) {
    return sign_extend(value, bits) == static_cast<i64>(value);
  };
  for (size_t member = 0; member < weights_.size(); ++member) {
    const u64* values = weights_of(member, weights).wide;
    require(values == nullptr || std::all_of(values, values + packing_.right_size(member), fits),
            "a weight is wider than the plan states");
  }
}

std::any Pool::encode(std::span<const Weight> weights) const {
  if (!products().has_weights()) return {};
  std::vector<RightFactor> rights;
  rights.reserve(weights_.size());
  for (size_t member = 0; member < weights_.size(); ++member) {
    rights.push_back(weights_of(member, weights));
  }
  return std::make_shared<const rlwe::StandingProduct>(
      packing_.layout(), packing_.pages(),
      [&](size_t page) { return packing_.encode(page, rights); });
}

// The number of rows is no part of it, so one encoding serves them all.
Identity Pool::identity(std::span<const Weight> weights) const {
  if (!products().has_weights()) return {};
  const Tile& tile = packing_.tile();
  const rlwe::Layout& layout = packing_.layout();
  Identity identity{tile.degree,         tile.slots,      tile.rows,
                    tile.inner,          tile.columns,    tile.inputs,
                    tile.outputs,        products().bits, products().weight_bits,
                    layout.powers.size()};
  identity.insert(identity.end(), layout.powers.begin(), layout.powers.end());
  for (size_t member = 0; member < weights_.size(); ++member) {
    const Matrices& own = products().members[member];
    identity.insert(identity.end(),
                    {own.batch, own.inner, own.columns, weights[weights_[member]].address()});
  }
  return identity;
}

size_t Pool::standing_bytes() const {
  return products().has_weights() ? packing_.pages() * packing_.layout().reply_bytes() : 0;
}

TripleStock Pool::stock(const std::any* encoded) const {
  const auto* product = std::any_cast<std::shared_ptr<const rlwe::StandingProduct>>(encoded);
  const auto* reply = std::any_cast<std::shared_ptr<const rlwe::StandingReply>>(encoded);
  return TripleStock(packing_, product != nullptr ? product->get() : nullptr,
                     reply != nullptr ? reply->get() : nullptr);
}

}  // namespace obliq
