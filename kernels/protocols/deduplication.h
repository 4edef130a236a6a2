// FABLE's first and last steps: make a batch of shared ids distinct, and later undo that.
//
// Takes:   shares of `count` ids, of which the low `bits` bits count. 2^bits is at least `count`
//          and `rows`, and an id above `rows` counts as that.
// Gives:   shares, in bits + 1 bits, of the ids in order, with `rows` + its place for each repeat.
//          From a row for each of those, and zeros for the repeats, a row for each original id.
// Uses:    a sorting network: a comparison and a Mux for each pair, and one more Mux to swap back.
// Reveals: nothing. The results of the comparisons stay shared.
#pragma once

#include "primitives/sorting_network.h"
#include "protocols/steps.h"

namespace obliq {

class Deduplication {
 public:
  // Shared bits that the expansion needs.
  struct Record {
    std::vector<Words> swaps;  // for each layer
    Words repeats;             // for each id after the first
  };

  Deduplication(size_t count, size_t rows, unsigned bits, bool few_bytes);

  void declare(Needs& needs) const;
  Task run(Frame& frame, Words& ids, Record& record) const;

  void declare_expansion(Needs& needs, size_t width, unsigned ring) const;
  Task expand(Frame& frame, Words& rows, Record& record) const;

 private:
  Task confine(Frame& frame, Words& ids) const;
  Task replace_repeats(Frame& frame, Words& ids, Words& repeats) const;
  Task copy_to_repeats(Frame& frame, Words& rows, Words equal) const;

  bool is_full() const { return rows_ == size_t{1} << bits_; }
  InnerComparison sign_test(size_t count) const {
    return {"negative", count, bits_ + 1, few_bytes_};
  }
  InnerComparison neighbour_test() const { return {"is_zero", count_ - 1, bits_, few_bytes_}; }

  size_t count_;
  size_t rows_;
  unsigned bits_;
  bool few_bytes_;
  std::vector<NetworkLayer> layers_;
};

}  // namespace obliq
