// Dual execution, the Eval of Figure 4 in "Efficient Actively Secure DPF and RAM-based 2PC with
// One-Bit Leakage", with half gates and free XOR.
//
// Takes:   authenticated wires, and a circuit that both parties know.
// Gives:   authenticated wires. Each party garbles the circuit and evaluates the peer's copy. A
//          wrong copy leaves wires whose two labels disagree, and which fail the last check.
// Costs:   in each direction, two blocks for an AND and one for a bit times a share; 1 round.
// Reveals: nothing. Each block is masked by the hash of a label that the peer lacks.
#pragma once

#include <cstring>

#include "active/authenticator.h"
#include "primitives/point_tree.h"

namespace obliq::active {

inline constexpr size_t kAndBytes = 2 * sizeof(Block);

// `terms` need not be aligned.
inline void add_blocks(Block* sums, const void* terms, size_t count) {
  simd::for_each(count * sizeof(Block),
                 [out = reinterpret_cast<u8*>(sums), in = static_cast<const u8*>(terms)](size_t i) {
                   out[i] ^= in[i];
                 });
}

// Of wires, in one of the two circuits.
using Labels = std::vector<Block>;

// The labels that are hashed together. Two rows fill one batch of key schedules.
struct alignas(64) Row {
  static constexpr size_t kWires = 16;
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

  virtual Block label(const Wire& wire) const = 0;
  // Adding it negates a wire.
  virtual Block one() const = 0;
  // The ANDs of the first `count` wires. The rest of the result is unspecified.
  virtual Row conjoin(const Row& a, const Row& b, size_t count) = 0;

  Labels labels(WireSpan wires) const {
    Labels all(wires.size());
    for (size_t i = 0; i < wires.size(); ++i) all[i] = label(wires[i]);
    return all;
  }

  // products[i] = factors[i] AND bit. They may be the same labels.
  void conjoin_each(const Block* factors, Block bit, Block* products, size_t count) {
    const Row bits = Row::of(bit);
    Row row{};
    for (size_t first = 0; first < count; first += Row::kWires) {
      const size_t some = std::min(Row::kWires, count - first);
      std::copy_n(factors + first, some, row.labels);
      std::copy_n(conjoin(row, bits, some).labels, some, products + first);
    }
  }
};

// Also multiplies long values, by one half gate for each of their blocks.
class HalfGates : public Gates {
 public:
  // Adds to shares[i] this party's XOR share of bits[i] times the garbler's values[i].
  virtual void multiply(const Block* bits, const Block* values, Block* shares, size_t count) = 0;

 protected:
  static constexpr size_t kPair = 2 * Row::kWires;
  static constexpr size_t kRun = 256;  // of products that are hashed together

  // `seed` must be new for each circuit.
  HalfGates(Flight& flight, Block seed, Role garbler)
      : flight_(flight), seed_(seed ^ Block{0, static_cast<u64>(garbler)}) {}

  static Block if_coloured(Block label, Block value) { return select_block(label[0] >> 1, value); }
  // Each hash has a key of its own.
  u64 next_tweaks(size_t count) { return std::exchange(tweaks_, tweaks_ + count); }

  Flight& flight_;
  Block seed_;

 private:
  u64 tweaks_ = 0;
};

// Works on the labels of 0.
class Garbler final : public HalfGates {
 public:
  Garbler(Flight& flight, Block seed, Role garbler, Block delta)
      : HalfGates(flight, seed, garbler), delta_(delta) {}

  Block label(const Wire& wire) const override { return wire.zero; }
  Block one() const override { return delta_; }

  Row conjoin(const Row& a, const Row& b, size_t count) override {
    alignas(64) Block of_zeros[kPair];
    alignas(64) Block of_ones[kPair];
    std::ranges::copy(b.labels, std::ranges::copy(a.labels, of_zeros).out);
    hash_both(of_zeros, of_zeros, of_ones, kPair);
    u8* message = send(count * kAndBytes);
    Row product = a;
    for (size_t i = 0, j = Row::kWires; i < count; ++i, ++j) {
      Block table[2] = {of_zeros[i] ^ of_ones[i] ^ if_coloured(b.labels[i], delta_),
                        of_zeros[j] ^ of_ones[j]};
      product.labels[i] = of_zeros[i] ^ if_coloured(a.labels[i], table[0]) ^ of_zeros[j] ^
                          if_coloured(b.labels[i], table[1]);
      table[1] ^= a.labels[i];
      std::memcpy(message + i * kAndBytes, table, kAndBytes);
    }
    return product;
  }

