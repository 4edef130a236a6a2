#include "ot/ferret.h"

#include "primitives/ggm.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq::ot {
namespace {

using parameters::kFerretBootstrap;
using parameters::kLpnLocality;

constexpr size_t kSecretSize = size_t{1} << Ferret::kCode.secret_bits;
constexpr size_t kSecretTrees = kSecretSize / Ferret::kUnit;
constexpr size_t kBootstrapUnits = (size_t{1} << kFerretBootstrap.secret_bits) / SoftSpoken::kUnit;
constexpr size_t kBootstrapTrees = kSecretSize >> kFerretBootstrap.depth;
static_assert(kBootstrapTrees <= kFerretBootstrap.trees);

Counts base_units(Counts trees, unsigned depth) {
  return {ceil_div(trees.client * depth, SoftSpoken::kUnit),
          ceil_div(trees.server * depth, SoftSpoken::kUnit)};
}

LpnSecret draw_secret(transport::Flight& flight, Role role, CotSource& source, size_t units,
                      Block code_seed) {
  const size_t size = units * source.unit();
  LpnSecret secret{Cots(role, {size, size}), Words(size / 64, 0), code_seed};
  source.produce(flight, {units, units}, secret.cots.view());
  for (size_t i = 0; i < size; ++i) {
    secret.packed_choices[i / 64] |= u64{secret.cots.choices[i]} << (i % 64);
  }
  return secret;
}

}  // namespace

Ferret::Ferret(transport::Flight& flight, const Seeds& seeds, SoftSpoken& base,
               const parameters::Lpn& code, const Trees& trees)
    : seeds_(seeds), code_(code), trees_(trees), salt_(base.next_salt()) {
  const Counts units = base_units(trees.count, code.depth);
  tree_cots_ = Cots(seeds.role, {units.client * base.unit(), units.server * base.unit()});
  base.produce(flight, units, tree_cots_.view());
}

Ferret Ferret::for_trees(transport::Flight& flight, const Seeds& seeds, SoftSpoken& base,
                         std::span<const LpnSecret> secrets, Counts first, Counts trees) {
  return {flight, seeds, base, kCode, {secrets, kFreeTrees, first, trees}};
}

size_t Ferret::bytes_for(Counts trees, const parameters::Lpn& code) {
  return SoftSpoken::bytes_for(base_units(trees, code.depth)) +
         (trees.client + trees.server) * ggm::message_bytes(code.depth);
}

std::vector<LpnSecret> Ferret::make_secrets(transport::Flight& flight, const Seeds& seeds,
                                            SoftSpoken& base, size_t trees) {
  const LpnSecret small = draw_secret(flight, seeds.role, base, kBootstrapUnits, base.next_salt());
  Ferret bootstrap(flight, seeds, base, kFerretBootstrap,
                   {{&small, 1}, kBootstrapTrees, {}, {kBootstrapTrees, kBootstrapTrees}});
  std::vector<LpnSecret> secrets;
  secrets.push_back(draw_secret(flight, seeds.role, bootstrap, kBootstrapTrees, base.next_salt()));
  while (secrets.size() * kFreeTrees < trees) {
    Ferret last_trees(flight, seeds, base, kCode,
                      {{&secrets.back(), 1},
                       kCode.trees,
                       {kFreeTrees, kFreeTrees},
                       {kSecretTrees, kSecretTrees}});
    secrets.push_back(draw_secret(flight, seeds.role, last_trees, kSecretTrees, base.next_salt()));
  }
  return secrets;
}

transport::Traffic Ferret::secrets_traffic(size_t trees) {
  const size_t later = std::max<size_t>(ceil_div(trees, kFreeTrees), 1) - 1;
  const size_t rounds = 3 + 2 * later;
  return {SoftSpoken::bytes_for({kBootstrapUnits, kBootstrapUnits}) +
              bytes_for({kBootstrapTrees, kBootstrapTrees}, kFerretBootstrap) +
              later * bytes_for({kSecretTrees, kSecretTrees}) +
              rounds * transport::kExchangeOverhead,
          rounds};
}

