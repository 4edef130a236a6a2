#include "correlations/triple_stock.h"

#include "base/parameters.h"
#include "correlations/modular_or.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

constexpr size_t kBytesPerJob = size_t{2} << 20;
constexpr size_t kUnitsPerJob = 16;
// Its OT and pads, its fraction, and its messages.
constexpr size_t kBytesForEachCarry = 64;

// Lanes share one stream. While a long request fills one direction, the other lanes would all wait
// for it and leave the other direction empty. In pieces, it takes turns with them.
constexpr size_t kLongestWholeRequest = size_t{8} << 20;
constexpr size_t kPiecesOfALongRequest = 24;

size_t pieces_of(size_t bytes) { return bytes > kLongestWholeRequest ? kPiecesOfALongRequest : 1; }

void move_request(Flight& flight, Role role, Bytes& request) {
  const size_t pieces = pieces_of(request.size());
  for (size_t piece = 0; piece < pieces; ++piece) {
    const size_t first = request.size() * piece / pieces;
    const size_t bytes = request.size() * (piece + 1) / pieces - first;
    if (role == Role::kClient) {
      std::copy_n(&request[first], bytes, flight.append(bytes));
    } else {
      flight.expect_bytes(bytes);
    }
    flight.exchange();
    if (role == Role::kServer) std::copy_n(flight.next(bytes), bytes, &request[first]);
  }
}

// `count` rows from `first` on, of each matrix of [batch][rows][width].
Words rows_of(Words& all, size_t rows, size_t width, size_t first, size_t count) {
  if (count == rows || all.size() == 0) return std::move(all);
  const size_t batch = all.size() / (rows * width);
  Words part(batch * count * width);
  for (size_t matrix = 0; matrix < batch; ++matrix) {
    std::copy_n(&all[(matrix * rows + first) * width], count * width,
                &part[matrix * count * width]);
  }
  return part;
}

}  // namespace

size_t TripleStock::units_per_job() const {
  const rlwe::Layout& layout = packing_.layout();
  return std::min(kUnitsPerJob,
                  ceil_div(kBytesPerJob, layout.query_bytes() + layout.reply_bytes()));
}

// For weights, the pages of one strip follow each other, and share a secret. For masks, the strips
// of one page do, and share its encoding.
std::vector<TripleStock::Query> TripleStock::queries_of(size_t first, size_t count) const {
  std::vector<Query> job;
  size_t offset = 0;
  for (size_t unit = first; unit < first + count; ++unit) {
    job.push_back(products().has_weights()
                      ? Query{unit % packing_.pages(), unit / packing_.pages(), offset}
                      : Query{unit / packing_.strips(), unit % packing_.strips(), offset});
    offset += packing_.coefficients(job.back().strip);
  }
  job.push_back({0, 0, offset});
  return job;
}

size_t TripleStock::request_bytes(std::span<const Query> job) const {
  const rlwe::Layout& layout = packing_.layout();
  const size_t secrets = job.back().strip - job.front().strip + 1;
  return job.size() * layout.query_bytes() +
         (products().has_weights() ? secrets * layout.zero_bytes() : layout.key_bytes());
}

JobCost TripleStock::job_cost(size_t first, size_t count) const {
  const rlwe::Layout& layout = packing_.layout();
  const std::vector<Query> job = queries_of(first, count);
  const ModularOr carry(job.back().offset, packing_.modulus());
  const size_t queriers = count_of(products().queriers);
  const size_t replies = products().has_weights() ? 0 : count * layout.reply_bytes();
  const size_t request = request_bytes(std::span(job).first(count));
  const size_t bytes = carry.online_bytes() + queriers * (request + replies);
  return {carry.job_cost(0, carry.units()).ots, bytes,
          products().has_weights() ? 1 + pieces_of(request) : 3,
          queriers * count * packing_.tile().work(products(), layout.moduli.primes.size()),
          bytes + carry.units() * kBytesForEachCarry + product_bytes()};
}

// What one query's polynomials take while it is answered.
size_t TripleStock::product_bytes() const {
  const rlwe::Layout& layout = packing_.layout();
  const size_t polynomial = layout.moduli.degree * layout.moduli.primes.size() * sizeof(u32);
  const size_t encoded =
      layout.inputs * layout.outputs * polynomial / (layout.shares_weights() ? layout.spacing : 1);
  return 2 * layout.terms() * polynomial + layout.outputs * layout.window.size() * sizeof(u64) +
         (products().has_weights() ? 0 : encoded + 2 * layout.outputs * polynomial);
}

size_t TripleStock::stock_bytes() const {
  size_t words = 0;
  for (size_t member = 0; member < products().members.size(); ++member) {
    words += packing_.left_size(member) + packing_.result_size(member) +
             (products().has_weights() ? 0 : packing_.right_size(member));
  }
  return words * sizeof(u64);
}

double TripleStock::failure() const {
  // A carry's pad is nearer to uniform than the noise is to passing its bound.
  return 2 * parameters::kNoiseFailure * static_cast<double>(units()) *
         static_cast<double>(packing_.coefficients(0));
}

void TripleStock::allocate(Role role) {
  role_ = role;
  const PlainModulus& modulus = packing_.modulus();
  const bool masks_right = evaluates() && !products().has_weights();
  for (size_t member = 0; member < products().members.size(); ++member) {
    left_masks_.push_back(modulus.draw(queries() ? packing_.left_size(member) : 0));
    right_masks_.push_back(modulus.draw(masks_right ? packing_.right_size(member) : 0));
    results_.emplace_back(packing_.result_size(member), 0);
  }
}

