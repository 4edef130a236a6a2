// FABLE's share retrieval: keyword batch PIR, for a client that has the hashes of distinct ids.
//
// Takes:   the client's hashes, and the server's table with its BucketTables.
// Gives:   for each hash, shares of the three slots where its row may lie. A slot is a row's id and
//          then its entries. An empty one has `empty_id` and zeros.
// Uses:    a Selection with one lane for each part of each bucket. It narrows a lane's positions to
//          `candidates`, each under a mask of its own, and ChoicePads open one of those to the
//          client, as its share. SharedOr takes the shares from the prime to the ring, and a
//          Shuffle from the buckets to the ids.
// Reveals: nothing. Every lane is queried. If the hashes find no placement the client queries
//          position 0 everywhere, finishes, and raises the error by itself.
#pragma once

#include "correlations/bucket_tables.h"
#include "correlations/choice_pads.h"
#include "protocols/steps.h"
#include "rlwe/selection.h"

namespace obliq {

// The server's table, in either width.
struct Entries {
  Weight weight;

  size_t size() const { return weight.narrow.size() + weight.wide.size(); }
  i64 operator[](size_t index) const {
    return weight.narrow.empty() ? weight.wide[index] : weight.narrow[index];
  }
};

class BatchPir {
 public:
  struct Shape {
    Hashing hashing;  // its positions are a multiple of `candidates`
    size_t count;
    size_t columns;
    unsigned entry_bits;
    size_t candidates;
    size_t width;  // the slots of a plaintext that one lane gets
    unsigned ring;
    size_t alike = 1;  // the lookups of one query
    unsigned id_bits = std::bit_width(hashing.rows - 1);
    u64 empty_id = 0;
  };

  // Throws PlanError.
  explicit BatchPir(const Shape& shape);

  double leak() const { return selection_.leak(); }

  size_t direct_bytes() const { return selection_.request_bytes() + selection_.reply_bytes(); }
  void declare(Needs& needs) const;
  // Each party leaves the other's arguments empty.
  Task run(Frame& frame, std::span<const u128> hashes, const BucketTables& tables, Entries entries,
           Words& slots) const;

 private:
  // A number travels as unsigned digits, the lowest first.
  struct Digits {
    explicit Digits(unsigned all_bits)
        : count(ceil_div(std::max(all_bits, 1U), rlwe::Selection::kMaxBits)),
          bits(ceil_div(all_bits, count)) {}
    // Moves `digit` past them.
    u64 join(const u64*& digit) const {
      u64 number = 0;
      for (unsigned place = 0; place < count; ++place) number += *digit++ << (place * bits);
      return number;
    }

    unsigned count;
    unsigned bits;
  };

  // What the client wants of each lane, and the bucket of each id.
  struct Wishes {
    std::vector<u32> steps;
    std::vector<u32> candidates;
    std::vector<u32> buckets;
  };

  size_t lanes() const { return shape_.hashing.lanes(); }
  size_t steps() const { return shape_.hashing.positions / shape_.candidates; }
  unsigned choice_bits() const { return std::bit_width(shape_.candidates - 1); }
  rlwe::Selection::Shape selection_shape() const;

  Wishes place(Party& party, std::span<const u128> hashes) const;
  Task ask(Frame& frame, const Wishes& wishes, Words& shares) const;
  Task answer(Frame& frame, const BucketTables& tables, Entries entries, Words& shares) const;
  void fill(const BucketTables& tables, Entries entries, const rlwe::Selection::Tile& tile,
            size_t step, u32* out) const;
  void copy_id_digit(std::span<const u64> ids, std::span<const u32> rows, size_t digit,
                     u32* out) const;
  template <class Entry>
  void copy_digits(const Entry* table, std::span<const u32> rows, size_t first, size_t count,
                   u32* out) const;
  Task to_ring(Frame& frame, Words& shares) const;

  Shape shape_;
  // A record is the digits of the id, and then those of each entry.
  Digits id_digits_;
  Digits digits_;
  size_t record_;
  rlwe::Selection selection_;
};

}  // namespace obliq