  // The evaluator's share equals this one where the bit is 0, and differs by the value where it
  // is 1.
  void multiply(const Block* bits, const Block* values, Block* shares, size_t count) override {
    u8* message = send(count * sizeof(Block));
    alignas(64) Block of_zeros[kRun];
    alignas(64) Block of_ones[kRun];
    for (size_t first = 0; first < count; first += kRun) {
      const size_t some = std::min(kRun, count - first);
      hash_both(bits + first, of_zeros, of_ones, some);
      for (size_t i = 0, at = first; i < some; ++i, ++at) {
        const Block correction = of_zeros[i] ^ of_ones[i] ^ values[at];
        shares[at] ^= of_zeros[i] ^ if_coloured(bits[at], correction);
        std::memcpy(message + at * sizeof(Block), &correction, sizeof(Block));
      }
    }
  }

 private:
  void hash_both(const Block* zeros, Block* of_zeros, Block* of_ones, size_t count) {
    simd::kernels().tweaked_hash_pair(seed_, next_tweaks(count), zeros, delta_, of_zeros, of_ones,
                                      count);
  }
  // The peer's copy has the same length.
  u8* send(size_t bytes) {
    flight_.expect_bytes(bytes);
    return flight_.append(bytes);
  }

  Block delta_;
};

// Works on the active labels, after the exchange.
class Evaluator final : public HalfGates {
 public:
  Evaluator(Flight& flight, Block seed, Role garbler) : HalfGates(flight, seed, garbler) {}

  Block label(const Wire& wire) const override { return wire.active; }
  Block one() const override { return Block{}; }

  Row conjoin(const Row& a, const Row& b, size_t count) override {
    alignas(64) Block hashed[kPair];
    std::ranges::copy(b.labels, std::ranges::copy(a.labels, hashed).out);
    hash(hashed, hashed, kPair);
    const u8* message = flight_.next(count * kAndBytes);
    Row product = a;
    for (size_t i = 0, j = Row::kWires; i < count; ++i, ++j) {
      Block table[2];
      std::memcpy(table, message + i * kAndBytes, kAndBytes);
      product.labels[i] = hashed[i] ^ if_coloured(a.labels[i], table[0]) ^ hashed[j] ^
                          if_coloured(b.labels[i], table[1] ^ a.labels[i]);
    }
    return product;
  }

  void multiply(const Block* bits, const Block* /*values*/, Block* shares, size_t count) override {
    const u8* message = flight_.next(count * sizeof(Block));
    alignas(64) Block hashed[kRun];
    for (size_t first = 0; first < count; first += kRun) {
      const size_t some = std::min(kRun, count - first);
      hash(bits + first, hashed, some);
      for (size_t i = 0, at = first; i < some; ++i, ++at) {
        Block correction;
        std::memcpy(&correction, message + at * sizeof(Block), sizeof(Block));
        shares[at] ^= hashed[i] ^ if_coloured(bits[at], correction);
      }
    }
  }

 private:
  void hash(const Block* labels, Block* hashed, size_t count) {
    simd::kernels().tweaked_hash(seed_, next_tweaks(count), labels, hashed, count);
  }
};

// Calls circuit(gates) as the garbler, and then as the evaluator. It returns its outputs' labels.
template <class Body>
Wires execute_twice(Authenticator& authenticator, Body circuit) {
  Flight& flight = authenticator.flight();
  const Block seed = authenticator.next_seed();
  Garbler garbler(flight, seed, authenticator.role(), authenticator.delta());
  const Labels zeros = circuit(garbler);
  flight.exchange();
  Evaluator evaluator(flight, seed, peer_of(authenticator.role()));
  const Labels active = circuit(evaluator);
  Wires outputs(zeros.size());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = {zeros[i], active[i]};
  return outputs;
}

}  // namespace obliq::active
