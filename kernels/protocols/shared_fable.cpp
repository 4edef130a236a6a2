#include "protocols/shared_fable.h"

#include <cmath>

#include "correlations/bit_and.h"
#include "primitives/failure_bounds.h"
#include "protocols/batch_pir.h"
#include "protocols/deduplication.h"
#include "protocols/shared_cipher.h"

namespace obliq {
namespace {

// A correlation takes as much memory as this many rows of a hashed table.
constexpr size_t kRowsPerCorrelation = 128;
constexpr size_t kParts = Hashing::kParts;

unsigned id_bits_of(const Operands& operands) {
  operands.require_counts(1, 1);
  const Register& ids = operands.in[0];
  require(ids.size <= limits::kSharedIds, "a batch has at most 16384 ids");
  const size_t bits = operands.number("id_bits", 1, limits::kSharedIdBits);
  require(ids.size <= size_t{1} << bits, "id_bits must be enough to number the batch");
  require(ids.ring > bits, "the ring of the ids is too narrow");
  return bits;
}

BatchPir::Shape shape_of(const Operands& operands, unsigned id_bits) {
  BatchPir::Shape shape{};
  shape.count = operands.in[0].size;
  shape.columns = operands.number("columns", 1);
  shape.entry_bits = operands.number("bits", 1, 64);
  shape.candidates = operands.number("candidates", 1);
  shape.width = operands.number("width", 1, rlwe::Selection::kDegree);
  shape.ring = std::max(operands.out[0].ring, id_bits + 1);
  shape.alike = operands.alike;
  Hashing& hashing = shape.hashing;
  hashing.cipher = static_cast<Cipher::Kind>(operands.number("oprf", 0, 1));
  hashing.rows = operands.number("rows", 1, size_t{1} << id_bits);
  hashing.dummies = shape.count;
  hashing.buckets = operands.number("buckets", shape.count, limits::kSharedBuckets);
  hashing.homes = std::min<size_t>(shape.count, 3);
  hashing.positions = bounded_product({operands.number("steps", 1), shape.candidates});
  bounded_product({hashing.rows, shape.columns});
  require(operands.out[0].size == bounded_product({shape.count, shape.columns}), "wrong size");
  return shape;
}

class SharedFable : public Instruction {
 public:
  explicit SharedFable(Operands& operands)
      : id_bits_(id_bits_of(operands)),
        shape_(shape_of(operands, id_bits_)),
        weight_(operands.number("weight", 0)),
        ring_(operands.out[0].ring),
        deduplication_(shape_.count, shape_.hashing.rows, id_bits_, operands.few_bytes),
        cipher_(Cipher::of(shape_.hashing.cipher), shape_.count),
        pir_(shape_),
        slot_test_("is_zero", kParts * shape_.count, id_bits_ + 1, operands.few_bytes) {
    const Needs all = needs();
    rounds_ = all.rounds;
    const size_t cost = kRowsPerCorrelation * all.correlations.items().size();
    require(cost <= operands.rows_left, "the plan has too many lookups");
    operands.rows_left -= cost;
  }

  const char* protocol() const override { return "fable-shared"; }
  size_t rounds() const override { return rounds_; }
  size_t direct_bytes() const override { return hash_bytes() + pir_.direct_bytes(); }
  double placement_failure() const override {
    return failure::distinct_homes(shape_.count, shape_.hashing.buckets) +
           std::pow(shape_.hashing.overflow(), parameters::kCuckooKeys);
  }
  double other_failure() const override { return pir_.leak(); }
  // A client that sends too much noise can see through the flooding.
  bool withstands_cheating() const override { return false; }
  Correlations correlations(const std::any* /*encoded*/) const override {
    return needs().correlations;
  }

  void check(std::span<const Weight> weights) const override {
    const Entries entries = table(weights);
    const auto fits = [bits = shape_.entry_bits](i64 x) { return x == sign_extend(x, bits); };
    require((shape_.entry_bits >= 16 || std::ranges::all_of(entries.weight.narrow, fits)) &&
                std::ranges::all_of(entries.weight.wide, fits),
            "an entry of the table is wider than the plan states");
  }

  void simulate(Frame& frame) const override {
    const Entries entries = table(frame.party.weights);
    const size_t columns = shape_.columns;
    Words rows(shape_.count * columns, 0);
    for (size_t i = 0; i < shape_.count; ++i) {
      const u64 id = (*frame.in[0])[i] & low_mask(id_bits_);
      for (size_t column = 0; id < shape_.hashing.rows && column < columns; ++column) {
        rows[i * columns + column] = entries[id * columns + column];
      }
    }
    *frame.out[0] = std::move(rows);
  }

  Task run(Frame& frame) const override {
    const auto tables = frame.stock.take<BucketTables>();
    const Entries entries = frame.is_client() ? Entries{} : table(frame.party.weights);
    Words ids = Words::copy_of(frame.in[0]->data(), shape_.count);
    Deduplication::Record record;
    std::vector<u128> hashes(shape_.count);
    Words slots;
    Words& rows = *frame.out[0];
    // A task starts when it is first advanced.
    std::array steps{deduplication_.run(frame, ids, record),
                     to_bits(frame, ids, hashes),
                     evaluate_oprf(frame, tables.round_keys(), hashes),
                     pir_.run(frame, hashes, tables, entries, slots),
                     decode(frame, ids, slots, rows),
                     deduplication_.expand(frame, rows, record)};
    for (Task& step : steps) {
      while (!step.advance()) co_await Exchange{};
    }
  }

