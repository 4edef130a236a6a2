#include "protocols/deduplication.h"

#include <numeric>
#include <optional>

#include "correlations/bit_and.h"
#include "correlations/one_hot.h"
#include "correlations/shuffle.h"

namespace obliq {
namespace {

// A pass of the sort takes two shuffles, and three OTs for each id and each value of a digit.
// Digits of 4 bits make the least work, and a slow link pays for a fifth bit with the rounds that
// it saves.
constexpr unsigned most_digit_bits(bool few_bytes) { return few_bytes ? 5 : 4; }

void declare_move(Needs& needs, size_t count, std::vector<RowFormat::Field> fields) {
  const auto place_bits = static_cast<unsigned>(std::bit_width(count - 1));
  const RowFormat rows(fields);
  fields.push_back({1, place_bits});
  needs.correlations.add(RandomShuffle(count, RowFormat(std::move(fields)), Role::kServer));
  needs.correlations.add(Shuffle(count, count, rows));
  needs.rounds += 3;
  needs.direct_bytes += packed_bytes(count, place_bits);
}

Words side_by_side(const std::vector<const Words*>& fields, size_t count) {
  size_t width = 0;
  for (const Words* field : fields) width += field->size() / count;
  Words rows(count * width);
  size_t first = 0;
  for (const Words* field : fields) {
    const size_t columns = field->size() / count;
    RowFormat::copy_columns(field->data(), columns, &rows[first], width, count, columns);
    first += columns;
  }
  return rows;
}

// The row that is bound for each place. Only a server that deviates can make two rows meet, and the
// client then goes on with any order, so that its messages do not show that.
std::vector<u32> sources_of(Party& client, const Words& destinations) {
  std::vector<u32> sources(destinations.size(), kNoItem);
  for (u32 row = 0; row < sources.size(); ++row) {
    if (destinations[row] < sources.size()) sources[destinations[row]] = row;
  }
  if (std::ranges::count(sources, kNoItem) > 0) {
    client.placement_failed = true;
    std::iota(sources.begin(), sources.end(), 0);
  }
  return sources;
}

// Moves each row of the fields to its shared destination. After a shuffle that the server alone
// knows, the destinations are a uniform permutation. So the client may see them, and pick the rows.
Task move_rows(Frame& frame, const Words& destinations, std::vector<Words*> fields) {
  Flight& flight = *frame.flight;
  const size_t count = destinations.size();
  const auto place_bits = static_cast<unsigned>(std::bit_width(count - 1));
  std::vector<const Words*> columns(fields.begin(), fields.end());
  columns.push_back(&destinations);
  Words labelled = side_by_side(columns, count);
  auto hiding = frame.stock.take<RandomShuffle>();
  hiding.send(flight, labelled);
  co_await Exchange{};

  labelled = std::move(hiding).finish(flight, labelled);
  const size_t width = labelled.size() / count - 1;
  Words rows(count * width);
  Words places(count);
  RowFormat::copy_columns(labelled.data(), width + 1, rows.data(), width, count, width);
  RowFormat::copy_columns(&labelled[width], width + 1, places.data(), 1, count, 1);
  frame.is_client() ? flight.expect(count, place_bits)
                    : flight.put(places.data(), count, place_bits);
  co_await Exchange{};

  std::vector<u32> sources;
  if (frame.is_client()) {
    const Words peer = flight.get(count, place_bits);
    for (size_t i = 0; i < count; ++i) places[i] = (places[i] + peer[i]) & low_mask(place_bits);
    sources = sources_of(frame.party, places);
  }
  auto ordering = frame.stock.take<Shuffle>();
  ordering.send(flight, rows, sources);
  co_await Exchange{};

  rows = std::move(ordering).finish(flight, rows);
  size_t first = 0;
  for (Words* field : fields) {
    const size_t own = field->size() / count;
    RowFormat::copy_columns(&rows[first], width, field->data(), own, count, own);
    first += own;
  }
}

// Adds each amount whose bit is set.
Task add_where(Frame& frame, const Words& bits, Words amounts, u64* values) {
  auto mux = frame.stock.take<RowMux>();
  mux.send(*frame.flight, bits.data(), amounts.data());
  co_await Exchange{};
  const Words chosen = std::move(mux).finish(*frame.flight);
  for (size_t i = 0; i < chosen.size(); ++i) values[i] += chosen[i];
}

}  // namespace

Deduplication::Deduplication(size_t count, size_t rows, unsigned bits, bool few_bytes)
    : count_(count),
      rows_(rows),
      bits_(bits),
      few_bytes_(few_bytes),
      passes_(ceil_div(bits, most_digit_bits(few_bytes))) {}

void Deduplication::declare(Needs& needs) const {
  sign_test(count_).declare(needs);
  if (!is_full()) {
    sign_test(count_).declare(needs);
    RowMux(count_, 1, bits_ + 1).declare(needs);
  }
  if (count_ == 1) return;
  declare_sort(needs);
  neighbour_test().declare(needs);
  RowMux(count_ - 1, 1, bits_ + 1).declare(needs);
}

Task Deduplication::run(Frame& frame, Words& ids, Record& record) const {
  for (Task step = confine(frame, ids); !step.advance();) co_await Exchange{};
  if (count_ == 1) co_return;
  for (Task step = sort(frame, ids, record.origins); !step.advance();) co_await Exchange{};
  for (Task step = replace_repeats(frame, ids, record.repeats); !step.advance();) {
    co_await Exchange{};
  }
}

// An id beyond the table must neither spoil the order nor get a hash unlike the others'.
Task Deduplication::confine(Frame& frame, Words& ids) const {
  const InnerComparison test = sign_test(count_);
  Words tops;
  for (Task step = test.run(frame, ids, tops); !step.advance();) co_await Exchange{};
  for (size_t i = 0; i < count_; ++i) ids[i] += tops[i] << bits_;
  if (is_full()) co_return;
  Words room(count_);
  for (size_t i = 0; i < count_; ++i) room[i] = (frame.is_client() ? rows_ : 0) - ids[i];
  Words beyond;
  for (Task step = test.run(frame, room, beyond); !step.advance();) co_await Exchange{};
  Task step = add_where(frame, beyond, std::move(room), ids.data());
  while (!step.advance()) co_await Exchange{};
}

void Deduplication::declare_sort(Needs& needs) const {
  const RowFormat::Field place{1, place_bits()};
  for (unsigned pass = 0; pass < passes_; ++pass) {
    declare_ranks(needs, pass);
    if (pass + 1 < passes_) declare_move(needs, count_, {{1, rest_bits(pass + 1)}, place});
  }
  if (passes_ > 1) declare_move(needs, count_, {place});
  declare_move(needs, count_, {{1, bits_ + 1}, place});
}

// The passes move only the digits that are left. The last ranks go back to the ids' first places,
// so that the whole ids move just once.
Task Deduplication::sort(Frame& frame, Words& ids, Words& origins) const {
  origins = Words(count_, 0);
  if (frame.is_client()) std::iota(origins.data(), origins.data() + count_, 0);
  Words sources = Words::copy_of(origins.data(), count_);
  Words rests = Words::copy_of(ids.data(), count_);
  Words ranks;
  for (unsigned pass = 0; pass < passes_; ++pass) {
    for (Task step = rank(frame, pass, rests, ranks); !step.advance();) co_await Exchange{};
    if (passes_ == 1) break;
    Task step = pass + 1 < passes_ ? move_rows(frame, ranks, {&rests, &sources})
                                   : move_rows(frame, sources, {&ranks});
    while (!step.advance()) co_await Exchange{};
  }
  Task step = move_rows(frame, ranks, {&ids, &origins});
  while (!step.advance()) co_await Exchange{};
}

void Deduplication::declare_ranks(Needs& needs, unsigned pass) const {
  const unsigned later_bits = rest_bits(pass + 1);
  const size_t cells = count_ << digit_bits(pass);
  const auto index = later_bits > 0 ? OneHot::Index::kAdditiveWithCarry : OneHot::Index::kAdditive;
  needs.correlations.add(OneHot(count_, digit_bits(pass), index, few_bytes_));
  needs.correlations.add(Mux(cells, place_bits(), {.client = true}));
  if (later_bits > 0) needs.correlations.add(Mux(count_, later_bits, {.client = true}));
  needs.rounds += 2;
  RowMux(cells, 1, place_bits()).declare(needs);
}

// Gives each id its place in a stable sort by the lowest digit of `rests`, and drops that digit.
// With the digits' one-hot vectors laid out as [digit][id], that place is the count of earlier
// ones.
Task Deduplication::rank(Frame& frame, unsigned pass, Words& rests, Words& ranks) const {
  Flight& flight = *frame.flight;
  auto one_hot = frame.stock.take<OneHot>();
  one_hot.set_index(0, rests.data(), count_, 0);
  one_hot.send(flight);
  co_await Exchange{};

  const Selector digits = std::move(one_hot).finish(flight);
  Words marks(count_ << digit_bits(pass));
  for (size_t digit = 0, cell = 0; cell < marks.size(); ++digit) {
    for (size_t i = 0; i < count_; ++i) marks[cell++] = digits.entry(i, digit);
  }
  // A bit times the server's 1 is that bit in additive shares.
  const Words ones(marks.size(), static_cast<u64>(!frame.is_client()));
  auto mark_conversion = frame.stock.take<Mux>();
  mark_conversion.send(flight, marks.data(), ones.data());
  std::optional<Mux> carry_conversion;
  Words carries(count_);
  if (pass + 1 < passes_) {
    std::copy_n(digits.carries().data(), count_, carries.data());
    carry_conversion.emplace(frame.stock.take<Mux>()).send(flight, carries.data(), ones.data());
  }
  co_await Exchange{};

  Words earlier = std::move(mark_conversion).finish(flight);
  std::exclusive_scan(earlier.data(), earlier.data() + earlier.size(), earlier.data(), u64{0});
  if (carry_conversion) {
    const Words carried = std::move(*carry_conversion).finish(flight);
    for (size_t i = 0; i < count_; ++i) rests[i] = (rests[i] >> digit_bits(pass)) + carried[i];
  }
  auto choice = frame.stock.take<RowMux>();
  choice.send(flight, marks.data(), earlier.data());
  co_await Exchange{};

  const Words chosen = std::move(choice).finish(flight);
  ranks = Words(count_, 0);
  for (size_t first = 0; first < chosen.size(); first += count_) {
    for (size_t i = 0; i < count_; ++i) ranks[i] += chosen[first + i];
  }
}

Task Deduplication::replace_repeats(Frame& frame, Words& ids, Words& repeats) const {
  Words gaps(count_ - 1);
  Words to_dummy(count_ - 1);
  for (size_t i = 1; i < count_; ++i) {
    gaps[i - 1] = ids[i] - ids[i - 1];
    to_dummy[i - 1] = (frame.is_client() ? rows_ + i : 0) - ids[i];
  }
  const InnerComparison test = neighbour_test();
  for (Task step = test.run(frame, gaps, repeats); !step.advance();) co_await Exchange{};
  Task step = add_where(frame, repeats, std::move(to_dummy), &ids[1]);
  while (!step.advance()) co_await Exchange{};
}

void Deduplication::declare_expansion(Needs& needs, size_t width, unsigned ring) const {
  for (size_t reach = 1; reach < count_; reach *= 2) {
    RowMux(count_ - reach, width, ring).declare(needs);
    if (2 * reach < count_) needs.correlations.add(BitAnd(count_ - 2 * reach, 1));
  }
  if (count_ > 1) declare_move(needs, count_, {{width, ring}});
}

Task Deduplication::expand(Frame& frame, Words& rows, Record& record) const {
  for (Task step = copy_to_repeats(frame, rows, std::move(record.repeats)); !step.advance();) {
    co_await Exchange{};
  }
  if (count_ == 1) co_return;
  Task step = move_rows(frame, record.origins, {&rows});
  while (!step.advance()) co_await Exchange{};
}

// A prefix sum within each run of equal ids. `equal[i]` says whether ids i and i + reach are equal.
Task Deduplication::copy_to_repeats(Frame& frame, Words& rows, Words equal) const {
  Flight& flight = *frame.flight;
  const size_t width = rows.size() / count_;
  for (size_t reach = 1; reach < count_; reach *= 2) {
    auto mux = frame.stock.take<RowMux>();
    mux.send(flight, equal.data(), rows.data());
    const size_t farther = count_ - std::min(count_, 2 * reach);
    std::optional<BitAnd> both;
    if (farther > 0) {
      Bytes operands(farther);
      for (size_t i = 0; i < farther; ++i) operands[i] = (equal[i] & 1) | (equal[i + reach] << 1);
      both.emplace(frame.stock.take<BitAnd>()).send(flight, std::move(operands));
    }
    co_await Exchange{};
    const Words copies = std::move(mux).finish(flight);
    for (size_t i = 0; i < copies.size(); ++i) rows[reach * width + i] += copies[i];
    if (both) std::copy_n(std::move(*both).finish(flight).data(), farther, equal.data());
  }
}

}  // namespace obliq
