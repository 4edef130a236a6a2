#include "protocols/comparison.h"

#include <bit>

#include "correlations/bit_and.h"
#include "correlations/carry.h"
#include "correlations/one_hot.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

// Reads one node from each block of the shares, and merges the nodes in a tree. Arrays of nodes are
// [block][element], the lowest block first.
class Comparison : public Instruction {
 public:
  const char* protocol() const override { return "millionaires"; }
  size_t rounds() const override {
    return 1 + std::bit_width((blocks_ - 1) / joined_) + (last_count() > 1 ? 1 : 0);
  }

 protected:
  explicit Comparison(Operands& operands)
      : block_bits_(operands.number_or("block", Carry::kMaxBits, 1, Carry::kMaxBits)),
        joined_(operands.number_or("joined", 1, 3, limits::kJoinedBlocks)) {
    operands.require_counts(1, 1);
    size_ = operands.common_size();
    bits_ = operands.number("bits", 1, operands.in[0].ring);
    require(operands.out[0].ring == 1, "the result is a bit");
    blocks_ = std::max<size_t>(ceil_div(bits_ - 1, block_bits_), 1);
  }

  size_t low_size() const { return (blocks_ - 1) * size_; }
  unsigned top_shift() const { return block_bits_ * (blocks_ - 1); }

  // The nodes that are left when the pairs end.
  size_t last_count() const {
    size_t count = blocks_;
    while (count > joined_) count -= count / 2;
    return count;
  }

  void add_tree(Correlations& needed, unsigned node_bits) const {
    for (size_t count = blocks_; count > joined_; count -= count / 2) {
      needed.add(BitAnd(count / 2 * size_, node_bits));
    }
  }

  // For each pair of nodes: the upper one's bit `gate`, and above it the lower one.
  Bytes pair_up(const Bytes& nodes, size_t count, unsigned gate) const {
    Bytes operands(count / 2 * size_);
    for (size_t pair = 0; pair < count / 2; ++pair) {
      simd::for_each(
          size_, [gate, lower = &nodes[2 * pair * size_], upper = &nodes[(2 * pair + 1) * size_],
                  out = &operands[pair * size_]](size_t i) {
            out[i] = static_cast<u8>(((upper[i] >> gate) & 1) | (lower[i] << 1));
          });
    }
    return operands;
  }

  // Each pair becomes its product, XOR the `kept` bits of its upper node.
  void merge(Bytes& nodes, size_t count, const Bytes& products, u8 kept) const {
    for (size_t pair = 0; pair < count / 2; ++pair) {
      simd::for_each(size_, [kept, upper = &nodes[(2 * pair + 1) * size_],
                             product = &products[pair * size_], out = &nodes[pair * size_]](
                                size_t i) { out[i] = (upper[i] & kept) ^ product[i]; });
    }
    if (count % 2 == 1) std::copy_n(&nodes[(count - 1) * size_], size_, &nodes[count / 2 * size_]);
  }

  unsigned block_bits_;
  size_t joined_;
  size_t size_;
  unsigned bits_;
  size_t blocks_;
};

