#include "protocols/oblivious_memory.h"

#include <cstring>

#include "correlations/point_function.h"
#include "protocols/arrays.h"
#include "protocols/scatter.h"
#include "protocols/shared_cipher.h"

namespace obliq {
namespace {

constexpr size_t kKeyWords = limits::kMemoryKeyWords;

std::vector<u128> round_keys_of(const Words& key) {
  return Cipher::of(Cipher::Kind::kAes).whitened_keys(Block{key[0], key[1]}, Block{key[2], key[3]});
}

// A pad is a word of AES on the block (row, this number).
size_t pad_stream(size_t width, size_t array, size_t column) {
  return array * ceil_div(width, 2) + column / 2;
}

class Refresh : public ArrayInstruction {
 public:
  explicit Refresh(Operands& operands)
      : ArrayInstruction(operands, 1, 2), to_client_(operands.flag("to_client")) {
    require(operands.out[0].size == size() && operands.out[1].size == kKeyWords, "wrong size");
    holders_ = operands.in[0].holders;
    if (to_client_) {
      require(holders_.server, "the client has the whole array already");
      holders_.client = false;
      operands.out[0].holders = {true, false};
    }
    operands.out[1].holders = holders_;
  }
  size_t rounds() const override { return 1; }
  size_t direct_bytes() const override { return count_of(holders_) * packed_bytes(size(), ring_); }

  void simulate(Frame& frame) const override {
    *frame.out[0] = Words::copy_of(frame.in[0]->data(), size());
    *frame.out[1] = Words(kKeyWords, 0);
  }

  Task run(Frame& frame) const override {
    const bool sends = holders_[frame.party.role];
    const bool receives = holders_[peer_of(frame.party.role)];
    const std::array drawn{os_random_block(), os_random_block()};
    Words key(kKeyWords, 0);
    if (sends) std::memcpy(key.data(), drawn.data(), sizeof drawn);
    Words copy = sends ? padded(*frame.in[0], key) : Words();
    if (sends) frame.flight->put(copy.data(), size(), ring_);
    if (receives) frame.flight->expect(size(), ring_);
    co_await Exchange{};
    if (receives) {
      Words sum = frame.flight->get(size(), ring_);
      const u64* own = sends ? copy.data() : frame.in[0]->data();
      simd::for_each(size(), [own, out = sum.data()](size_t i) { out[i] += own[i]; });
      copy = std::move(sum);
    } else if (to_client_) {
      std::fill_n(copy.data(), size(), 0);
    }
    *frame.out[0] = std::move(copy);
    *frame.out[1] = std::move(key);
  }

 private:
  size_t size() const { return batch_ * array_size(); }

  Words padded(const Words& shares, const Words& key) const {
    constexpr size_t kRows = 1024;
    simd::AesKey schedule{};
    std::memcpy(&schedule, round_keys_of(key).data(), sizeof schedule);
    const size_t pieces = ceil_div(length_, kRows);
    Words result(size());
    parallel_for(batch_ * pieces, [&](size_t task) {
      const size_t array = task / pieces;
      const size_t first = task % pieces * kRows;
      const size_t rows = std::min(kRows, length_ - first);
      Block pads[kRows];
      for (size_t column = 0; column < width_; ++column) {
        if (column % 2 == 0) {
          simd::kernels().aes_counter(schedule, pad_stream(width_, array, column), first, pads,
                                      rows);
        }
        size_t at = array * array_size() + first * width_ + column;
        for (size_t i = 0; i < rows; ++i, at += width_)
          result[at] = shares[at] + pads[i][column % 2];
      }
    });
    return result;
  }

  bool to_client_;
  Parties holders_;
};

// Reads a read-only copy. The third operand is its keys.
class PaddedRead : public Access {
 public:
  void simulate(Frame& frame) const override {
    *frame.out[0] = read_plainly(*frame.in[0], *frame.in[1]);
  }

 protected:
  PaddedRead(const Operands& operands, size_t inputs) : Access(operands, inputs) {
    require(operands.out[0].size == cells(), "wrong size");
    if (inputs == 2) return;
    require(operands.in[2].size == kKeyWords, "wrong size");
    require(operands.in[2].ring == 64, "an operand's ring is too narrow");
    for (const Role role : kRoles) {
      if (operands.in[2].holders[role]) owners_.push_back(role);
    }
    bounded_product({owners_.size(), cells(), ring_});
  }

  static const Cipher& aes() { return Cipher::of(Cipher::Kind::kAes); }
  bool has_pads() const { return !owners_.empty(); }

  // A read has few blocks, so the vectors of all rounds of AES share their offline rounds.
  OneHot boxes() const {
    return {aes().rounds * blocks() * aes().boxes, aes().box_bits, OneHot::Index::kXor};
  }
  Mux conversion() const { return {pad_bits(), ring_, {.client = true}}; }

