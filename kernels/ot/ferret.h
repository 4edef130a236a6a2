// OT extension from "Ferret: Fast Extension for coRRElated oT with small communication",
// semi-honest, with regular noise and half-trees.
//
// Takes:   COTs as the LPN secret, and `depth` more COTs for each tree.
// Gives:   2^depth random COTs for each tree.
// Costs:   depth - 1 blocks for each tree, to the chooser; 1 round.
// Reveals: nothing. Each block sent is masked by a COT, and the choice bits are LPN samples.
//
// A tree's outputs depend on the secret and on that tree alone, so lanes share one secret and
// take disjoint trees. An epoch is the trees of one secret; its last ones make the next secret.
#pragma once

#include "ot/softspoken.h"

namespace obliq::ot {

struct LpnSecret {
  Cots cots;
  Words packed_choices;  // small enough to stay in the cache
  // Public. Secrets that shared a code could be attacked together.
  Block code_seed;
};

class Ferret : public CotSource {
 public:
  static constexpr parameters::Lpn kCode = parameters::kFerret;
  static constexpr size_t kUnit = size_t{1} << kCode.depth;
  // Of one secret. Its other trees make the next secret.
  static constexpr size_t kFreeTrees = kCode.trees - (size_t{1} << kCode.secret_bits) / kUnit;

  // Enough secrets for `trees` trees in each direction.
  static std::vector<LpnSecret> make_secrets(transport::Flight& flight, const Seeds& seeds,
                                             SoftSpoken& base, size_t trees);
  static transport::Traffic secrets_traffic(size_t trees);

  // A source of `trees` trees from number `first` on. Takes one exchange.
  static Ferret for_trees(transport::Flight& flight, const Seeds& seeds, SoftSpoken& base,
                          std::span<const LpnSecret> secrets, Counts first, Counts trees);
  // What that source moves in all, without frame headers.
  static size_t bytes_for(Counts trees, const parameters::Lpn& code = kCode);

  size_t unit() const override { return size_t{1} << code_.depth; }
  void produce(transport::Flight& flight, Counts units, CotView out) override;

 private:
  struct Trees {
    std::span<const LpnSecret> secrets;
    size_t per_secret;
    Counts first;
    Counts count;
  };
  Ferret(transport::Flight& flight, const Seeds& seeds, SoftSpoken& base,
         const parameters::Lpn& code, const Trees& trees);
  void add_code(size_t tree, Block* values, u8* choices) const;
  // For the next tree in which that party chooses.
  Block tree_seed(Role chooser) const {
    return salt_ ^ Block{0, 2 * used_[chooser] + static_cast<u64>(chooser)};
  }

  const Seeds& seeds_;
  parameters::Lpn code_;
  Trees trees_;
  Block salt_;
  Counts used_;
  Cots tree_cots_;
};

}  // namespace obliq::ot