void TripleStock::query_weights(Flight& flight, std::span<const Query> job, u64* fractions) const {
  const rlwe::Layout& layout = packing_.layout();
  Bytes whole(request_bytes(job));
  u8* request = whole.data();
  std::vector<rlwe::Querier> queriers;
  for (const Query& query : job) {
    if (queriers.empty() || query.page == 0) {
      queriers.emplace_back(layout, reply_->seed,
                            std::exchange(request, request + layout.zero_bytes()));
    }
    queriers.back().skip_to(query.page);
    packing_.write_query(queriers.back(), query.page, query.strip, left_masks_,
                         std::exchange(request, request + layout.query_bytes()));
  }
  move_request(flight, role_, whole);
  for (const Query& query : job) {
    const rlwe::Querier& querier = queriers[query.strip - job.front().strip];
    packing_.add_fractions(query.strip,
                           querier.read_reply(&reply_->pages[query.page * layout.reply_bytes()]),
                           fractions + query.offset);
  }
}

void TripleStock::evaluate_weights(Flight& flight, std::span<const Query> job,
                                   u64* fractions) const {
  const rlwe::Layout& layout = packing_.layout();
  Bytes whole(request_bytes(job));
  move_request(flight, role_, whole);
  const u8* request = whole.data();
  Buffer<u32> zero;
  for (const Query& query : job) {
    if (zero.size() == 0 || query.page == 0) {
      zero = product_->read_zero(std::exchange(request, request + layout.zero_bytes()));
    }
    packing_.add_fractions(
        query.strip,
        product_->evaluate(layout, query.page, zero,
                           std::exchange(request, request + layout.query_bytes())),
        fractions + query.offset);
  }
}

void TripleStock::answer_with_masks(Flight& flight, std::span<const Query> job,
                                    u64* fractions) const {
  const rlwe::Layout& layout = packing_.layout();
  rlwe::Evaluator evaluator(layout, flight.next(layout.key_bytes()));
  u8* reply = flight.append(job.size() * layout.reply_bytes());
  std::vector<RightFactor> rights;
  rights.reserve(right_masks_.size());
  for (const Words& mask : right_masks_) rights.push_back({nullptr, mask.data()});
  std::optional<rlwe::EncodedMatrix> page;
  for (const Query& query : job) {
    if (!page || query.strip == 0) page = packing_.encode(query.page, rights);
    packing_.add_fractions(query.strip,
                           evaluator.answer(*page, flight.next(layout.query_bytes()),
                                            std::exchange(reply, reply + layout.reply_bytes())),
                           fractions + query.offset);
  }
}

void TripleStock::multiply_masks(Flight& flight, std::span<const Query> job, u64* fractions) const {
  const rlwe::Layout& layout = packing_.layout();
  std::optional<rlwe::Querier> querier;
  if (queries()) {
    u8* request = flight.append(request_bytes(job));
    querier.emplace(layout, std::exchange(request, request + layout.key_bytes()));
    for (const Query& query : job) {
      packing_.write_query(*querier, query.page, query.strip, left_masks_,
                           std::exchange(request, request + layout.query_bytes()));
    }
  }
  if (evaluates()) flight.expect_bytes(request_bytes(job));
  flight.exchange();

  if (evaluates()) answer_with_masks(flight, job, fractions);
  if (querier) flight.expect_bytes(job.size() * layout.reply_bytes());
  flight.exchange();

  if (!querier) return;
  for (const Query& query : job) {
    packing_.add_fractions(query.strip, querier->read_reply(flight.next(layout.reply_bytes())),
                           fractions + query.offset);
  }
}

// The noise is below a quarter of a step. With a quarter added, the parts below the step sum to
// less than a half, so they carry exactly when the top bit of either is set.
void TripleStock::round_to_shares(Lane& lane, Words& fractions) const {
  const PlainModulus modulus = packing_.modulus();
  const size_t count = fractions.size();
  const u64 quarter = role_ == Role::kClient ? u64{1} << 62 : 0;
  Bytes tops(count);
  u64* values = fractions.data();
  u8* top = tops.data();
  for (size_t i = 0; i < count; ++i) {
    const u128 scaled = u128{values[i]} * modulus.value() + quarter;
    values[i] = modulus.fold(static_cast<u64>(scaled >> 64));
    top[i] = static_cast<u8>(static_cast<u64>(scaled) >> 63);
  }
  ModularOr carry(count, modulus);
  carry.allocate(role_);
  carry.generate(lane, 0, count);
  carry.send(lane.flight, std::move(tops));
  lane.flight.exchange();
  const Words carries = std::move(carry).finish(lane.flight);
  simd::for_each(count,
                 [=, in = carries.data()](size_t i) { values[i] = modulus.add(values[i], in[i]); });
}

void TripleStock::generate(Lane& lane, size_t first, size_t count) {
  const std::vector<Query> all = queries_of(first, count);
  const std::span job = std::span(all).first(count);
  Words values(all.back().offset, 0);
  if (!products().has_weights()) {
    multiply_masks(lane.flight, job, values.data());
  } else if (role_ == Role::kClient) {
    query_weights(lane.flight, job, values.data());
  } else {
    evaluate_weights(lane.flight, job, values.data());
  }
  round_to_shares(lane, values);
  for (const Query& query : job) {
    packing_.decode(query.strip, &values[query.offset]);
    const std::lock_guard lock(*adding_);
    packing_.add_results(query.page, query.strip, &values[query.offset], results_);
  }
}

MatrixTriple TripleStock::draw(size_t member, size_t first, size_t rows) {
  const Matrices& own = products().members[member];
  const size_t all = products().rows;
  const size_t span = products().span();
  return {role_, rows_of(left_masks_[member], all + span, own.inner, first, rows + span),
          std::move(right_masks_[member]),
          rows_of(results_[member], all, own.columns, first, rows)};
}

}  // namespace obliq
