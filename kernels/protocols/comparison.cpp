#include "protocols/comparison.h"

#include <bit>

#include "correlations/bit_and.h"
#include "correlations/one_hot.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

constexpr unsigned kBlockBits = 4;
// A tree node says whether its blocks make a carry, and whether they pass one on.
constexpr u8 kMakes = 1;
constexpr u8 kPasses = 2;

// The top block has no carry out, so it takes one bit more in a table of the same size.
class Comparison : public Instruction {
 public:
  const char* protocol() const override { return "millionaires"; }
  size_t rounds() const override { return 1 + std::bit_width(blocks_ - 1); }

  Correlations correlations(const std::any* /*encoded*/) const override {
    const auto index = equality_ ? OneHot::Index::kXor : OneHot::Index::kAdditive;
    Correlations needed;
    needed.add(OneHot((blocks_ - 1) * size_, low_index_bits(), index));
    needed.add(OneHot(size_, top_bits(), index));
    for (size_t nodes = blocks_; nodes > 1; nodes -= nodes / 2)
      needed.add(BitAnd(nodes / 2 * size_, 2));
    return needed;
  }

  void simulate(Frame& frame) const override {
    *frame.out[0] = Words(size_);
    simd::for_each(size_, [equality = equality_, bits = bits_, in = frame.in[0]->data(),
                           out = frame.out[0]->data()](size_t i) {
      out[i] =
          equality ? static_cast<u64>((in[i] & low_mask(bits)) == 0) : (in[i] >> (bits - 1)) & 1;
    });
  }

  Task run(Frame& frame) const override {
    Flight& flight = *frame.flight;
    auto low = frame.stock.take<OneHot>();
    auto top = frame.stock.take<OneHot>();
    set_digits(frame, low, top);
    low.send(flight);
    top.send(flight);
    co_await Exchange{};

    Bytes nodes(blocks_ * size_);  // [block][element]
    const Bytes low_nodes = std::move(low).finish(flight).look_up(table(false));
    const Bytes top_nodes = std::move(top).finish(flight).look_up(table(true));
    std::copy_n(top_nodes.data(), size_,
                std::copy_n(low_nodes.data(), low_nodes.size(), nodes.data()));

    for (size_t count = blocks_; count > 1; count -= count / 2) {
      auto product = frame.stock.take<BitAnd>();
      product.send(flight, pair_up(nodes, count / 2));
      co_await Exchange{};
      merge(nodes, count, std::move(product).finish(flight));
    }
    *frame.out[0] = Words(size_);
    simd::for_each(size_,
                   [shift = equality_ ? 1 : 0, in = nodes.data(),
                    out = frame.out[0]->data()](size_t i) { out[i] = (in[i] >> shift) & 1; });
  }

 protected:
  Comparison(Operands& operands, bool equality) : equality_(equality) {
    operands.require_counts(1, 1);
    size_ = operands.common_size();
    bits_ = operands.number("bits", 1, operands.in[0].ring);
    require(operands.out[0].ring == 1, "the result is a bit");
    blocks_ = std::max<size_t>(ceil_div(bits_ - 1, kBlockBits), 1);
  }

 private:
  unsigned low_index_bits() const { return kBlockBits + (equality_ ? 0 : 1); }
  unsigned top_bits() const { return bits_ - kBlockBits * (blocks_ - 1); }

  // A sum is 0 when the client's share equals the negation of the server's.
  void set_digits(const Frame& frame, OneHot& low, OneHot& top) const {
    const auto negate = static_cast<u64>(equality_ && !frame.is_client());
    Words digits(size_);
    for (size_t block = 0; block < blocks_; ++block) {
      const bool last = block + 1 == blocks_;
      simd::for_each(size_, [=, mask = low_mask(last ? top_bits() : kBlockBits),
                             in = frame.in[0]->data(), out = digits.data()](size_t i) {
        out[i] = (negate_if(negate, in[i]) >> (kBlockBits * block)) & mask;
      });
      (last ? top : low).set_index(last ? 0 : block * size_, digits.data(), size_, 0);
    }
  }

  // For the top block, a carry "made" is its sign bit, and one "passed" flips that bit.
  std::vector<u8> table(bool top) const {
    std::vector<u8> entries(size_t{1} << (top ? top_bits() : low_index_bits()));
    const size_t half = entries.size() / 2;
    for (size_t sum = 0; sum < entries.size(); ++sum) {
      const bool passes = equality_ ? sum == 0 : sum % half == half - 1;
      entries[sum] = (!equality_ && sum >= half ? kMakes : 0) | (passes ? kPasses : 0);
    }
    return entries;
  }

  // For each pair of nodes: whether the upper passes a carry, and both bits of the lower.
  Bytes pair_up(const Bytes& nodes, size_t pairs) const {
    Bytes operands(pairs * size_);
    for (size_t pair = 0; pair < pairs; ++pair) {
      simd::for_each(size_,
                     [lower = &nodes[2 * pair * size_], upper = &nodes[(2 * pair + 1) * size_],
                      out = &operands[pair * size_]](size_t i) {
                       out[i] = static_cast<u8>((upper[i] >> 1) | (lower[i] << 1));
                     });
    }
    return operands;
  }

  void merge(Bytes& nodes, size_t count, const Bytes& products) const {
    for (size_t pair = 0; pair < count / 2; ++pair) {
      simd::for_each(size_, [upper = &nodes[(2 * pair + 1) * size_],
                             product = &products[pair * size_], out = &nodes[pair * size_]](
                                size_t i) { out[i] = (upper[i] & kMakes) ^ product[i]; });
    }
    if (count % 2 == 1) std::copy_n(&nodes[(count - 1) * size_], size_, &nodes[count / 2 * size_]);
  }

  bool equality_;
  size_t size_;
  unsigned bits_;
  size_t blocks_;
};

template <bool kEquality>
struct ComparisonOf : Comparison {
  explicit ComparisonOf(Operands& operands) : Comparison(operands, kEquality) {}
};

}  // namespace

Factories comparison_instructions() {
  return {{"negative", make<ComparisonOf<false>>}, {"is_zero", make<ComparisonOf<true>>}};
}

}  // namespace obliq
