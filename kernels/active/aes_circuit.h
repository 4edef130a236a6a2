// AES-128 as a garbled circuit. A row holds one bit of each of the block's bytes.
//
// The S-box inverts in a tower of fields, where each step adjoins an X with X^2 = gX + 1 and g is
// the X of the step before. That takes 36 ANDs.
#pragma once

#include "active/garbling.h"

namespace obliq::active {

using AesState = std::array<Row, 8>;

// The S-box as a list of gates, less its final constant. Gates 0 to 7 are the input's bits.
class SboxCircuit {
 public:
  SboxCircuit()
      : outputs_(mapped(kFromTower, inverse(mapped(kToTower, {0, 1, 2, 3, 4, 5, 6, 7})))) {}

  size_t size() const { return gates_.size(); }

  // `rows` has room for size() of them.
  void apply(Gates& gates, AesState& state, Row* rows) const {
    std::ranges::copy(state, rows);
    for (size_t i = state.size(); i < size(); ++i) {
      const auto [is_and, a, b] = gates_[i];
      rows[i] = is_and ? gates.conjoin(rows[a], rows[b], Row::kWires) : rows[a] ^ rows[b];
    }
    for (size_t bit = 0; bit < state.size(); ++bit) state[bit] = rows[outputs_[bit]];
  }

 private:
  // The gates of an element's bits. The upper half is the coefficient of X.
  using Element = std::vector<size_t>;
  // The image of each bit.
  using Matrix = std::array<u8, 8>;
  struct Gate {
    bool is_and;
    size_t a;
    size_t b;
    bool operator==(const Gate&) const = default;
  };

  // The powers of a root of AES's polynomial; and the way back, with the S-box's own linear map.
  static constexpr Matrix kToTower{0x01, 0x82, 0x54, 0x5e, 0xe1, 0x27, 0xe5, 0xcf};
  static constexpr Matrix kFromTower{0x1f, 0x06, 0x36, 0x82, 0x50, 0xcc, 0x1a, 0x38};

  static Element low(const Element& x) { return {x.begin(), x.begin() + std::ssize(x) / 2}; }
  static Element high(const Element& x) { return {x.begin() + std::ssize(x) / 2, x.end()}; }
  static Element joined(Element lower, const Element& upper) {
    for (const size_t bit : upper) lower.push_back(bit);
    return lower;
  }

  size_t gate(bool is_and, size_t a, size_t b) {
    const Gate wanted{is_and, std::min(a, b), std::max(a, b)};
    const auto index = static_cast<size_t>(std::ranges::find(gates_, wanted) - gates_.begin());
    if (index == size()) gates_.push_back(wanted);
    return index;
  }

  Element sum(Element x, const Element& y) {
    for (size_t bit = 0; bit < x.size(); ++bit) x[bit] = gate(false, x[bit], y[bit]);
    return x;
  }

  Element mapped(const Matrix& matrix, const Element& x) {
    Element image;
    for (size_t target = 0; target < x.size(); ++target) {
      for (size_t source = 0; source < x.size(); ++source) {
        if ((matrix[source] >> target & 1) == 0) continue;
        if (image.size() == target) {
          image.push_back(x[source]);
        } else {
          image.back() = gate(false, image.back(), x[source]);
        }
      }
    }
    return image;
  }

  Element times_generator(const Element& x) {
    return x.size() == 1 ? x : joined(high(x), sum(low(x), times_generator(high(x))));
  }

  Element square(const Element& x) {
    if (x.size() == 1) return x;
    const Element upper = square(high(x));
    const Element lower = sum(square(low(x)), upper);
    return joined(lower, times_generator(upper));
  }

  // Each call stands in a statement of its own: both parties must list the gates in one order.
  Element product(const Element& x, const Element& y) {
    if (x.size() == 1) return {gate(true, x[0], y[0])};
    const Element upper = product(high(x), high(y));
    const Element lower = sum(product(low(x), low(y)), upper);
    const Element folded_x = sum(low(x), high(x));
    const Element middle = sum(product(folded_x, sum(low(y), high(y))), lower);
    return joined(lower, sum(middle, times_generator(upper)));
  }

