// Garbled circuits with half gates and free XOR, on 32 wires at once.
//
// Each party garbles a circuit and evaluates the peer's copy, in one exchange. An AND costs two
// blocks in each direction.
#pragma once

#include <cstring>

#include "active/authenticator.h"
#include "primitives/point_tree.h"

namespace obliq::active {

struct alignas(64) Row {
  static constexpr size_t kWires = 32;
  Block labels[kWires];

  static Row of(Block label) {
    Row row;
    std::fill_n(row.labels, kWires, label);
    return row;
  }
  Row operator^(const Row& other) const {
    Row sum;
    const auto* a = reinterpret_cast<const u64*>(labels);
    const auto* b = reinterpret_cast<const u64*>(other.labels);
    for (size_t i = 0; i < 2 * kWires; ++i) reinterpret_cast<u64*>(sum.labels)[i] = a[i] ^ b[i];
    return sum;
  }
  Row& operator^=(const Row& other) { return *this = *this ^ other; }
};

// What a circuit is written against, so that one text serves the garbler and the evaluator.
class Gates {
 public:
  virtual ~Gates() = default;
  // Adding it negates a wire.
  virtual Block one() const = 0;
  virtual Row conjoin(const Row& a, const Row& b) = 0;

 protected:
  using Table = std::array<Row, 2>;

  // `seed` must be new for each circuit.
  Gates(Flight& flight, Block seed, Role garbler)
      : flight_(flight), seed_(seed ^ Block{0, static_cast<u64>(garbler)}) {}

  static Block if_coloured(Block label, Block value) { return select_block(label[0] >> 1, value); }

  Row hash(const Row& row, u64 half) const {
    Row hashed;
    simd::kernels().tweaked_hash(seed_, tweak(half), row.labels, hashed.labels, Row::kWires);
    return hashed;
  }
  // `of_ones` gets the hashes of the other labels.
  Row hash_both(const Row& zeros, Block delta, u64 half, Row& of_ones) const {
    Row hashed;
    simd::kernels().tweaked_hash_pair(seed_, tweak(half), zeros.labels, delta, hashed.labels,
                                      of_ones.labels, Row::kWires);
    return hashed;
  }

  Flight& flight_;
  u64 rows_ = 0;

 private:
  u64 tweak(u64 half) const { return (2 * rows_ + half) * Row::kWires; }

  Block seed_;
};

// Works on the labels of 0.
class Garbler : public Gates {
 public:
  Garbler(Flight& flight, Block seed, Role garbler, Block delta)
      : Gates(flight, seed, garbler), delta_(delta) {}

  Block one() const override { return delta_; }
  Row conjoin(const Row& a, const Row& b) override {
    Table table;
    const Row of_a = hash_both(a, delta_, 0, table[0]);
    const Row of_b = hash_both(b, delta_, 1, table[1]);
    ++rows_;
    Row product;
    for (size_t i = 0; i < Row::kWires; ++i) {
      Block& first = table[0].labels[i];
      Block& second = table[1].labels[i];
      first ^= of_a.labels[i] ^ if_coloured(b.labels[i], delta_);
      second ^= of_b.labels[i];
      product.labels[i] = of_a.labels[i] ^ if_coloured(a.labels[i], first) ^ of_b.labels[i] ^
                          if_coloured(b.labels[i], second);
      second ^= a.labels[i];
    }
    std::memcpy(flight_.append(sizeof table), &table, sizeof table);
    flight_.expect_bytes(sizeof table);
    return product;
  }

 private:
  Block delta_;
};

// Works on the active labels, after the exchange.
class Evaluator : public Gates {
 public:
  Evaluator(Flight& flight, Block seed, Role garbler) : Gates(flight, seed, garbler) {}

  Block one() const override { return Block{}; }
  Row conjoin(const Row& a, const Row& b) override {
    Table table;
    std::memcpy(&table, flight_.next(sizeof table), sizeof table);
    Row product = hash(a, 0) ^ hash(b, 1);
    ++rows_;
    for (size_t i = 0; i < Row::kWires; ++i) {
      product.labels[i] ^= if_coloured(a.labels[i], table[0].labels[i]) ^
                           if_coloured(b.labels[i], table[1].labels[i] ^ a.labels[i]);
    }
    return product;
  }
};

}  // namespace obliq::active
