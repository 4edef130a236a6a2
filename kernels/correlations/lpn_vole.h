// The generator of "Distributed Vector-OLE: Improved Constructions and Implementation", from primal
// LPN. docs/design/vole.md has the argument and the parameters.
//
// Takes:   the server's matrix W [inner, columns] of scalars.
// Gives:   the client a pseudorandom U [rows, inner], and both parties shares of U * W.
// Uses:    for each column of U, and each 2^20 rows, one VOLE with that row of W as its scalars. A
//          BaseVole is stretched twice: u becomes u * C + e, with C a public sparse code and e the
//          noise of a MultiPoint, and the shares follow.
// Costs:   offline 0.6 to 1.7 MB for each such VOLE of one scalar, in up to 4 rounds; none online.
// Reveals: nothing beyond those parts' masked values.
#pragma once

#include <mutex>

#include "correlations/multi_point.h"

namespace obliq {

class LpnVole : public Correlation {
 public:
  // A VOLE's working memory grows with its scalars, whatever its length.
  static constexpr size_t kMaxColumns = 16;
  // Padding the rows to a multiple of this keeps the noise heavy enough for cuckoo hashing.
  static constexpr size_t kRowStep = parameters::kVoleLong.rows / 4;

  struct Shape {
    size_t rows;
    size_t inner;
    Scalars scalars;  // of one row of W
    // The parties change parts: the client gets a random W, and the server U.
    bool reversed = false;
  };
  struct Result {
    Words vectors;   // the client's U, as [inner][rows]
    Words products;  // [rows][columns]
    Words scalars;   // the client's W, if the parts are reversed
  };

  // The client has no `weights`. They must outlive the correlation.
  LpnVole(const Shape& shape, const u64* weights);

  size_t units() const override { return shape_.inner * batches_; }
  size_t units_per_job() const override { return 1; }
  JobCost job_cost(size_t first, size_t count) const override;
  size_t online_bytes() const override { return 0; }
  size_t stock_bytes() const override;
  void allocate(Role role) override;
  void generate(Lane& own, size_t first, size_t count) override;

  Result finish() && { return std::move(result_); }

 private:
  class Generator;
  // What the jobs of one query share.
  struct Common {
    Common(Buckets first, Buckets second)
        : short_layout(std::move(first)), long_layout(std::move(second)) {}
    Buckets short_layout;
    Buckets long_layout;
    std::mutex products;
  };

  Role part_of(Role role) const { return shape_.reversed ? peer_of(role) : role; }
  size_t first_row(size_t batch) const { return shape_.rows * batch / batches_; }

  Shape shape_;
  const u64* weights_;
  size_t batches_;  // of rows
  size_t padded_rows_;
  std::unique_ptr<Common> common_;
  Result result_;
};

}  // namespace obliq
