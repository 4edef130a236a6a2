// FABLE's first and last steps: make a batch of shared ids distinct, and later undo that.
//
// Takes:   shares of `count` ids, of which the low `bits` bits count. 2^bits is at least `count`
//          and `rows`, and an id above `rows` counts as that.
// Gives:   shares, in bits + 1 bits, of the ids in order, with `rows` + its place for each repeat.
//          From a row for each of those, and zeros for the repeats, a row for each original id.
// Uses:    a radix sort. For each digit a OneHot and prefix sums give every id its new place, and
// two
//          shuffles move it there. Two more take the rows back.
// Costs:   6 rounds for every 4 or 5 bits of an id, and log2(count) to copy the rows to the
// repeats. Reveals: to the client, one uniform permutation for each such move.
#pragma once

#include "protocols/steps.h"

namespace obliq {

class Deduplication {
 public:
  // Shares that the expansion needs, in the sorted order.
  struct Record {
    Words origins;  // the place that each id came from
    Words repeats;  // a bit for each id after the first
  };

  Deduplication(size_t count, size_t rows, unsigned bits, bool few_bytes);

  void declare(Needs& needs) const;
  Task run(Frame& frame, Words& ids, Record& record) const;

  void declare_expansion(Needs& needs, size_t width, unsigned ring) const;
  Task expand(Frame& frame, Words& rows, Record& record) const;

 private:
  Task confine(Frame& frame, Words& ids) const;
  void declare_sort(Needs& needs) const;
  Task sort(Frame& frame, Words& ids, Words& origins) const;
  void declare_ranks(Needs& needs, unsigned pass) const;
  Task rank(Frame& frame, unsigned pass, Words& rests, Words& ranks) const;
  Task replace_repeats(Frame& frame, Words& ids, Words& repeats) const;
  Task copy_to_repeats(Frame& frame, Words& rows, Words equal) const;

  bool is_full() const { return rows_ == size_t{1} << bits_; }
  InnerComparison sign_test(size_t count) const {
    return {"negative", count, bits_ + 1, few_bytes_};
  }
  InnerComparison neighbour_test() const { return {"is_zero", count_ - 1, bits_, few_bytes_}; }

  unsigned place_bits() const { return std::bit_width(count_ - 1); }
  // The bits of an id that are still unsorted before a pass.
  unsigned rest_bits(unsigned pass) const { return bits_ * (passes_ - pass) / passes_; }
  unsigned digit_bits(unsigned pass) const { return rest_bits(pass) - rest_bits(pass + 1); }

  size_t count_;
  size_t rows_;
  unsigned bits_;
  bool few_bytes_;
  unsigned passes_;
};

}  // namespace obliq