  // From XOR shares of the indices, to XOR shares of each bit of the pads at them.
  Task find_pads(Frame& frame, const Words& indices, Words& bits) const {
    std::vector<u128> pads(blocks());
    for (size_t i = 0; i < count_; ++i) {
      for (size_t column = 0; column < width_; column += 2) {
        const u128 stream = frame.is_client() ? pad_stream(width_, array_of(i), column) : 0;
        for (size_t owner = 0; owner < owners_.size(); ++owner) {
          pads[block_of(owner, i, column)] = stream << 64 | indices[i];
        }
      }
    }
    const std::vector<u128> round_keys = round_keys_of(*frame.in[2]);
    const auto key_share = [&](size_t block, unsigned round) {
      return owners_[block / (blocks() / owners_.size())] == frame.party.role ? round_keys[round]
                                                                              : 0;
    };
    Frame inner{frame.party, frame.flight, {}, {}};
    for (OneHot& round : frame.stock.take<OneHot>().split(aes().rounds))
      inner.stock.add(std::move(round));
    const SharedCipher cipher(aes(), blocks());
    for (Task step = cipher.run(inner, pads, key_share); !step.advance();) co_await Exchange{};

    bits = Words(pad_bits());
    for (size_t at = 0; at < pad_bits();) {
      const size_t cell = at / ring_ % cells();
      const size_t column = cell % width_;
      const u128 block = pads[block_of(at / ring_ / cells(), cell / width_, column)];
      for (unsigned bit = 0; bit < ring_; ++bit, ++at) {
        bits[at] = static_cast<u64>(block >> (column % 2 * 64 + bit)) & 1;
      }
    }
  }

  // The powers of two of those bits, which the server holds.
  Words bit_weights(const Frame& frame) const {
    Words weights(pad_bits());
    for (size_t i = 0; i < pad_bits(); ++i) {
      weights[i] = static_cast<u64>(!frame.is_client()) << (i % ring_);
    }
    return weights;
  }

  void remove_pads(const Words& weighted_bits, Words& rows) const {
    for (size_t i = 0; i < pad_bits(); ++i) rows[i / ring_ % cells()] -= weighted_bits[i];
  }

 private:
  size_t blocks() const { return owners_.size() * count_ * ceil_div(width_, 2); }
  size_t block_of(size_t owner, size_t instance, size_t column) const {
    return pad_stream(width_, owner * count_ + instance, column);
  }
  size_t pad_bits() const { return owners_.size() * cells() * ring_; }

  std::vector<Role> owners_;
};

class Read : public PaddedRead {
 public:
  explicit Read(Operands& operands) : PaddedRead(operands, 3) { limit_passes(); }

  // Nothing checks the client's part in the point function, or in AES under the server's key.
  bool withstands_cheating() const override { return false; }
  size_t rounds() const override { return 2 + aes().rounds; }

  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(PointFunction({count_, length_, width_, false}));
    needed.add(boxes());
    needed.add(RowMux(count_, width_, ring_));
    needed.add(conversion());
    return needed;
  }

  Task run(Frame& frame) const override {
    Flight& flight = *frame.flight;
    auto function = frame.stock.take<PointFunction>();
    function.send(flight, frame.in[1]->data());
    co_await Exchange{};

    const Points points = std::move(function).finish(flight);
    Words rows(cells());
    Words flipped(count_);
    Words indices(count_);
    parallel_for(count_, [&](size_t i) {
      const auto found =
          points.read(i, &(*frame.in[0])[array_of(i) * array_size()], &rows[i * width_]);
      flipped[i] = found.flipped;
      indices[i] = found.index;
    });
    Words bits;
    for (Task step = find_pads(frame, indices, bits); !step.advance();) co_await Exchange{};

    auto sign = frame.stock.take<RowMux>();
    auto weighing = frame.stock.take<Mux>();
    const Words weights = bit_weights(frame);
    sign.send(flight, flipped.data(), rows.data());
    weighing.send(flight, bits.data(), weights.data());
    co_await Exchange{};

    const Words negated = std::move(sign).finish(flight);
    for (size_t i = 0; i < cells(); ++i) rows[i] -= 2 * negated[i];
    remove_pads(std::move(weighing).finish(flight), rows);
    *frame.out[0] = std::move(rows);
  }
};

class Pick : public PaddedRead {
 public:
  explicit Pick(Operands& operands) : PaddedRead(operands, operands.in.size() == 2 ? 2 : 3) {
    require_own_indices(operands.in[1]);
    require(!operands.in[0].holders.server, "the copy must be the client's own");
    if (!has_pads()) operands.out[0].holders = {true, false};
  }

  const char* protocol() const override { return has_pads() ? "dpf" : "local"; }
  // A client that spoils AES under the server's key can learn that key from a few revealed bits.
  bool withstands_cheating() const override { return !has_pads(); }
  size_t rounds() const override { return has_pads() ? 1 + aes().rounds : 0; }

  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    if (!has_pads()) return needed;
    needed.add(boxes());
    needed.add(conversion());
    return needed;
  }

