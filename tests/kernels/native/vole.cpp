// The LPN generator and the rotation, and what their results alone do not show.
#include "correlations/carry.h"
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
