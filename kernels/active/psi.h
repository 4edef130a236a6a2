// The intersection of two sets of like size, secure against a peer that deviates. It has the bins
// of chapter 4 of Peter Rindal's thesis, and with an epsilon the private bin sizes of chapter 5.
// Within a bin, the linear encoding of "VOLE-PSI: Fast OPRF and Circuit-PSI from Vector-OLE" takes
// the place of the thesis's quadratic step. docs/design/active.md has the argument.
//
// Takes:   each party's distinct hashed items, and the number of the other's.
// Gives:   the client a bit for each of its items: whether the server has it.
// Uses:    a CheckedVole for each cell. A large set of the client has up to 1.9 cells an item, and
//          a small one more: 43 cells for 1 item, 62 for 20, and 2.09 an item for 257.
// Costs:   those VOLEs; 16 bytes a cell up, and 16 bytes a server's item down; 3 more rounds.
// Reveals: both sets' sizes. With an epsilon, the server also learns each bin's load plus noise. A
//          client that cheats can test one item for each cell, and about two with 2^64 hashes of
//          search. It picks its own count, so one run, which is one unit of --max-queries, can have
//          7.6 million cells. A server that cheats can choose its set, or stop the run.
#pragma once

#include <vector>

#include "ot/seeds.h"

namespace obliq::active {

struct PsiTerms {
  static constexpr size_t kMaxItems = size_t{1} << 22;

  // Throws PlanError for an empty set, one past the limit, or an epsilon outside BinSizes's range.
  void validate() const;
  // More than either party sends after the set-up, and than the server holds at one time.
  size_t traffic_limit() const;
  size_t server_memory() const;

  PerRole<size_t> items;
  double epsilon;  // 0 gives all bins the same size
};

// The tags that a run leaves with the client.
struct SetAnswer {
  // Call it after the connection has ended: its time shows whether a served tag matches.
  std::vector<u8> matches() const;

  Buffer<Block> own;  // in the order of the client's items
  Buffer<Block> served;
};

// A set-up serves one run. Each throws LinkError or CheatingError.
SetAnswer query_set(transport::Flight& flight, const ot::Seeds& seeds, const PsiTerms& terms,
                    const Block* items);
void serve_set(transport::Flight& flight, const ot::Seeds& seeds, const PsiTerms& terms,
               const Block* items);

}  // namespace obliq::active