  Task run(Frame& frame) const override {
    Words& rows = *frame.out[0] = Words(cells(), 0);
    if (frame.is_client()) simulate(frame);
    if (!has_pads()) co_return;
    Words indices(count_, 0);
    for (size_t i = 0; frame.is_client() && i < count_; ++i) {
      indices[i] = (*frame.in[1])[i] & low_mask(index_bits());
    }
    Words bits;
    for (Task step = find_pads(frame, indices, bits); !step.advance();) co_await Exchange{};
    auto weighing = frame.stock.take<Mux>();
    const Words weights = bit_weights(frame);
    weighing.send(*frame.flight, bits.data(), weights.data());
    co_await Exchange{};
    remove_pads(std::move(weighing).finish(*frame.flight), rows);
  }
};

class Write : public Access {
 public:
  explicit Write(Operands& operands) : Access(operands, 3) {
    require_rows(operands);
    limit_passes();
  }

  // The parties make a point function together, and nothing checks the client's part in that.
  bool withstands_cheating() const override { return false; }
  size_t rounds() const override { return 2; }
  size_t direct_bytes() const override { return 2 * packed_bytes(cells(), ring_); }

  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(RowMux(count_, width_, ring_));
    needed.add(PointFunction({count_, length_, width_, true}));
    return needed;
  }

  void simulate(Frame& frame) const override {
    *frame.out[0] = Words::copy_of(frame.in[0]->data(), frame.in[0]->size());
    add_plainly(*frame.out[0], *frame.in[1], *frame.in[2]);
  }

  Task run(Frame& frame) const override {
    Flight& flight = *frame.flight;
    auto sign = frame.stock.take<RowMux>();
    auto function = frame.stock.take<PointFunction>();
    Words corrections(cells());
    for (size_t i = 0; i < cells(); ++i)
      corrections[i] = (*frame.in[2])[i] - function.payloads()[i];
    sign.send(flight, function.flipped().data(), corrections.data());
    function.send(flight, frame.in[1]->data());
    co_await Exchange{};

    const Words negated = std::move(sign).finish(flight);
    const Points points = std::move(function).finish(flight);
    for (size_t i = 0; i < cells(); ++i) corrections[i] -= 2 * negated[i];
    flight.swap(corrections.data(), cells(), ring_);
    co_await Exchange{};

    const Words peer = flight.get(cells(), ring_);
    for (size_t i = 0; i < cells(); ++i) corrections[i] += peer[i];
    Words& arrays = *frame.out[0] = Words::copy_of(frame.in[0]->data(), frame.in[0]->size());
    const size_t each = count_ / batch_;
    parallel_for(batch_, [&](size_t array) {
      for (size_t i = array * each; i < (array + 1) * each; ++i) {
        points.write(i, &corrections[i * width_], &arrays[array * array_size()]);
      }
    });
  }
};

class Mark : public Instruction {
 public:
  explicit Mark(Operands& operands)
      : length_(operands.number("length", 1, size_t{1} << OneHot::kMaxBits)),
        bits_(std::max<unsigned>(std::bit_width(length_ - 1), 1)),
        few_bytes_(operands.few_bytes) {
    operands.require_counts(1, 1);
    count_ = operands.in[0].size;
    require(operands.in[0].ring >= bits_, "an operand's ring is too narrow");
    require(operands.out[0].size == bounded_product({count_, length_}), "wrong size");
    require(operands.out[0].ring == 1, "the result is bits");
  }

  const char* protocol() const override { return "rotl"; }
  size_t rounds() const override { return 1; }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(OneHot(count_, bits_, OneHot::Index::kAdditive, few_bytes_));
    return needed;
  }

  void simulate(Frame& frame) const override {
    fill(frame, [&](size_t i, size_t row) { return ((*frame.in[0])[i] & low_mask(bits_)) == row; });
  }

  Task run(Frame& frame) const override {
    auto one_hot = frame.stock.take<OneHot>();
    one_hot.set_index(0, frame.in[0]->data(), count_, 0);
    one_hot.send(*frame.flight);
    co_await Exchange{};
    const Selector selector = std::move(one_hot).finish(*frame.flight);
    fill(frame, [&](size_t i, size_t row) { return selector.entry(i, row); });
  }

 private:
  template <class Entry>
  void fill(Frame& frame, Entry entry) const {
    Words& marks = *frame.out[0] = Words(count_ * length_);
    for (size_t i = 0; i < count_; ++i) {
      for (size_t row = 0; row < length_; ++row) marks[i * length_ + row] = entry(i, row);
    }
  }

  size_t length_;
  unsigned bits_;
  bool few_bytes_;
  size_t count_;
};

}  // namespace

Factories memory_instructions() {
  Factories all{{"refresh", {make<Refresh>, {"batch", "length", "width", "to_client"}}},
                {"pick", {make<Pick>, {"batch", "length", "width"}}},
                {"read", {make<Read>, {"batch", "length", "width"}}},
                {"write", {make<Write>, {"batch", "length", "width"}}},
                {"mark", {make<Mark>, {"length"}}}};
  all.merge(scatter_instructions());
  return all;
}

}  // namespace obliq
