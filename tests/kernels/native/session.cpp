#include <set>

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
    for (const u64 stream : {0, 1}) {
      ot::SoftSpoken source(seeds, stream);
      ot::RandomOts ots(seeds, source, stream);
      for (size_t batch = 0; batch < 3; ++batch) {
        ots.refill(flight, {2, 2});
        note(ots.public_seed());
        note(source.next_salt());
        for (const Role chooser : kRoles) {
          for (const size_t ot : {0, 1}) {
            note(chooser == seeds.role ? ots.chosen_tree(ot) : ots.offered_tree(ot));
          }
        }
      }
    }
    return high_words;
  });
  const std::vector<u64>& words = seeds_used.client;
  CHECK(words == seeds_used.server);
  CHECK(std::set(words.begin(), words.end()).size() == 2 * (32 + 16) + 2 * 3 * 6);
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