 private:
  size_t hash_bytes() const { return shape_.count * sizeof(u128); }

  Entries table(std::span<const Weight> weights) const {
    const size_t size = shape_.hashing.rows * shape_.columns;
    require(weight_ < weights.size() && Entries{weights[weight_]}.size() == size,
            "the weights do not belong to this plan");
    return {weights[weight_]};
  }

  Needs needs() const {
    Needs all;
    all.correlations.add(BucketTables(shape_.hashing));
    deduplication_.declare(all);
    for (unsigned bit = 0; bit < id_bits_; ++bit) all.correlations.add(BitAnd(shape_.count, 1));
    cipher_.declare(all);
    all.rounds += id_bits_ + 1;
    pir_.declare(all);
    slot_test_.declare(all);
    RowMux(kParts * shape_.count, shape_.columns, ring_).declare(all);
    deduplication_.declare_expansion(all, shape_.columns, ring_);
    return all;
  }

  // Adds the two shares on XOR shares. The carry after bits a and b is c ^ ((a ^ c) & (b ^ c)).
  Task to_bits(Frame& frame, const Words& ids, std::span<u128> blocks) const {
    const auto client = static_cast<u64>(frame.is_client());
    Words carries(shape_.count, 0);
    for (unsigned bit = 0; bit < id_bits_; ++bit) {
      Bytes operands(shape_.count);
      for (size_t i = 0; i < shape_.count; ++i) {
        const u64 own = ((ids[i] >> bit) & 1) << (1 - client);
        operands[i] = static_cast<u8>(own ^ (3 * (carries[i] >> bit)));
      }
      auto product = frame.stock.take<BitAnd>();
      product.send(*frame.flight, std::move(operands));
      co_await Exchange{};
      const Bytes products = std::move(product).finish(*frame.flight);
      for (size_t i = 0; i < shape_.count; ++i) {
        carries[i] |= (products[i] ^ (carries[i] >> bit)) << (bit + 1);
      }
    }
    for (size_t i = 0; i < shape_.count; ++i) {
      blocks[i] = (ids[i] ^ carries[i]) & low_mask(id_bits_ + 1);
    }
  }

  // From XOR shares of the ids to their hashes, for the client.
  Task evaluate_oprf(Frame& frame, const std::vector<u128>& keys, std::span<u128> blocks) const {
    const auto own_key = [&](size_t, unsigned round) { return keys.empty() ? 0 : keys[round]; };
    for (Task step = cipher_.run(frame, blocks, own_key); !step.advance();) co_await Exchange{};
    Flight& flight = *frame.flight;
    auto* bytes = reinterpret_cast<u8*>(blocks.data());
    if (!frame.is_client()) {
      std::copy_n(bytes, hash_bytes(), flight.append(hash_bytes()));
      co_await Exchange{};
      co_return;
    }
    flight.expect_bytes(hash_bytes());
    co_await Exchange{};
    const u8* peer = flight.next(hash_bytes());
    for (size_t i = 0; i < hash_bytes(); ++i) bytes[i] ^= peer[i];
  }

  // Sums the slots that bear the id. An empty one passes for row 0, but adds nothing.
  Task decode(Frame& frame, const Words& ids, const Words& slots, Words& rows) const {
    const size_t columns = shape_.columns;
    Words gaps(kParts * shape_.count);
    Words entries(gaps.size() * columns);
    for (size_t slot = 0; slot < gaps.size(); ++slot) {
      const u64* contents = &slots[slot * (1 + columns)];
      gaps[slot] = contents[0] - ids[slot / kParts];
      std::copy_n(contents + 1, columns, &entries[slot * columns]);
    }
    Words matches;
    for (Task step = slot_test_.run(frame, gaps, matches); !step.advance();) co_await Exchange{};
    auto mux = frame.stock.take<RowMux>();
    mux.send(*frame.flight, matches.data(), entries.data());
    co_await Exchange{};
    const Words kept = std::move(mux).finish(*frame.flight);
    rows = Words(shape_.count * columns, 0);
    for (size_t slot = 0; slot < gaps.size(); ++slot) {
      u64* row = &rows[slot / kParts * columns];
      for (size_t column = 0; column < columns; ++column)
        row[column] += kept[slot * columns + column];
    }
  }

  unsigned id_bits_;
  BatchPir::Shape shape_;
  size_t weight_;
  unsigned ring_;
  Deduplication deduplication_;
  SharedCipher cipher_;
  BatchPir pir_;
  InnerComparison slot_test_;
  size_t rounds_;
};

}  // namespace

Factories shared_fable_instructions() {
  return {{"fable_shared",
           {make<SharedFable>,
            {"rows", "columns", "bits", "id_bits", "oprf", "buckets", "steps", "candidates",
             "width", "weight"}}}};
}

}  // namespace obliq
