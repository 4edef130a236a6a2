// emp-ot 1.x grows one tree at a time and adds the code to it, on secrets that we give it.
#if defined(OBLIQ_EMP) && OBLIQ_EMP == 1

#include <emp-ot/common/cggm.h>
#include <emp-ot/common/lpn.h>

#include <cstring>

#include "ot/emp_ferret.h"
#include "ot/ferret.h"
#include "primitives/random.h"

namespace obliq::ot {
namespace {

constexpr int kDepth = Ferret::kCode.depth;
constexpr size_t kTreeBytes = kDepth * sizeof(Block);
constexpr Block kLowest{1, 0};

// A COT as the code takes it, with the members that emp::Lpn asks for.
struct Entry {
  static constexpr int kLpnSafeAddsPerReduce = parameters::kLpnLocality;
  static void auth_add_into(Entry& sum, const Entry& term) { sum.value ^= term.value; }
  static void auth_partial_reduce(Entry& /*sum*/) {}
  static void auth_final_reduce(Entry& /*sum*/) {}
  Block value;
};

Counts trees_for(Counts ots) {
  return {ceil_div(ots.client, Ferret::kUnit), ceil_div(ots.server, Ferret::kUnit)};
}

Counts base_units(Counts trees) {
  return {ceil_div(trees.client * kDepth, SoftSpoken::kUnit),
          ceil_div(trees.server * kDepth, SoftSpoken::kUnit)};
}

void put_choices_in_lowest_bits(Cots& cots) {
  for (size_t i = 0; i < cots.keys.size(); ++i) cots.keys[i] &= ~kLowest;
  for (size_t i = 0; i < cots.chosen.size(); ++i) {
    cots.chosen[i] = (cots.chosen[i] & ~kLowest) | Block{cots.choices[i], 0};
  }
}

emp::block* as_blocks(Block* blocks) { return reinterpret_cast<emp::block*>(blocks); }

class EmpFerret : public CotSource {
 public:
  EmpFerret(transport::Flight& flight, const Seeds& seeds, SoftSpoken& base, Counts ots)
      : seeds_(seeds), trees_(trees_for(ots)) {
    secrets_ = Ferret::make_secrets(flight, seeds, base, std::max(trees_.client, trees_.server));
    const Counts units = base_units(trees_);
    tree_cots_ = Cots(seeds.role, {units.client * base.unit(), units.server * base.unit()});
    base.produce(flight, units, tree_cots_.view());
    put_choices_in_lowest_bits(tree_cots_);
    for (LpnSecret& secret : secrets_) put_choices_in_lowest_bits(secret.cots);
  }

  size_t unit() const override { return emp_unit(); }

  void produce(transport::Flight& flight, Counts units, CotView out) override {
    const Role own = seeds_.role;
    const Role peer = peer_of(own);
    for (const Role role : kRoles) {
      if (used_[role] + units[role] > trees_[role]) {
        throw std::logic_error("a protocol used more OTs than it declared");
      }
    }
    const auto roots = Prg().draw<Block>(units[peer]);
    for (size_t i = 0; i < units[peer]; ++i) {
      offer_tree(roots[i], out.keys + i * unit(), flight.append(kTreeBytes));
    }
    flight.expect_bytes(units[own] * kTreeBytes);
    flight.exchange();
    for (size_t i = 0; i < units[own]; ++i) {
      accept_tree(flight.next(kTreeBytes), out.chosen + i * unit());
    }
    for (size_t i = 0; i < units[own] * unit(); ++i) out.choices[i] = out.chosen[i][0] & 1;
  }

 private:
  // Each level's sum of left nodes is masked by one COT.
  void offer_tree(Block root, Block* leaves, u8* message) {
    const Role chooser = peer_of(seeds_.role);
    std::array<Block, kDepth> sums{};
    emp::cggm::build_sender<emp::cggm::kTile, true>(kDepth, (emp::block)seeds_.delta,
                                                    (emp::block)root, as_blocks(leaves),
                                                    as_blocks(sums.data()));
    for (int level = 0; level < kDepth; ++level) {
      sums[level] ^= tree_cots_.keys[used_[chooser] * kDepth + level];
    }
    std::memcpy(message, sums.data(), kTreeBytes);
    add_code(chooser, leaves);
  }

  // The chooser learns the side that each choice names, and so lacks the leaf on the other sides.
  void accept_tree(const u8* message, Block* leaves) {
    std::array<Block, kDepth> sums{};
    std::memcpy(sums.data(), message, kTreeBytes);
    u32 path = 0;
    for (int level = 0; level < kDepth; ++level) {
      const size_t cot = used_[seeds_.role] * kDepth + level;
      sums[level] ^= tree_cots_.chosen[cot];
      path = 2 * path + (tree_cots_.choices[cot] ^ 1U);
    }
    const emp::block others = emp::cggm::eval_receiver<emp::cggm::kTile, true>(
        kDepth, static_cast<int>(path), as_blocks(sums.data()), as_blocks(leaves));
    leaves[emp::cggm::bit_reverse(path, kDepth)] = (Block)others ^ kLowest;
    add_code(seeds_.role, leaves);
  }

  void add_code(Role chooser, Block* leaves) {
    const size_t tree = used_[chooser]++;
    const LpnSecret& secret = secrets_[tree / Ferret::kFreeTrees];
    const Block* entries = (chooser == seeds_.role ? secret.cots.chosen : secret.cots.keys).data();
    emp::Lpn<Entry, parameters::kLpnLocality> code(1 << Ferret::kCode.secret_bits);
    const Block label{static_cast<u64>(chooser), 1 + tree % Ferret::kFreeTrees};
    code.reseed((emp::block)(secret.code_seed ^ label));
    code.compute_slice(reinterpret_cast<Entry*>(leaves), reinterpret_cast<const Entry*>(entries),
                       static_cast<i64>(unit()));
  }

  const Seeds& seeds_;
  Counts trees_;
  Counts used_;
  std::vector<LpnSecret> secrets_;
  Cots tree_cots_;
};

}  // namespace

transport::Traffic emp_source_traffic(Counts ots) {
  const Counts trees = trees_for(ots);
  transport::Traffic traffic = Ferret::secrets_traffic(std::max(trees.client, trees.server));
  traffic.bytes -= traffic.rounds * transport::kExchangeOverhead;
  traffic.bytes +=
      SoftSpoken::bytes_for(base_units(trees)) + (trees.client + trees.server) * kTreeBytes;
  ++traffic.rounds;
  return traffic;
}

std::unique_ptr<CotSource> emp_source(transport::Flight& flight, const Seeds& seeds,
                                      SoftSpoken& base, Counts ots) {
  return std::make_unique<EmpFerret>(flight, seeds, base, ots);
}

}  // namespace obliq::ot

#endif