// Adds the secret times this tree's rows of the public code. `choices` is null for the sender.
void Ferret::add_code(size_t tree, Block* values, u8* choices) const {
  constexpr size_t kRows = 512;
  constexpr size_t kAhead = 8 * size_t{kLpnLocality};  // the secret is larger than the L2 cache
  const LpnSecret& secret = trees_.secrets[tree / trees_.per_secret];
  const Block* entries = choices != nullptr ? secret.cots.chosen.data() : secret.cots.keys.data();
  const u64* bits = secret.packed_choices.data();
  const auto mask = static_cast<u32>(low_mask(code_.secret_bits));
  const Role chooser = choices != nullptr ? seeds_.role : peer_of(seeds_.role);
  Prg code(secret.code_seed ^ Block{static_cast<u64>(chooser), 0}, tree % trees_.per_secret);
  Buffer<u32> columns(kRows * kLpnLocality + kAhead, 0);
  u32* column = columns.data();
  for (size_t first = 0; first < unit(); first += kRows) {
    code.fill(column, kRows * kLpnLocality * sizeof(u32));
    simd::for_each(kRows * kLpnLocality, [=](size_t i) { column[i] &= mask; });
    // The choices' work hides behind the wait for the secret's entries.
    const auto add_rows = [=]<bool kChooses>(std::bool_constant<kChooses>) {
      for (size_t row = 0; row < kRows; ++row) {
        const u32* own = column + row * kLpnLocality;
        Block sum = values[first + row];
        u32 choice = 0;
#pragma GCC unroll 10
        for (size_t i = 0; i < kLpnLocality; ++i) {
          __builtin_prefetch(entries + own[i + kAhead]);
          sum ^= entries[own[i]];
          if constexpr (kChooses) choice ^= static_cast<u32>(bits[own[i] / 64] >> own[i] % 64);
        }
        values[first + row] = sum;
        if constexpr (kChooses) choices[first + row] = choice & 1;
      }
    };
    simd::vectorised(
        [=] { choices != nullptr ? add_rows(std::true_type{}) : add_rows(std::false_type{}); });
  }
}

void Ferret::produce(transport::Flight& flight, Counts units, CotView out) {
  const Role own = seeds_.role;
  const Role peer = peer_of(own);
  const unsigned depth = code_.depth;
  const size_t tree_bytes = ggm::message_bytes(depth);
  for (const Role role : kRoles) {
    if (used_[role] + units[role] > trees_.count[role]) {
      throw std::logic_error("a protocol used more OTs than it declared");
    }
  }

  u8* outgoing = flight.append(units[peer] * tree_bytes);
  for (size_t i = 0; i < units[peer]; ++i, ++used_[peer]) {
    const Block* keys = tree_cots_.keys.data() + used_[peer] * depth;
    Block* leaves = out.keys + i * unit();
    ggm::offer(tree_seed(peer), keys, seeds_.delta, depth, leaves, outgoing + i * tree_bytes);
    add_code(trees_.first[peer] + used_[peer], leaves, nullptr);
  }
  flight.expect_bytes(units[own] * tree_bytes);
  flight.exchange();

  for (size_t i = 0; i < units[own]; ++i, ++used_[own]) {
    const size_t first_cot = used_[own] * depth;
    Block* leaves = out.chosen + i * unit();
    u8* choices = out.choices + i * unit();
    const size_t noise =
        ggm::accept(tree_seed(own), tree_cots_.chosen.data() + first_cot,
                    tree_cots_.choices.data() + first_cot, depth, flight.next(tree_bytes), leaves);
    add_code(trees_.first[own] + used_[own], leaves, choices);
    choices[noise] ^= 1;
  }
}

}  // namespace obliq::ot
