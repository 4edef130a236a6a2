// The LPN generator and the rotation, and what their results alone do not show.
#include "correlations/carry.h"
#include "correlations/known_points.h"
#include "correlations/multi_point.h"
#include "correlations/one_hot.h"
#include "parties.h"

namespace obliq::test {
namespace {

TEST_CASE("arithmetic modulo the prime") {
  constexpr Modulus kField = Modulus::prime();
  constexpr u64 kPrime = Modulus::kPrime;
  std::vector<u64> words = random_values<u64>(40, 1);
  words.insert(words.end(), {0, 1, kPrime - 1, kPrime, kPrime + 1, ~u64{0}});
  for (const u64 x : words) {
    for (const u64 y : words) {
      const u64 a = kField.reduce(x);
      const u64 b = kField.reduce(y);
      CHECK(kField.least(kField.add(a, b)) == (u128{x} + y) % kPrime);
      CHECK(kField.least(kField.subtract(a, b)) == (x % kPrime + kPrime - y % kPrime) % kPrime);
      CHECK(kField.least(kField.multiply(a, b)) == u128{x} * y % kPrime);
    }
  }
}

// A VOLE without its noise would be just as right, and not private.
TEST_CASE("the noise has its full weight, is spread evenly, and consists of units") {
  constexpr parameters::VoleStage kStage = parameters::kVoleShort;
  for (const Modulus modulus : {Modulus::power_of_two(64), Modulus::prime()}) {
    const auto drawn = with_seeds([&](Flight& flight, const ot::Seeds& seeds) {
      ot::SoftSpoken source(seeds, 0);
      ot::RandomOts ots(seeds, source, 0);
      Lane lane{seeds.role, flight, ots};
      MultiPoint noise({modulus, 1, 8}, kStage, kStage.rows);
      const Buckets layout = noise.layout();
      ots.refill(flight, {noise.ots(), 0});
      std::vector<std::vector<u64>> vectors(seeds.role == Role::kClient ? 4 : 0);
      for (auto& vector : vectors) {
        vector.resize(kStage.rows);
        noise.choose(lane, 0, layout);
        noise.add_noise(vector.data(), vector.size());
      }
      return vectors;
    });
    std::vector<size_t> rows;
    std::vector<u64> values;
    for (const auto& vector : drawn.client) {
      for (size_t row = 0; row < vector.size(); ++row) {
        if (vector[row] == 0) continue;
        rows.push_back(row);
        values.push_back(vector[row]);
      }
    }
    CHECK(rows.size() == 4 * kStage.rows / kStage.spacing);
    CHECK(drawn.client[0] != drawn.client[1]);
    CHECK(evenly_spread(rows, kStage.rows));
    CHECK(evenly_spread(values, u128{1} << modulus.bits()));
    CHECK((modulus.is_prime() || std::ranges::all_of(values, [](u64 x) { return x % 2 == 1; })));
  }
}

// What is left of the corrections for a client that names each tree's last leaf, which has no row,
// and removes the pads of the rows.
std::vector<u64> rests_at_unused_leaves(Lane& lane, const MultiPoint& noise, unsigned depth) {
  const size_t buckets = noise.buckets();
  const Buckets layout = noise.layout();
  PuncturedTrees trees(buckets, depth);
  REQUIRE(layout.capacity() < trees.leaves());
  trees.choose(lane, 0, std::vector<u32>(buckets, trees.leaves() - 1).data());
  lane.flight.put(Words(buckets, 0).data(), buckets, 64);
  lane.flight.exchange();
  lane.flight.expect_bytes(noise.offer_bytes());
  lane.flight.exchange();
  const u8* messages = lane.flight.next(buckets * trees.tree_bytes());
  const Words corrections = lane.flight.get(2 * buckets, 64);
  std::vector<u64> rests;
  Buffer<Block> leaves(trees.leaves());
  for (size_t tree = 0; tree < buckets; ++tree) {
    trees.accept(lane.ots, tree, messages + tree * trees.tree_bytes(), leaves.data());
    ggm::pads(trees.seed(tree), leaves.data(), leaves.size(), 0, leaves.data());
    for (const size_t scalar : {0, 1}) {
      u64& rest = rests.emplace_back(corrections[scalar * buckets + tree]);
      for (size_t i = 0; i < layout.rows_in(tree).size(); ++i) rest -= leaves[i][scalar];
    }
  }
  return rests;
}

TEST_CASE("the noise's corrections stay masked if the missing leaf has no row") {
  constexpr parameters::VoleStage kStage = parameters::kVoleShort;
  const auto rests = with_seeds([&](Flight& flight, const ot::Seeds& seeds) {
    ot::SoftSpoken source(seeds, 0);
    ot::RandomOts ots(seeds, source, 0);
    Lane lane{seeds.role, flight, ots};
    MultiPoint noise({Modulus::power_of_two(64), 2, 8}, kStage, kStage.rows);
    ots.refill(flight, {noise.ots(), 0});
    if (seeds.role == Role::kClient) return rests_at_unused_leaves(lane, noise, kStage.depth);
    flight.expect_bytes(noise.choice_bytes() + noise.value_bytes());
    flight.exchange();
    noise.read_choices(lane, 0);
    const std::array<u64, 2> scalars{};
    Vole zeros;
    while (zeros.shares.size() < scalars.size()) zeros.shares.emplace_back(noise.buckets(), 0);
    noise.offer(lane, noise.layout(), zeros, 0, scalars.data());
    flight.exchange();
    return std::vector<u64>{};
  });
  CHECK(evenly_spread(rests.client, u128{1} << 64));
}

// A client that named a leaf without a block would know all the pads of a correction.
TEST_CASE("every leaf of a known point's tree must be a block") {
  for (const size_t blocks : {1, 3, 65}) {
    CHECK_THROWS_AS(KnownPoints({1, blocks, 1, 64}), std::logic_error);
  }
  CHECK_NOTHROW(KnownPoints({1, 2, 1, 64}));
}

// With shares of 0, each party opens its own mask. One that the peer knew would still be uniform,
// so this looks at the pair: each bit of one mask against each bit of the other.
template <class Kind, class SetZeros>
void check_masks_are_independent(Kind (*make)(), unsigned bits, SetZeros set_zeros) {
  const auto seen = with_seeds([&](Flight& flight, const ot::Seeds& seeds) {
    ot::SoftSpoken source(seeds, 0);
    ot::RandomOts ots(seeds, source, 0);
    Lane lane{seeds.role, flight, ots};
    Kind correlation = make();
    const size_t count = correlation.units();
    correlation.allocate(seeds.role);
    correlation.generate(lane, 0, count);
    (correlation.*set_zeros)(0, Words(count, 0).data(), count, 0);
    correlation.send(flight);
    flight.exchange();
    return flight.get<u16>(count, bits);
  });
  for (unsigned own = 0; own < bits; ++own) {
    for (unsigned other = 0; other < bits; ++other) {
      std::array<size_t, 4> pairs{};
      for (size_t i = 0; i < seen.client.size(); ++i) {
        ++pairs.at(2 * ((seen.client[i] >> own) & 1) + ((seen.server[i] >> other) & 1));
      }
      const double expected = static_cast<double>(seen.client.size()) / 4;
      CHECK(std::ranges::all_of(pairs, [&](size_t count) { return plausible(count, expected); }));
    }
  }
}

TEST_CASE("neither party knows a bit of the other's position") {
  using enum OneHot::Index;
  constexpr size_t kCount = 1024;
  check_masks_are_independent(+[] { return Carry(kCount, 4); }, 4, &Carry::set_digits);
  check_masks_are_independent(+[] { return OneHot(kCount, 4, kAdditive); }, 4, &OneHot::set_index);
  check_masks_are_independent(
      +[] { return OneHot(kCount, 8, kAdditiveWithCarry); }, 8, &OneHot::set_index);
  check_masks_are_independent(+[] { return OneHot(kCount, 8, kXor); }, 8, &OneHot::set_index);
  check_masks_are_independent(
      +[] { return OneHot(kCount, 11, kAdditive, true); }, 11, &OneHot::set_index);
}

TEST_CASE("a linear layer from LPN") {
  Sketch s;
  s.show(
      "lpn_linear", {s.shared(555)}, {{1665, 20}},
      {{"batch", {1}}, {"rows", {555}}, {"inner", {1}}, {"columns", {3}}, {"weight", s.weight(3)}});
  s.check();
}

TEST_CASE("tables by the rotation") {
  constexpr size_t kCount = 5;
  constexpr i64 kBits = 11;
  Sketch s;
  s.show("rotl", {s.shared(kCount)}, {{kCount, 64}, {kCount, 1}},
         {{"bits", {kBits}}, {"tables", random_values<i64>(size_t{2} << kBits, 1)}});
  Sketch::Registers index(kBits);
  for (size_t& bit : index) bit = s.shared(kCount);
  s.show("flute", index, {{kCount, 1}}, {{"table", random_values<i64>(size_t{1} << kBits, 2)}});
  s.check(true);
}

}  // namespace
}  // namespace obliq::test
