// The matrix products of a plan whose triples are made together.
#pragma once

#include "correlations/triple_stock.h"
#include "protocols/instruction.h"

namespace obliq {

class Pool {
 public:
  // `weights` numbers each member's weights, if it has any. The rows are those of so many `runs`.
  Pool(MatrixPacking packing, std::vector<size_t> weights, size_t instruction, size_t runs = 1)
      : packing_(std::move(packing)),
        weights_(std::move(weights)),
        instruction_(instruction),
        runs_(runs),
        free_rows_(packing_.products().members.size()) {}

  const MatrixPacking& packing() const { return packing_; }
  const Products& products() const { return packing_.products(); }
  size_t instruction() const { return instruction_; }  // the one that makes the triples
  size_t runs() const { return runs_; }
  size_t rows_of_a_run() const { return products().rows / runs_; }

  // Sets rows of each run aside for one product, and returns the first. Throws PlanError if a mask
  // would serve twice.
  size_t reserve(size_t member, size_t rows);

  // Throws PlanError unless they have the member's size.
  RightFactor weights_of(size_t member, std::span<const Weight> weights) const;

  // As the methods of Instruction.
  void check(std::span<const Weight> weights) const;
  std::any encode(std::span<const Weight> weights) const;
  Identity identity(std::span<const Weight> weights) const;
  size_t standing_bytes() const;
  TripleStock stock(const std::any* encoded) const;

 private:
  MatrixPacking packing_;
  std::vector<size_t> weights_;
  size_t instruction_;
  size_t runs_;
  std::vector<size_t> free_rows_;  // the first of each member
};

}  // namespace obliq
