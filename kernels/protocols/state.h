// Shares that outlive one run of a plan, so that several plans can be the entry points of one job.
//
// load     The value that an earlier run stored under the number `state`, or zeros.
// store    Keeps its operand under that number, from the end of this run on.
// append   Adds rows [batch, rows, width] to those under the number `state`, which may grow to
//          `capacity`. They are kept modulo the prime of `prime_bits` bits, and reach it by
//          Scaling, or in 1 round exactly if their `bits` are given. Its result is those residues,
//          and tells a `pooled` product that the rows are there.
// Reveals: nothing. Both parties know how many rows there are.
#pragma once

#include "correlations/triple_stock.h"
#include "protocols/instruction.h"

namespace obliq {

// One party's shares. The simulator keeps the values themselves.
struct State {
  struct Value {
    unsigned ring;
    Words shares;
  };
  struct Rows {
    size_t batch;
    size_t width;
    u64 prime;
    std::vector<u64> residues{};  // [row][batch][width]
    size_t count() const { return residues.size() / (batch * width); }
  };

  State();
  void end_run();

  u64 serial;    // no other state of this process has it
  u64 runs = 0;  // that have ended
  std::mutex running;
  std::map<size_t, Value> values;
  std::map<size_t, Value> stored;  // by the run that is under way
  std::map<size_t, Rows> rows;
};

// What the runs of one block share. It lives as long as one of their stocks does.
struct RunBlock {
  // A CachedFactor as far as this block has opened it, in the layout of its product.
  struct Opened {
    Words own;   // this party's share in the opened rows, and its mask in the others
    Words peer;  // the peer's share less its mask, and 0 in the others
    size_t rows = 0;
    size_t arriving = 0;
  };

  std::map<const Pool*, std::shared_ptr<TripleStock>> stocks;
  std::map<size_t, Opened> opened;  // by instruction
  u64 state = 0;                    // the serial of the one that its runs work on
};

// The rows of a state as the right factor of a product, such as attention's keys or values.
//
// Takes:   shares of X in each run of a block, and the rows Y that have been appended so far.
// Gives:   shares of X * Y, or with `transposed` of X * Y^T. Missing rows count as zeros.
// Uses:    one Beaver triple for the whole block: each party's B masks every row that Y may get,
// and
//          its A has other rows for each run.
// Costs:   from each party a residue for each entry of X and of the rows that are new to this
// block;
//          1 round. So a block's first run also opens all earlier rows, under its own masks.
// Reveals: X - A and Y - B, to the peer. Opening a row overwrites its mask, so none serves twice.
class CachedFactor {
 public:
  CachedFactor(const Operands& operands, const TripleUse& use);

  size_t online_bytes() const;
  size_t catch_up_bytes() const { return 2 * packed_bytes(size(), use_.modulus.bits()); }
  size_t kept_bytes() const { return size() * sizeof(u64); }

  // Y, or its transpose, in the clear.
  Words plain(const State& state) const;
  // Clears the entries of `left` that meet missing rows.
  void send(Frame& frame, MatrixTriple& triple, Words& left) const;
  Words finish(Frame& frame, MatrixTriple triple, const Words& left) const;

 private:
  size_t size() const { return use_.shape.batch * capacity_ * width_; }
  const State::Rows& rows_of(const State& state) const;
  // Calls visit(place in the factor, place in the state) for the entries of those rows.
  template <class Visit>
  void for_rows(size_t first, size_t end, Visit visit) const;
  void clear_missing(Words& by_row, size_t rows) const;

  TripleUse use_;
  size_t state_;
  size_t instruction_;
  bool transposed_;
  size_t capacity_;
  size_t width_;
  size_t appended_;  // entries in each run
};

Factories state_instructions();

}  // namespace obliq
