// Lookups by key: the band solver, the encoded table, and the whole instruction.
#include <numeric>

#include "parties.h"
#include "protocols/key_table.h"
#include "protocols/set_table.h"
#include "rlwe/slot_prime.h"
#include "rlwe/slots.h"
#include "support.h"

namespace obliq::test {
namespace {

using rlwe::kSlotPrime;

u32 dot(const Band& band, const u32* cells) {
  const auto product = [](u64 a, u64 b) { return a * b; };
  return std::inner_product(band.begin(), band.end(), cells, u64{0}, std::plus{}, product) %
         kSlotPrime;
}

TEST_CASE("a band system's solution meets every equation") {
  constexpr size_t kCells = 150;
  constexpr size_t kEquations = 140;
  on_each_instruction_set([] {
    const auto start_of = [](size_t i) { return i * 37 % (kCells - kBand + 1); };
    const auto values = random_residues(2 * kEquations, kSlotPrime, 1);
    std::vector<Band> bands(kEquations);
    BandSystem<kSlotPrime> system(kCells, 2);
    for (size_t i = 0; i < kEquations; ++i) {
      std::ranges::copy(random_residues(kBand, kSlotPrime, 2 + i), bands[i].begin());
      std::fill_n(bands[i].begin(), i % 3, 0);
      REQUIRE(system.add(start_of(i), bands[i], &values[2 * i]));
    }
    CHECK(!system.add(start_of(5), bands[5], values.data()));
    std::vector<u32> cells(2 * kCells);
    system.solve(std::array{cells.data(), &cells[kCells]});
    for (size_t i = 0; i < values.size(); ++i) {
      REQUIRE(dot(bands[i / 2], &cells[i % 2 * kCells + start_of(i / 2)]) == values[i]);
    }
  });
}

// All the slots of the replies to a query for one key, from both parties' shares.
std::vector<u32> opened_replies(const KeyLayout& layout, const KeyTable& table, Block key) {
  const rlwe::Layout product = layout.product();
  const rlwe::Slots encoder(product.moduli);
  std::vector<u8> public_key(product.key_bytes());
  std::vector<u8> query(product.query_bytes());
  std::vector<u8> reply(product.reply_bytes());
  rlwe::Querier querier(product, public_key.data());
  Band band;
  layout.place(key, &band);
  const auto fill = [&](size_t cell, i64* out) {
    std::vector<u32> slots(KeyLayout::kDegree, band.at(cell));
    encoder.to_message(slots.data(), out);
  };
  querier.write_query(fill, query.data());
  rlwe::Evaluator evaluator(product, public_key.data());
  const Buffer<u32> parsed = evaluator.read_query(query.data());
  std::vector<u32> slots;
  for (size_t slab = 0; slab < layout.slabs(); ++slab) {
    table.with_slab(slab, [&](const rlwe::EncodedMatrix& matrix) {
      const Words kept = evaluator.answer(matrix, parsed, reply.data());
      const Words read = querier.read_reply(reply.data());
      for (size_t i = 0; i < kept.size(); ++i) {
        slots.push_back(((u128{kept[i] + read[i]} * kSlotPrime + (u64{1} << 63)) >> 64) %
                        kSlotPrime);
      }
    });
  }
  for (size_t at = 0; at < slots.size(); at += KeyLayout::kDegree) {
    encoder.from_coefficients(&slots[at]);
  }
  return slots;
}

TEST_CASE("a key table gives a key's tag and row, whether its slabs are ready or packed") {
  const KeyLayout layout{.columns = 11, .buckets = 300, .partitions = 4, .cells = 8};
  const auto keys = random_values<i16>(50 * kKeyLimbs, 1);
  const auto rows = random_values<i16>(50 * layout.columns, 2);
  const Block key = key_at(keys.data(), 0);
  const KeyPlace place = layout.place(key);
  std::vector<u32> expected(place.tag.begin(), place.tag.end());
  for (size_t i = 0; i < layout.columns; ++i) expected.push_back(rows[i] + rlwe::kEntryOffset);

  const auto slots = opened_replies(layout, KeyTable(layout, keys, rows), key);
  CHECK(slots == opened_replies(layout, KeyTable(layout, keys, rows, 0), key));
  for (const u32 bucket : place.buckets) {
    for (size_t i = 0; i < layout.values(); ++i) {
      REQUIRE(slots[layout.slot(bucket, place.partition * layout.values() + i)] == expected[i]);
    }
  }
}

TEST_CASE("the bound on dependent keys holds where failures can be counted") {
  for (const size_t cells : {60, 100}) {
    const KeyLayout layout{.columns = 0, .buckets = 1, .partitions = 2, .cells = cells};
    const auto failures = [&](size_t count) {
      size_t failed = 0;
      for (u64 seed = 0; seed < 30; ++seed) {
        try {
          const KeyTable table(layout, random_values<i16>(count * kKeyLimbs, seed), {}, 0);
        } catch (const PlanError&) {
          ++failed;
        }
      }
      return failed;
    };
    size_t safe = 1;
    while (layout.failure(safe + 1) < 0.1) ++safe;
    CHECK(failures(safe) <= 3);
    // Nor is the bound far too cautious.
    CHECK(failures(safe * 5 / 4) > 3);
  }
}

// The client's outputs.
auto asked(const std::shared_ptr<const Schedule>& schedule, const std::vector<Weight>& weights,
           std::span<const i64> strings) {
  const auto model = std::make_shared<const EncodedWeights>(schedule, weights, nullptr);
  const auto party = [&](Role role, auto stream) {
    Session session(std::move(stream), role, kTimeout);
    session.setup();
    Stock stock = session.prepare(schedule, role == Role::kServer ? model : nullptr);
    return session.run(stock, std::span(&strings, role == Role::kClient ? 1 : 0));
  };
  return between_parties(party).client;
}

TEST_CASE("psi gives two parties shares of a key's row, and no match for another string") {
  const auto keys = random_values<i16>(100 * kKeyLimbs, 1);
  const auto rows = random_values<i16>(100, 2);
  std::vector<i64> strings(&keys[7 * kKeyLimbs], &keys[8 * kKeyLimbs]);
  strings.resize(2 * kKeyLimbs, 5);
  const std::map<std::string, std::vector<i64>> sizes{
      {"keys", {0}},   {"table", {1}},   {"count", {100}},     {"columns", {1}},
      {"groups", {2}}, {"buckets", {1}}, {"partitions", {20}}, {"cells", {40}}};
  const auto schedule = std::make_shared<const Schedule>(
      std::vector<Register>{{strings.size(), 16}, {2, 64}, {2, 1}, {2, 16}},
      std::vector<Statement>{{"input", {}, {0}, {{"position", {0}}}},
                             {"psi", {0}, {1, 2, 3}, sizes},
                             {"reveal", {1}, {}, {{"position", {0}}, {"bits", {64}}}},
                             {"reveal", {3}, {}, {{"position", {1}}, {"bits", {16}}}}},
      false);

  const auto outputs = asked(schedule, {{keys, {}}, {rows, {}}}, strings);
  CHECK(outputs[0][0] == 0);
  CHECK(outputs[0][1] != 0);
  CHECK(outputs[1][0] == rows[7]);
}

struct SmallSet {
  SmallSet() {
    for (i16& entry : rows) entry = static_cast<i16>(entry & low_mask(SetLayout::kEntryBits));
    layout.encode(keys, rows, std::nullopt, table, [](double) {});
  }
  SetLayout layout{.capacity = 3000, .groups = 2, .ways = 2, .cells = 16, .columns = 1};
  std::vector<i16> keys = random_values<i16>(layout.capacity * kKeyLimbs, 1);
  std::vector<i16> rows = random_values<i16>(layout.capacity, 2);
  std::vector<i16> table = std::vector<i16>(layout.size());
};

TEST_CASE("a set's slab gives the same product whether it is ready or not") {
  const SmallSet set;
  const rlwe::Layout product = set.layout.product();
  std::vector<u8> key(product.key_bytes());
  std::vector<u8> query(product.query_bytes());
  std::vector<u8> reply(product.reply_bytes());
  rlwe::Querier querier(product, key.data());
  querier.write_query([](size_t cell, i64* out) { out[cell] = 1; }, query.data());
  rlwe::Evaluator evaluator(product, key.data());
  const Buffer<u32> parsed = evaluator.read_query(query.data());
  const auto opened = [&](size_t ready_bytes) {
    const Words kept =
        SetTable(set.layout, set.table, ready_bytes).answer(evaluator, 3, parsed, reply.data());
    const Words read = querier.read_reply(reply.data());
    std::vector<u32> values(kept.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const u128 scaled = u128{kept[i] + read[i]} * SetLayout::kPrime + (u64{1} << 63);
      values[i] = static_cast<u32>(scaled >> 64) % SetLayout::kPrime;
    }
    return values;
  };
  const std::vector<u32> ready = opened(SetTable::kReadyBytes);
  CHECK(std::ranges::count(ready, 0) < 100);
  CHECK(opened(0) == ready);
}

TEST_CASE("set_lookup gives equal tags and the row in one way of a key's bucket, and no other") {
  const SmallSet set;
  std::vector<i64> strings(&set.keys[7 * kKeyLimbs], &set.keys[8 * kKeyLimbs]);
  strings.resize(2 * kKeyLimbs, 5);
  const std::map<std::string, std::vector<i64>> sizes{
      {"capacity", {3000}}, {"groups", {2}}, {"ways", {2}}, {"cells", {16}},
      {"columns", {1}},     {"planes", {2}}, {"tags", {4}}, {"table", {0}}};
  constexpr size_t kBuckets = 2 * SetLayout::kSlots;
  constexpr size_t kCandidates = 2 * kBuckets;
  std::vector<Statement> statements{{"input", {}, {0}, {{"position", {0}}}},
                                    {"set_lookup", {0}, {1, 2, 3}, sizes}};
  for (const i64 position : {0, 1, 2}) {
    statements.push_back({"reveal",
                          {static_cast<size_t>(position + 1)},
                          {},
                          {{"position", {position}}, {"bits", {16}}}});
  }
  const auto schedule = std::make_shared<const Schedule>(
      std::vector<Register>{
          {strings.size(), 16}, {4 * kCandidates, 16}, {2, 16}, {kCandidates, 16}},
      statements, false);

  const auto outputs = asked(schedule, {{set.table, {}}}, strings);
  std::vector<size_t> matches;
  for (size_t at = 0; at < kCandidates; ++at) {
    const auto is_equal = [&](size_t tag) { return outputs[0][tag * kCandidates + at] == 0; };
    if (std::ranges::all_of(std::array<size_t, 4>{0, 1, 2, 3}, is_equal)) matches.push_back(at);
  }
  REQUIRE(matches.size() == 1);
  CHECK(matches[0] % kBuckets == outputs[1][0]);
  CHECK(outputs[2][matches[0]] == set.rows[7]);
}

}  // namespace
}  // namespace obliq::test
