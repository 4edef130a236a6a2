// The intersection of two sets of like size, secure against a peer that deviates. It has the bins
// of chapter 4 of Peter Rindal's thesis, and with an epsilon the private bin sizes of chapter 5.
// Within a bin, the linear encoding of "VOLE-PSI: Fast OPRF and Circuit-PSI from Vector-OLE" takes
// the place of the thesis's quadratic step. docs/design/active.md has the argument.
//
// Takes:   each party's distinct hashed items, and the number of the other's.
// Gives:   the client a bit for each of its items: whether the server has it.
// Uses:    a CheckedVole for each cell. There are up to 1.9 cells for each item of the client.
// Costs:   those VOLEs; 16 bytes a cell up, and 16 bytes a server's item down; 3 more rounds.
// Reveals: both sets' sizes. With an epsilon, the server also learns each bin's load plus noise. A
//          client that cheats can ask for about as many items as it has cells. A server that cheats
//          can choose its set, or stop the run.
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

// A set-up serves one run. Each throws LinkError or CheatingError.
std::vector<u8> query_set(transport::Flight& flight, const ot::Seeds& seeds, const PsiTerms& terms,
                          const Block* items);
void serve_set(transport::Flight& flight, const ot::Seeds& seeds, const PsiTerms& terms,
               const Block* items);

}  // namespace obliq::active
