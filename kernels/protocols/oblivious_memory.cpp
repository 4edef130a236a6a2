#include "protocols/oblivious_memory.h"

#include <cstring>

#include "correlations/point_function.h"
#include "protocols/shared_cipher.h"

namespace obliq {
namespace {

constexpr size_t kKeyWords = limits::kMemoryKeyWords;
// For one instruction, whose hashing no timeout can interrupt.
constexpr size_t kMaxVisits = size_t{1} << 36;

std::vector<u128> round_keys_of(const Words& key) {
  return Cipher::of(Cipher::Kind::kAes).whitened_keys(Block{key[0], key[1]}, Block{key[2], key[3]});
}

class ArrayInstruction : public Instruction {
 public:
  const char* protocol() const override { return "dpf"; }

 protected:
  // The first operand and the first result are in the ring of the latter.
  ArrayInstruction(const Operands& operands, size_t inputs, size_t outputs)
      : batch_(operands.number("batch", 1)),
        length_(operands.number("length", 1, PointFunction::kMaxLength)),
        width_(operands.number("width", 1)) {
    operands.require_counts(inputs, outputs);
    ring_ = operands.out[0].ring;
    require(operands.in[0].size == bounded_product({batch_, length_, width_}), "wrong size");
    require(operands.in[0].ring >= ring_, "an operand's ring is too narrow");
  }

  size_t array_size() const { return length_ * width_; }
  // A pad is a word of AES on the block (row, this number).
  size_t pad_stream(size_t array, size_t column) const {
    return array * ceil_div(width_, 2) + column / 2;
  }

  size_t batch_;
  size_t length_;
  size_t width_;
  unsigned ring_;
};

class Refresh : public ArrayInstruction {
 public:
  explicit Refresh(Operands& operands) : ArrayInstruction(operands, 1, 2) {
    require(operands.out[0].size == size() && operands.out[1].size == kKeyWords, "wrong size");
    holders_ = operands.out[1].holders = operands.in[0].holders;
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
    Words copy = sends ? padded(*frame.in[0], key) : Words(size(), 0);
    if (sends) frame.flight->put(copy.data(), size(), ring_);
    if (receives) frame.flight->expect(size(), ring_);
    co_await Exchange{};
    if (receives) {
      const Words peer = frame.flight->get(size(), ring_);
      simd::for_each(size(), [in = peer.data(), out = copy.data()](size_t i) { out[i] += in[i]; });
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
          simd::kernels().aes_counter(schedule, pad_stream(array, column), first, pads, rows);
        }
        size_t at = array * array_size() + first * width_ + column;
        for (size_t i = 0; i < rows; ++i, at += width_)
          result[at] = shares[at] + pads[i][column % 2];
      }
    });
    return result;
  }

  Parties holders_;
};

class Access : public ArrayInstruction {
 public:
  // The parties make a point function together, and nothing checks the client's part in that.
  bool withstands_cheating() const override { return false; }

 protected:
  // The second operand is the indices.
  Access(const Operands& operands, bool writes) : ArrayInstruction(operands, 3, 1) {
    shape_ = {operands.in[1].size, length_, width_, writes};
    require(shape_.count % batch_ == 0, "wrong size");
    require(operands.in[1].ring >= shape_.bits(), "an operand's ring is too narrow");
    require(bounded_product({shape_.count, width_}) * length_ <= kMaxVisits,
            "it would pass over more than 2^36 values");
  }

  size_t cells() const { return shape_.count * width_; }
  size_t array_of(size_t instance) const { return instance / (shape_.count / batch_); }

  // For the simulator: calls visit(cell of a row, its place in the arrays).
  template <class Visit>
  void for_each_cell(const Words& indices, Visit visit) const {
    for (size_t i = 0; i < shape_.count; ++i) {
      const size_t row = indices[i] & low_mask(shape_.bits());
      for (size_t column = 0; row < length_ && column < width_; ++column) {
        visit(i * width_ + column, array_of(i) * array_size() + row * width_ + column);
      }
    }
  }

  Points::Shape shape_{};
};

class Read : public Access {
 public:
  explicit Read(Operands& operands) : Access(operands, false) {
    require(operands.out[0].size == cells() && operands.in[2].size == kKeyWords, "wrong size");
    require(operands.in[2].ring == 64, "an operand's ring is too narrow");
    for (const Role role : kRoles) {
      if (operands.in[2].holders[role]) owners_.push_back(role);
    }
    bounded_product({owners_.size(), cells(), ring_});
  }

