// A short VOLE from OTs alone, to seed the LPN generator: Gilboa's product in digits of 8 bits,
// each of which is a small-field VOLE as in SoftSpokenOT.
//
// Takes:   the server's scalars.
// Gives:   the client a random vector u, and both parties shares of u times each scalar.
// Uses:    for each digit d a tree of 256 leaves, punctured at d. With r_x the stream of leaf x,
//          the sum of (d - x) r_x does not need r_d, and is d times sum(r_x), less sum(x r_x).
// Costs:   for each digit a tree and, but for the first, one residue for each entry.
// Reveals: u less each digit's sum(r_x), which r_d masks.
#pragma once

#include "correlations/punctured_trees.h"
#include "primitives/modulus.h"

namespace obliq {

// One party's part of a VOLE.
struct Vole {
  Words vector;               // the client's
  std::vector<Words> shares;  // of its product with each scalar
};

struct Scalars {
  Modulus modulus;
  size_t count;
  unsigned bits;  // each is unsigned, and a residue
};

class BaseVole {
 public:
  BaseVole(const Scalars& scalars, size_t size);

  size_t ots() const { return trees_.ots(); }
  size_t choice_bytes() const { return trees_.choice_bytes(); }
  size_t offer_bytes() const;
  size_t additions() const { return scalars_.count * digits_ * trees_.leaves() * size_; }

  // In this order, with an exchange between them. The server chooses and accepts.
  void choose(Lane& lane, size_t first_ot, const u64* scalars);
  Vole offer(Lane& lane, size_t first_ot);
  Vole accept(Lane& lane) const;

 private:
  // The sums of r_x and of x r_x.
  struct Sums {
    Words plain;
    Words weighted;
  };
  size_t tree_count() const { return scalars_.count * digits_; }
  unsigned correction_bits(size_t tree) const;
  Sums sum_streams(size_t tree, Block* leaves) const;
  void add_digit(Vole& vole, size_t tree, const Words& values) const;

  Scalars scalars_;
  size_t size_;
  size_t digits_;  // of each scalar
  PuncturedTrees trees_;
  std::vector<u32> chosen_;
};

}  // namespace obliq
