// Two parties in two threads: the OTs, the channel, and every instruction.
#include <cstring>
#include <set>

#include "ot/ferret.h"
#include "parties.h"

namespace obliq::test {
namespace {

struct Batches {
  Block delta;
  std::vector<ot::Cots> batches;

  void draw(Flight& flight, Role role, ot::CotSource& source, ot::Counts units) {
    const ot::Counts counts{units.client * source.unit(), units.server * source.unit()};
    source.produce(flight, units, batches.emplace_back(role, counts).view());
  }
};

void check_cots(const Batches& chooser, const Batches& sender) {
  std::set<std::pair<u64, u64>> keys;
  size_t total = 0;
  size_t wrong = 0;
  for (size_t batch = 0; batch < chooser.batches.size(); ++batch) {
    const ot::Cots& own = chooser.batches[batch];
    size_t ones = 0;
    for (size_t i = 0; i < own.chosen.size(); ++i, ++total) {
      const Block key = sender.batches[batch].keys[i];
      wrong +=
          own.choices[i] > 1 || !same(own.chosen[i], key ^ (sender.delta & spread(own.choices[i])));
      ones += own.choices[i];
      // Two keys that differ by delta would be as bad as two equal ones.
      const Block other = key ^ sender.delta;
      keys.insert(std::min<std::pair<u64, u64>>({key[0], key[1]}, {other[0], other[1]}));
    }
    CHECK(plausible(ones, static_cast<double>(own.chosen.size()) / 2));
  }
  CHECK(total > 0);
  CHECK(wrong == 0);
  CHECK(keys.size() == total);
}

void check_both_directions(const PerRole<Batches>& parties) {
  CHECK(!same(parties.client.delta, parties.server.delta));
  check_cots(parties.client, parties.server);
  check_cots(parties.server, parties.client);
}

TEST_CASE("SoftSpoken gives fresh correlated OTs, in each field") {
  on_each_instruction_set([] {
    check_both_directions(with_seeds([](Flight& flight, const ot::Seeds& seeds) {
      Batches made{seeds.delta, {}};
      for (const u64 stream : {0, 1}) {
        for (const ot::Field field : ot::kFields) {
          ot::SoftSpoken source(seeds, stream, field);
          made.draw(flight, seeds.role, source, {1, 0});
          made.draw(flight, seeds.role, source, {2, 3});
        }
      }
      return made;
    }));
  });
}

TEST_CASE("Ferret gives fresh correlated OTs, in two epochs") {
  check_both_directions(with_seeds([](Flight& flight, const ot::Seeds& seeds) {
    constexpr size_t kTrees = ot::Ferret::kCode.trees;
    constexpr size_t kEpoch =
        kTrees - (size_t{1} << ot::Ferret::kCode.secret_bits) / ot::Ferret::kUnit;
    ot::SoftSpoken base(seeds, 0);
    const auto secrets = ot::Ferret::make_secrets(flight, seeds, base, kEpoch + 2);
    Batches made{seeds.delta, {}};
    for (const size_t first : {size_t{0}, kEpoch - 1}) {
      auto source = ot::Ferret::for_trees(flight, seeds, base, secrets, {first, first}, {3, 2});
      made.draw(flight, seeds.role, source, {1, 2});
      made.draw(flight, seeds.role, source, {2, 0});
    }
    return made;
  }));
}

TEST_CASE("the chooser gets the pad that it chose, and no pad recurs") {
  constexpr size_t kCount = 700;
  constexpr size_t kWords = 4;
  struct Seen {
    std::vector<u8> choices;
    std::vector<u64> chosen;
    std::array<std::vector<u64>, 2> offered;
  };
  const auto seen = with_seeds([&](Flight& flight, const ot::Seeds& seeds) {
    ot::SoftSpoken source(seeds, 0);
    ot::RandomOts ots(seeds, source, 0);
    Seen own;
    const auto keep = [](std::vector<u64>& into, const ot::Pads& pads) {
      into.insert(into.end(), pads.values.data(), pads.values.data() + kCount * kWords);
    };
    for (size_t call = 0; call < 16; ++call) {
      if (call % 4 == 0) ots.refill(flight, {kCount, kCount});
      own.choices.insert(own.choices.end(), ots.choices(0), ots.choices(kCount));
      const ot::TwoWayPads pads = call % 2 == 0
                                      ? ots.two_way_pads(0, kCount, kWords)
                                      : ot::TwoWayPads{ots.offered_pads(0, kCount, kWords),
                                                       ots.chosen_pads(0, kCount, kWords)};
      keep(own.chosen, pads.chosen);
      for (const size_t side : {0, 1}) keep(own.offered[side], pads.offered[side]);
    }
    return own;
  });
  std::set<std::pair<u64, u64>> pads;
  size_t wrong = 0;
  for (const Role role : kRoles) {
    const auto& offered = seen[peer_of(role)].offered;
    for (size_t i = 0; i < seen[role].chosen.size(); ++i) {
      wrong += seen[role].chosen[i] != offered.at(seen[role].choices[i / kWords])[i];
      for (const auto& side : offered) pads.emplace(side[i & ~size_t{1}], side[i | 1]);
    }
  }
  CHECK(wrong == 0);
  CHECK(pads.size() == 2 * seen.client.chosen.size());
}

// Counts the calls of a source, each of which is an exchange.
struct CountedSource : ot::SoftSpoken {
  using SoftSpoken::SoftSpoken;
  size_t calls = 0;

