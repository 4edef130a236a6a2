// LPN noise times the server's scalars: the known-indices multi-point FSS of "Distributed
// Vector-OLE" (its Protocols 3 to 5).
//
// Takes:   a VOLE with one entry for each bucket.
// Gives:   the client a random vector of `weight` units among zeros, and both parties shares of
//          its product with each scalar.
// Uses:    cuckoo hashing. Every row lies in three public buckets, the client gives each noisy row
//          a bucket of its own, and each bucket is one tree, punctured at that row.
// Costs:   for each bucket a tree, a residue from the client, and one for each scalar back.
// Reveals: each bucket's noise value, or 0, less an entry of the VOLE's vector; and the sum of each
//          tree's pads less a share, which the missing pad masks.
#pragma once

#include "base/parameters.h"
#include "correlations/base_vole.h"
#include "primitives/buckets.h"

namespace obliq {

class MultiPoint {
 public:
  // `rows` is a multiple of the stage's spacing.
  MultiPoint(const Scalars& scalars, const parameters::VoleStage& stage, size_t rows);

  size_t rows() const { return rows_; }
  size_t buckets() const { return parameters::kBucketsPerNoise * weight_; }
  size_t ots() const { return trees_.ots(); }
  size_t choice_bytes() const { return trees_.choice_bytes(); }
  size_t value_bytes() const { return packed_bytes(buckets(), scalars_.modulus.bits()); }
  size_t offer_bytes() const {
    return buckets() * trees_.tree_bytes() + scalars_.count * value_bytes();
  }
  // The public hash of the rows, which every step must be given.
  Buckets layout() const;

  // The client's steps. Its VOLE is the entries of `seed` from `first` on.
  void choose(Lane& lane, size_t first_ot, const Buckets& layout);
  void send_values(Flight& flight, const Words& seed, size_t first) const;
  void add_noise(u64* vector, size_t count) const;
  std::vector<Words> accept(Lane& lane, const Buckets& layout, const Vole& seed,
                            size_t first) const;

  // The server's, which reads the values and offers in one step.
  void read_choices(Lane& lane, size_t first_ot) { trees_.read_choices(lane, first_ot); }
  std::vector<Words> offer(Lane& lane, const Buckets& layout, const Vole& seed, size_t first,
                           const u64* scalars) const;

 private:
  struct Pads;
  Pads sum_pads(Lane& lane, const Buckets& layout, const u8* incoming, u8* outgoing) const;

  Scalars scalars_;
  size_t rows_;
  size_t weight_;
  PuncturedTrees trees_;
  std::vector<size_t> noisy_;  // for each bucket, the row where it is punctured
  Words values_;               // and the noise there, which is 0 for an unused bucket
};

}  // namespace obliq
