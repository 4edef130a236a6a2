#include <set>

#include "executor/fibers.h"
#include "ot/emp_ferret.h"
#include "ot/ferret.h"
#include "parties.h"

namespace obliq::test {
namespace {

TEST_CASE("both parties have the same seeds of hash keys, and no two have one high word") {
  const auto seeds_used = with_seeds([](Flight& flight, const ot::Seeds& seeds) {
    std::vector<u64> high_words;
    const auto note = [&](Block seed) { high_words.push_back(seed[1]); };
    for (const ot::Forest& forest : seeds.forests) {
      for (const Role chooser : kRoles) std::ranges::for_each(forest.salts[chooser], note);
    }
    const auto refill = [&](ot::RandomOts& ots, ot::Counts counts = {2, 2}) {
      ots.refill(flight, counts);
      note(ots.public_seed());
      for (size_t ot = 0; ot < counts.client; ++ot) {
        for (const Role chooser : kRoles) {
          note(chooser == seeds.role ? ots.chosen_tree(ot) : ots.offered_tree(ot));
        }
      }
    };
    for (const u64 stream : {0, 1}) {
      ot::SoftSpoken source(seeds, stream);
      ot::RandomOts ots(seeds, source, stream);
      for (size_t batch = 0; batch < 3; ++batch) {
        note(source.next_salt());
        refill(ots);
        for (size_t job = 0; job < 2; ++job) {
          ot::RandomOts part = ots.split_off({1, 1});
          refill(part, {1, 1});
        }
      }
    }
    return high_words;
  });
  const std::vector<u64>& words = seeds_used.client;
  CHECK(words == seeds_used.server);
  CHECK(std::set(words.begin(), words.end()).size() == 2 * (32 + 16) + 2 * 3 * (6 + 2 * 3));
}

TEST_CASE("jobs that share a refill have OTs of their own, and cannot take more") {
  const auto distinct = with_seeds([](Flight& flight, const ot::Seeds& seeds) {
    ot::SoftSpoken source(seeds, 0);
    ot::RandomOts ots(seeds, source, 0);
    ots.refill(flight, {3, 3});
    std::set<u64> seen;
    for (size_t job = 0; job < 3; ++job) {
      ot::RandomOts part = ots.split_off({1, 1});
      part.refill(flight, {1, 1});
      seen.insert({u64{(*part.chosen(0))[1]}, u64{(*part.keys(0))[1]}});
      CHECK_THROWS_AS(part.refill(flight, {1, 1}), std::logic_error);
    }
    CHECK_THROWS_AS(ots.split_off({}).refill(flight, {1, 1}), std::logic_error);
    return seen.size();
  });
  CHECK(distinct == PerRole<size_t>{6, 6});
}

TEST_CASE("fibers take turns, and a failure unwinds all of them") {
  Fibers fibers;
  std::string trace;
  const auto body = [&](size_t number) {
    const std::shared_ptr<void> on_leaving(nullptr, [&](void*) { trace += '.'; });
    for (size_t turn = 0; turn < number; ++turn) {
      trace += std::to_string(number);
      fibers.wait();
    }
  };
  CHECK_THROWS_AS(fibers.run(3, body, [] { throw std::range_error("gone"); }), std::range_error);
  CHECK(std::exchange(trace, "") == ".12..");
  fibers.run(3, body, [&] { trace += '|'; });
  CHECK(trace == ".12|.2|.");
}

TEST_CASE("pads for one way, pads for both ways and trees each hash a COT under their own key") {
  const auto hashes = with_seeds([](Flight& flight, const ot::Seeds& seeds) {
    ot::SoftSpoken source(seeds, 0);
    ot::RandomOts ots(seeds, source, 0);
    ots.refill(flight, {1, 1});
    std::set seen{ots.chosen_pads(0, 1).values[0], ots.two_way_pads(0, 1).chosen.values[0]};
    for (const Block seed : {ots.chosen_tree(0), ots.offered_tree(0)}) {
      Block hash{};
      simd::kernels().tweaked_hash(seed, 0, ots.chosen(0), &hash, 1);
      seen.insert(u64{hash[0]});
    }
    return seen.size();
  });
  CHECK(hashes == PerRole<size_t>{4, 4});
}

TEST_CASE("each secret of Ferret has a code of its own") {
  const auto codes = with_seeds([](Flight& flight, const ot::Seeds& seeds) {
    std::set<u64> seen;
    for (const u64 stream : {0, 1}) {
      ot::SoftSpoken base(seeds, stream);
      for (const auto& secret : ot::Ferret::make_secrets(flight, seeds, base, stream * 5000)) {
        seen.insert(secret.code_seed[0]);
      }
    }
    return seen;
  });
  CHECK(codes.client == codes.server);
  CHECK(codes.client.size() == 3);
}

TEST_CASE("queries that are prepared together each give their own result") {
  constexpr size_t kQueries = 5;
  const auto plan = std::make_shared<Schedule>(
      std::vector<Register>{{1, 32}, {1, 32}, {1, 32}, {1, 1}},
      std::vector<Statement>{{"input", {}, {0}, {{"position", {0}}}},
                             {"constant", {}, {1}, {{"values", {2}}, {"client", {0}}}},
                             {"sub", {0, 1}, {2}, {}},
                             {"negative", {2}, {3}, {{"bits", {32}}}},
                             {"reveal", {3}, {}, {{"position", {0}}, {"bits", {1}}}}},
      false);
  const auto model = std::make_shared<EncodedWeights>(plan, std::vector<Weight>{}, nullptr);
  for (const auto backend : {ot::Backend::kAutomatic, ot::Backend::kEmp}) {
    if (backend == ot::Backend::kEmp && !ot::has_emp()) continue;
    const auto below_two = between_parties([&](Role role, auto stream) {
      Session session(std::move(stream), role, kTimeout, kTimeout, backend);
      session.setup();
      std::vector<bool> results;
      for (Stock& stock :
           session.prepare_many(plan, role == Role::kServer ? model : nullptr, kQueries)) {
        const Integers value{std::ssize(results)};
        const std::vector<std::span<const i64>> inputs(role == Role::kClient ? 1 : 0, value);
        const auto outputs = session.run(stock, inputs);
        results.push_back(!outputs.empty() && outputs[0][0] != 0);
      }
      return results;
    });
    CHECK(below_two.client == std::vector{true, true, false, false, false});
  }
}

}  // namespace
}  // namespace obliq::test