  void produce(Flight& flight, ot::Counts units, ot::CotView out) override {
    ++calls;
    SoftSpoken::produce(flight, units, out);
  }
};

TEST_CASE("a refill uses up what is left over, and hands out no OT twice") {
  constexpr size_t kUnit = ot::SoftSpoken::kUnit;
  check_both_directions(with_seeds([](Flight& flight, const ot::Seeds& seeds) {
    CountedSource source(seeds, 0);
    ot::RandomOts ots(seeds, source, 0);
    Batches made{seeds.delta, {}};
    std::vector<size_t> calls;
    for (const ot::Counts counts : std::vector<ot::Counts>{
             {300, 500}, {400, 200}, {kUnit - 700, 300}, {200, 300}, {300, kUnit}, {200, 200}}) {
      ots.refill(flight, counts);
      calls.push_back(source.calls);
      ot::Cots& batch = made.batches.emplace_back(seeds.role, counts);
      std::copy_n(ots.keys(0), batch.keys.size(), batch.keys.data());
      std::copy_n(ots.chosen(0), batch.chosen.size(), batch.chosen.data());
      std::copy_n(ots.choices(0), batch.choices.size(), batch.choices.data());
    }
    CHECK(calls == std::vector<size_t>{1, 1, 1, 2, 3, 3});
    return made;
  }));
}

TEST_CASE("all lanes carry large frames both ways at once") {
  const auto message = [](Role role, size_t lane, size_t round) {
    const u64 seed = (lane * 4 + round) * 2 + static_cast<u64>(role);
    return random_values<u8>(seed % 3 == 0 ? 500'000 + seed : seed + 1, seed);
  };
  const auto intact = between_parties([&](Role role, auto stream) {
    Channel channel(std::move(stream), kTimeout);
    channel.begin_phase(size_t{1} << 30);
    const auto drive = [&](size_t lane) {
      Flight flight(channel, lane);
      bool right = true;
      for (size_t round = 0; round < 4; ++round) {
        const auto outgoing = message(role, lane, round);
        const auto incoming = message(peer_of(role), lane, round);
        std::ranges::copy(outgoing, flight.append(outgoing.size()));
        flight.expect_bytes(incoming.size());
        flight.exchange();
        right &= std::memcmp(flight.next(incoming.size()), incoming.data(), incoming.size()) == 0;
      }
      return right;
    };
    std::vector<std::future<bool>> lanes(transport::kLanes);
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = std::async(std::launch::async, drive, i);
    return std::ranges::all_of(lanes, [](auto& lane) { return lane.get(); });
  });
  CHECK((intact.client && intact.server));
}

// Not a multiple of any vector, and more than one group of the packing.
constexpr size_t kSize = 555;
constexpr Register kWord{kSize, 40};
constexpr Register kBit{kSize, 1};

TEST_CASE("local instructions and rescaling") {
  Sketch s;
  const size_t x = s.shared(kSize);
  s.show("sub", {x, s.emit("constant", {}, {kWord}, {{"values", {7}}, {"client", {1}}})}, {kWord});
  s.show("view", {x}, {{6, 40}}, {{"shape", {2, 3}}, {"strides", {-552, 1}}, {"offset", {552}}});
  Sketch::Attributes axes{{"outer", {3}}, {"length", {37}}, {"inner", {5}}};
  s.show("sum", {x}, {{15, 40}}, axes);
  axes["indices"] = {36, 0};
  s.show("take", {x}, {{30, 40}}, axes);
  s.show("concat", {x, s.input(3)}, {{kSize + 3, 40}}, {{"outer", {3}}});
  s.show("one_hot", {s.input(9, 3)}, {{45, 8}}, {{"classes", {5}}});
  const size_t multiple = s.emit("scale", {x}, {{kSize, 64}}, {{"values", {64}}});
  s.show("truncate", {multiple}, {kWord}, {{"shift", {6}}});
  s.show("truncate", {multiple}, {kWord}, {{"shift", {6}}, {"hidden", {1}}});
  const size_t small = s.emit("weight", {}, {kWord}, {{"index", s.weight(kSize)}});
  s.show("rescale", {small}, {{kSize, 64}}, {{"shift", {0}}, {"bits", {18}}});
  for (const i64 bits : {6, 7}) {
    s.show("is_zero", {s.emit("digest", {multiple}, {{1, 64}}, {{"bits", {bits}}})}, {{1, 1}},
           {{"bits", {64}}});
  }
  s.check();
}

TEST_CASE("comparisons and tables") {
  Sketch s;
  const size_t x = s.shared(kSize);
  for (const i64 bits : {1, 5, 6, 13, 64}) {
    for (const char* op : {"negative", "is_zero"}) s.show(op, {x}, {kBit}, {{"bits", {bits}}});
  }
  for (const size_t bits : {1, 6, 9}) {
    Sketch::Registers index(bits);
    for (size_t& bit : index) bit = s.shared(kSize);
    s.show("flute", index, {kBit, kBit}, {{"table", random_values<i64>(size_t{1} << bits, 1)}});
    const auto cell_bits = static_cast<i64>(bits);
    s.show("spline", {x}, {kWord, kBit, kBit},
           {{"shift", {0}},
            {"cell_bits", {cell_bits}},
            {"top_bits", {cell_bits}},
            {"degree", {0}},
            {"coefficients", random_values<i64>(size_t{1} << bits, 2)}});
  }
  // The pieces of x^2, which modulo 2^10 also agree where the table wraps around.
  Integers pieces(3 * size_t{128}, 1);
  for (i64 cell = 0; cell < 128; ++cell) {
    pieces[cell] = 64 * cell * cell;
    pieces[128 + cell] = 16 * cell;
  }
  for (const i64 hidden : {0, 1}) {
    s.show("spline", {x}, {{kSize, 10}},
           {{"shift", {3}},
            {"cell_bits", {7}},
            {"top_bits", {0}},
            {"degree", {2}},
            {"coefficients", pieces},
            {"hidden", {hidden}}});
  }
  s.check();
}

TEST_CASE("products and lookups") {
  Sketch s;
  const size_t x = s.shared(kSize);
  for (const size_t left : {x, s.input(kSize)}) {
    s.show("select", {left, x}, {kWord});
    s.show("multiply", {left, x}, {kWord}, {{"bits", {40}}});
    s.show("squares", {left}, {{5, 56}}, {{"inner", {111}}});
    Sketch::Attributes shape{{"batch", {3}}, {"rows", {5}}, {"inner", {37}}, {"columns", {5}}};
    s.show("matmul", {left, x}, {{75, 40}}, shape);
    shape["weight"] = s.weight(kSize);
    s.show("linear", {left}, {{75, 40}}, shape);
  }
  s.show("multiply", {s.input(15), x}, {kWord}, {{"bits", {9}}});
  s.show("multiply", {s.input(3), x}, {kWord}, {{"bits", {9}}});
  s.show("multiply", {s.shared(3), x}, {kWord}, {{"bits", {40}}});
  s.show("linear", {s.shared(4000)}, {{7000, 30}},
         {{"batch", {1}},
          {"rows", {100}},
          {"inner", {40}},
          {"columns", {70}},
          {"weight", s.weight(2800)}});
  s.show("fable", {s.input(10, 9)}, {{4000, 18}, {1000, 18}},
         {{"groups", {2}},
          {"rows", {300}},
          {"columns", {20}},
          {"buckets", {100}},
          {"weight", s.weight(6000)}});
  s.check();
}

TEST_CASE("a plan whose OTs come from Ferret") {
  constexpr size_t kMany = 20'000;
  Sketch s;
  s.show("negative", {s.shared(kMany)}, {{kMany, 1}}, {{"bits", {32}}});
  REQUIRE(s.schedule(true)->offline().traffic().bytes <
          s.schedule(false)->offline().traffic().bytes);
  s.check(true);
}

}  // namespace
}  // namespace obliq::test