// The sign is the XOR of the shares' top bits, and of the carry out of the bits below.
class Negative : public Comparison {
 public:
  explicit Negative(Operands& operands) : Comparison(operands), few_bytes_(operands.few_bytes) {}

  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(Carry(low_size(), block_bits_));
    needed.add(Carry(size_, bits_ - 1 - top_shift()));
    add_tree(needed, 2);
    if (last_count() > 1) needed.add(OneHot(size_, join_bits(), OneHot::Index::kXor, few_bytes_));
    return needed;
  }

  void simulate(Frame& frame) const override {
    *frame.out[0] = Words(size_);
    simd::for_each(size_, [top = bits_ - 1, in = frame.in[0]->data(),
                           out = frame.out[0]->data()](size_t i) { out[i] = (in[i] >> top) & 1; });
  }

  Task run(Frame& frame) const override {
    Flight& flight = *frame.flight;
    const u64* x = frame.in[0]->data();
    auto low = frame.stock.take<Carry>();
    auto top = frame.stock.take<Carry>();
    for (size_t block = 0; block + 1 < blocks_; ++block) {
      low.set_digits(block * size_, x, size_, block_bits_ * block);
    }
    top.set_digits(0, x, size_, top_shift());
    low.send(flight);
    top.send(flight);
    co_await Exchange{};

    Bytes nodes(blocks_ * size_);
    std::move(low).finish(flight, nodes.data());
    std::move(top).finish(flight, &nodes[low_size()]);
    for (size_t count = blocks_; count > joined_; count -= count / 2) {
      auto product = frame.stock.take<BitAnd>();
      product.send(flight, pair_up(nodes, count, std::countr_zero(Carry::kPasses)));
      co_await Exchange{};
      merge(nodes, count, std::move(product).finish(flight), Carry::kMakes);
    }
    if (last_count() > 1) {
      auto one_hot = frame.stock.take<OneHot>();
      one_hot.set_index(0, join_index(nodes).data(), size_, 0);
      one_hot.send(flight);
      co_await Exchange{};
      const Bytes passed = std::move(one_hot).finish(flight).look_up(join_table());
      simd::for_each(size_, [in = passed.data(), own = &nodes[(last_count() - 1) * size_],
                             out = nodes.data()](size_t i) { out[i] = in[i] ^ own[i]; });
    }
    *frame.out[0] = Words(size_);
    simd::for_each(size_, [x, top = bits_ - 1, carry = nodes.data(), out = frame.out[0]->data()](
                              size_t i) { out[i] = ((x[i] >> top) ^ carry[i]) & 1; });
  }

 private:
  // The index has, for each node above the lowest, whether the one below makes a carry and whether
  // it passes that on. The table says whether the top node passes a carry out.
  unsigned join_bits() const { return 2 * (last_count() - 1); }

  Words join_index(const Bytes& nodes) const {
    Words index(size_, 0);
    for (size_t node = 0; node + 1 < last_count(); ++node) {
      simd::for_each(size_, [shift = 2 * node, lower = &nodes[node * size_],
                             upper = &nodes[(node + 1) * size_], out = index.data()](size_t i) {
        out[i] |= static_cast<u64>((lower[i] & Carry::kMakes) | (upper[i] & Carry::kPasses))
                  << shift;
      });
    }
    return index;
  }

  std::vector<u8> join_table() const {
    std::vector<u8> table(size_t{1} << join_bits());
    for (size_t index = 0; index < table.size(); ++index) {
      for (unsigned bit = 0; bit < join_bits(); bit += 2) {
        table[index] = (table[index] ^ (index >> bit)) & (index >> (bit + 1)) & 1;
      }
    }
    return table;
  }

  bool few_bytes_;
};

// A sum is 0 when the client's share equals the negation of the server's, in every block. The top
// block takes up to one bit more.
class IsZero : public Comparison {
 public:
  explicit IsZero(Operands& operands) : Comparison(operands) {}

  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(OneHot(low_size(), block_bits_, OneHot::Index::kXor));
    needed.add(OneHot(size_, bits_ - top_shift(), OneHot::Index::kXor));
    add_tree(needed, 1);
    return needed;
  }

  void simulate(Frame& frame) const override {
    *frame.out[0] = Words(size_);
    simd::for_each(size_,
                   [mask = low_mask(bits_), in = frame.in[0]->data(), out = frame.out[0]->data()](
                       size_t i) { out[i] = static_cast<u64>((in[i] & mask) == 0); });
  }

  Task run(Frame& frame) const override {
    Flight& flight = *frame.flight;
    Words x(size_);
    simd::for_each(size_, [negate = static_cast<u64>(!frame.is_client()), in = frame.in[0]->data(),
                           out = x.data()](size_t i) { out[i] = negate_if(negate, in[i]); });
    auto low = frame.stock.take<OneHot>();
    auto top = frame.stock.take<OneHot>();
    for (size_t block = 0; block + 1 < blocks_; ++block) {
      low.set_index(block * size_, x.data(), size_, block_bits_ * block);
    }
    top.set_index(0, x.data(), size_, top_shift());
    low.send(flight);
    top.send(flight);
    co_await Exchange{};

    const Selector low_blocks = std::move(low).finish(flight);
    const Selector top_block = std::move(top).finish(flight);
    Bytes nodes(blocks_ * size_);
    for (size_t i = 0; i < low_size(); ++i) nodes[i] = low_blocks.entry(i, 0);
    for (size_t i = 0; i < size_; ++i) nodes[low_size() + i] = top_block.entry(i, 0);
    for (size_t count = blocks_; count > 1; count -= count / 2) {
      auto product = frame.stock.take<BitAnd>();
      product.send(flight, pair_up(nodes, count, 0));
      co_await Exchange{};
      merge(nodes, count, std::move(product).finish(flight), 0);
    }
    *frame.out[0] = Words(size_);
    std::copy_n(nodes.data(), size_, frame.out[0]->data());
  }
};

}  // namespace

Factories comparison_instructions() {
  return {{"negative", {make<Negative>, {"bits", "block", "joined"}}},
          {"is_zero", {make<IsZero>, {"bits"}}}};
}

}  // namespace obliq
