#include "correlations/matrix_triple.h"

#include "correlations/shared_or.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

constexpr size_t kBytesPerJob = size_t{2} << 20;
constexpr size_t kUnitsPerJob = 16;

void put_difference(Flight& flight, const u64* values, const Words& mask, unsigned ring) {
  Words difference(mask.size());
  simd::for_each(mask.size(), [=, in = mask.data(), out = difference.data()](size_t i) {
    out[i] = values[i] - in[i];
  });
  flight.put(difference.data(), difference.size(), ring);
}

}  // namespace

size_t MatrixTriple::left_size() const {
  return packing_.shape().batch * packing_.shape().rows * packing_.shape().inner;
}

size_t MatrixTriple::right_size() const {
  return fixed_ ? 0 : packing_.shape().batch * packing_.shape().inner * packing_.shape().columns;
}

size_t MatrixTriple::units_per_job() const {
  const rlwe::Layout& layout = packing_.layout();
  return std::min(kUnitsPerJob,
                  ceil_div(kBytesPerJob, layout.query_bytes() + layout.reply_bytes()));
}

JobCost MatrixTriple::job_cost(size_t first, size_t count) const {
  const rlwe::Layout& layout = packing_.layout();
  const size_t results = result_offset(first + count) - result_offset(first);
  const SharedOr carry(results, packing_.shape().ring);
  JobCost cost = carry.job_cost(0, results);
  cost.bytes += carry.online_bytes() +
                count_of(queriers_) *
                    (layout.key_bytes() + count * (layout.query_bytes() + layout.reply_bytes()));
  cost.exchanges += 3;
  cost.multiplications = count_of(queriers_) * count * layout.multiplications();
  return cost;
}

size_t MatrixTriple::online_bytes() const {
  const unsigned ring = packing_.shape().ring;
  return count_of(queriers_) * (packed_bytes(left_size(), ring) + packed_bytes(right_size(), ring));
}

size_t MatrixTriple::stock_bytes() const {
  return (left_size() + right_size() + result_offset(units())) * sizeof(u64);
}

void MatrixTriple::allocate(Role role) {
  role_ = role;
  if (queries()) left_mask_ = Prg().draw<u64>(left_size());
  if (evaluates()) right_mask_ = Prg().draw<u64>(right_size());
  product_ = Words(result_offset(units()));
}

void MatrixTriple::answer_queries(Flight& flight, size_t first, size_t count) {
  const rlwe::Layout& layout = packing_.layout();
  const size_t matrix_size = packing_.shape().inner * packing_.shape().columns;
  rlwe::Evaluator evaluator(layout, flight.next(layout.key_bytes()));
  u8* replies = flight.append(count * layout.reply_bytes());
  std::optional<rlwe::EncodedMatrix> mask;
  for (size_t unit = first; unit < first + count; ++unit) {
    const size_t matrix = packing_.matrix_of(unit);
    if (!fixed_ && (!mask || matrix != packing_.matrix_of(unit - 1))) {
      mask = packing_.encode(&right_mask_[matrix * matrix_size]);
    }
    const Words fractions =
        evaluator.answer(mask ? *mask : weights_->at(matrix), flight.next(layout.query_bytes()),
                         replies + (unit - first) * layout.reply_bytes());
    packing_.add_fractions(unit, fractions, &product_[result_offset(unit)]);
  }
}

// The noise is below a quarter of a step. With a quarter added, the parts below the step sum to
// less than a half, so they carry exactly when the top bit of either is set.
void MatrixTriple::round_to_shares(Lane& lane, u64* fractions, size_t count) const {
  const unsigned ring = packing_.shape().ring;
  const u64 quarter = role_ == Role::kClient ? u64{1} << (62 - ring) : 0;
  simd::for_each(count, [=](size_t i) { fractions[i] += quarter; });
  SharedOr carry(count, ring);
  carry.allocate(role_);
  carry.generate(lane, 0, count);
  carry.send(lane.flight, fractions, 63 - ring);
  lane.flight.exchange();
  const Words carries = std::move(carry).finish(lane.flight);
  simd::for_each(count, [=, in = carries.data()](size_t i) {
    fractions[i] = (fractions[i] >> (64 - ring)) + in[i];
  });
}

void MatrixTriple::generate(Lane& lane, size_t first, size_t count) {
  const rlwe::Layout& layout = packing_.layout();
  Flight& flight = lane.flight;
  u64* results = &product_[result_offset(first)];
  const size_t result_count = result_offset(first + count) - result_offset(first);
  std::fill_n(results, result_count, 0);
  const size_t request_bytes = layout.key_bytes() + count * layout.query_bytes();

  std::optional<rlwe::Querier> querier;
  if (queries()) {
    u8* request = flight.append(request_bytes);
    querier.emplace(layout, request);
    for (size_t i = 0; i < count; ++i) {
      packing_.write_query(*querier, first + i, left_mask_.data(),
                           request + layout.key_bytes() + i * layout.query_bytes());
    }
  }
  if (evaluates()) flight.expect_bytes(request_bytes);
  flight.exchange();

  if (evaluates()) answer_queries(flight, first, count);
  if (querier) flight.expect_bytes(count * layout.reply_bytes());
  flight.exchange();

  for (size_t unit = first; querier && unit < first + count; ++unit) {
    packing_.add_fractions(unit, querier->read_reply(flight.next(layout.reply_bytes())),
                           &product_[result_offset(unit)]);
  }
  round_to_shares(lane, results, result_count);
}

void MatrixTriple::send(Flight& flight, const u64* left, const u64* right) {
  const unsigned ring = packing_.shape().ring;
  if (queries()) {
    put_difference(flight, left, left_mask_, ring);
    flight.expect(right_size(), ring);
  }
  if (evaluates()) {
    put_difference(flight, right, right_mask_, ring);
    flight.expect(left_size(), ring);
  }
}

// X0 * Y1 = (X0 - A) * Y1 + A * (Y1 - B) + A * B.
template <class Right>
Words MatrixTriple::finish(Flight& flight, const u64* left, const Right* right) && {
  const MatrixShape& shape = packing_.shape();
  if (right != nullptr) {
    Words known = flight.get(left_size(), evaluates() ? shape.ring : 0);
    simd::for_each(known.size(), [=, sum = known.data()](size_t i) { sum[i] += left[i]; });
    multiply_add(shape, known.data(), right, product_.data());
  }
  if (queries() && !fixed_) {
    multiply_add(shape, left_mask_.data(), flight.get(right_size(), shape.ring).data(),
                 product_.data());
  }
  return std::move(product_);
}

template Words MatrixTriple::finish(Flight&, const u64*, const i16*) &&;
template Words MatrixTriple::finish(Flight&, const u64*, const u64*) &&;

}  // namespace obliq