  // The conjugate, over the norm.
  Element inverse(const Element& x) {
    if (x.size() == 2) return square(x);
    const Element conjugate = sum(low(x), times_generator(high(x)));
    const Element cross = product(low(x), conjugate);
    const Element scale = inverse(sum(cross, square(high(x))));
    const Element lower = product(conjugate, scale);
    return joined(lower, product(high(x), scale));
  }

  std::vector<Gate> gates_{8, Gate{false, 0, 0}};
  Element outputs_;
};

// The pads that hide a read-only copy: AES of each block's number, under one party's key. That
// party makes them all in the clear, and a circuit makes the one at a secret number.
class Pads {
 public:
  static constexpr size_t kBits = 128;
  static constexpr size_t kKeyBits = 8 * sizeof(simd::AesKey);
  static constexpr size_t kAnds = size_t{10} * 16 * 36;

  // Draws the owner's key, and feeds in its round keys. 1 round.
  Pads(Authenticator& authenticator, Role owner) {
    Bits own;
    if (owner == authenticator.role()) {
      key_ = expand_key(os_random_block());
      key_.rounds[0] ^= os_random_block();  // as in Cipher::whitened_keys
      append_bits(own, &key_, kKeyBits);
    }
    round_keys_ = authenticator.input_of(owner, own, kKeyBits);
  }

  // For the owner: `count` plain blocks, each under the pad of its number, from `first` on.
  void mask(const void* plain, size_t first, Block* masked, size_t count) const {
    simd::kernels().aes_counter(key_, 0, first, masked, count);
    add_blocks(masked, plain, count);
  }

  // Adds the pad with this number to kBits labels.
  void add(Gates& gates, WireSpan number, Block* labels) {
    AesState state{};
    for (size_t i = 0; i < number.size(); ++i) cell(state, i) = gates.label(number[i]);
    simd::vectorised([&] { encrypt(gates, state); });
    for (size_t i = 0; i < kBits; ++i) labels[i] ^= cell(state, i);
  }

 private:
  static Block& cell(AesState& state, size_t bit) { return state[bit % 8].labels[bit / 8]; }

  void encrypt(Gates& gates, AesState& state) {
    constexpr unsigned kSboxConstant = 0x63;
    constexpr size_t kRoundKeys = kKeyBits / kBits;
    for (size_t round = 0; round < kRoundKeys; ++round) {
      if (round > 0) {
        sbox().apply(gates, state, rows_.data());
        for (size_t bit = 0; bit < state.size(); ++bit) {
          state[bit] = moved(state[bit], [](size_t i) { return (i + 4 * (i % 4)) % 16; });
          if ((kSboxConstant >> bit & 1) != 0) state[bit] ^= Row::of(gates.one());
        }
        if (round + 1 < kRoundKeys) mix_columns(state);
      }
      for (size_t i = 0; i < kBits; ++i)
        cell(state, i) ^= gates.label(round_keys_[round * kBits + i]);
    }
  }

  [[gnu::noinline]] static const SboxCircuit& sbox() {
    static const SboxCircuit circuit;
    return circuit;
  }

  template <class Source>
  static Row moved(const Row& row, Source source) {
    Row result;
    for (size_t i = 0; i < Row::kWires; ++i) result.labels[i] = row.labels[source(i)];
    return result;
  }

  static Row from_below(const Row& row, size_t steps) {
    return moved(row, [=](size_t i) { return i / 4 * 4 + (i + steps) % 4; });
  }

  static void mix_columns(AesState& state) {
    constexpr unsigned kPolynomial = 0x1b;
    AesState pairs;
    for (size_t bit = 0; bit < 8; ++bit) pairs[bit] = state[bit] ^ from_below(state[bit], 1);
    for (size_t bit = 0; bit < 8; ++bit) {
      state[bit] ^= pairs[bit] ^ from_below(pairs[bit], 2);
      if (bit > 0) state[bit] ^= pairs[bit - 1];
      if ((kPolynomial >> bit & 1) != 0) state[bit] ^= pairs[7];
    }
  }

  simd::AesKey key_{};
  Wires round_keys_;
  std::vector<Row> rows_{sbox().size()};
};

}  // namespace obliq::active