  size_t rounds() const override { return 2 + aes().rounds; }

  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(PointFunction(shape_));
    // A read has few blocks, so the vectors of all rounds of AES share their offline rounds.
    needed.add(OneHot(aes().rounds * blocks() * aes().boxes, aes().box_bits, OneHot::Index::kXor));
    needed.add(RowMux(shape_.count, width_, ring_));
    needed.add(Mux(pad_bits(), ring_, {.client = true}));
    return needed;
  }

  void simulate(Frame& frame) const override {
    Words& rows = *frame.out[0] = Words(cells(), 0);
    for_each_cell(*frame.in[1], [&](size_t cell, size_t at) { rows[cell] = (*frame.in[0])[at]; });
  }

  Task run(Frame& frame) const override {
    Flight& flight = *frame.flight;
    auto function = frame.stock.take<PointFunction>();
    function.send(flight, frame.in[1]->data());
    co_await Exchange{};

    const Points points = std::move(function).finish(flight);
    Words rows(cells());
    Words flipped(shape_.count);
    std::vector<u128> pads(blocks());
    parallel_for(shape_.count, [&](size_t i) {
      const auto found =
          points.read(i, &(*frame.in[0])[array_of(i) * array_size()], &rows[i * width_]);
      flipped[i] = found.flipped;
      for (size_t column = 0; column < width_; column += 2) {
        const u128 stream = frame.is_client() ? pad_stream(array_of(i), column) : 0;
        for (size_t owner = 0; owner < owners_.size(); ++owner) {
          pads[block_of(owner, i, column)] = stream << 64 | found.index;
        }
      }
    });

    const std::vector<u128> round_keys = round_keys_of(*frame.in[2]);
    const auto key_share = [&](size_t block, unsigned round) {
      return owners_[block / (blocks() / owners_.size())] == frame.party.role ? round_keys[round]
                                                                              : 0;
    };
    Frame inner{frame.party, &flight, {}, {}};
    for (OneHot& round : frame.stock.take<OneHot>().split(aes().rounds))
      inner.stock.add(std::move(round));
    const SharedCipher cipher(aes(), blocks());
    for (Task step = cipher.run(inner, pads, key_share); !step.advance();) co_await Exchange{};

    auto sign = frame.stock.take<RowMux>();
    auto conversion = frame.stock.take<Mux>();
    const auto [bits, weights] = weighted_bits(pads, frame.party.role);
    sign.send(flight, flipped.data(), rows.data());
    conversion.send(flight, bits.data(), weights.data());
    co_await Exchange{};

    const Words negated = std::move(sign).finish(flight);
    const Words terms = std::move(conversion).finish(flight);
    for (size_t i = 0; i < cells(); ++i) rows[i] -= 2 * negated[i];
    for (size_t i = 0; i < pad_bits(); ++i) rows[i / ring_ % cells()] -= terms[i];
    *frame.out[0] = std::move(rows);
  }

 private:
  static const Cipher& aes() { return Cipher::of(Cipher::Kind::kAes); }

  size_t blocks() const { return owners_.size() * shape_.count * ceil_div(width_, 2); }
  size_t block_of(size_t owner, size_t instance, size_t column) const {
    return pad_stream(owner * shape_.count + instance, column);
  }
  size_t pad_bits() const { return owners_.size() * cells() * ring_; }

  // The bits of each owner's pad for each cell, and their powers of two, which the server holds.
  std::pair<Words, Words> weighted_bits(std::span<const u128> pads, Role role) const {
    Words bits(pad_bits());
    Words weights(pad_bits());
    for (size_t at = 0; at < pad_bits();) {
      const size_t cell = at / ring_ % cells();
      const size_t column = cell % width_;
      const u128 block = pads[block_of(at / ring_ / cells(), cell / width_, column)];
      for (unsigned bit = 0; bit < ring_; ++bit, ++at) {
        bits[at] = static_cast<u64>(block >> (column % 2 * 64 + bit)) & 1;
        weights[at] = static_cast<u64>(role == Role::kServer) << bit;
      }
    }
    return {std::move(bits), std::move(weights)};
  }

  std::vector<Role> owners_;
};

class Write : public Access {
 public:
  explicit Write(Operands& operands) : Access(operands, true) {
    require(operands.out[0].size == operands.in[0].size && operands.in[2].size == cells(),
            "wrong size");
    require(operands.in[2].ring >= ring_, "an operand's ring is too narrow");
  }

  size_t rounds() const override { return 2; }
  size_t direct_bytes() const override { return 2 * packed_bytes(cells(), ring_); }

  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(RowMux(shape_.count, width_, ring_));
    needed.add(PointFunction(shape_));
    return needed;
  }

  void simulate(Frame& frame) const override {
    Words& arrays = *frame.out[0] = Words::copy_of(frame.in[0]->data(), frame.in[0]->size());
    for_each_cell(*frame.in[1],
                  [&](size_t cell, size_t at) { arrays[at] += (*frame.in[2])[cell]; });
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
    const size_t each = shape_.count / batch_;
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
  return {{"refresh", {make<Refresh>, {"batch", "length", "width"}}},
          {"read", {make<Read>, {"batch", "length", "width"}}},
          {"write", {make<Write>, {"batch", "length", "width"}}},
          {"mark", {make<Mark>, {"length"}}}};
}

}  // namespace obliq
