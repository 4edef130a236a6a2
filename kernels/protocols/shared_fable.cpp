#include "protocols/shared_fable.h"

#include <cmath>
#include <unordered_map>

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

bool has_keys(const Operands& operands) { return operands.attributes.contains("keys"); }

unsigned id_bits_of(const Operands& operands) {
  operands.require_counts(1, 1);
  const Register& ids = operands.in[0];
  require(ids.size <= limits::kSharedIds, "a batch has at most 16384 ids");
  const unsigned most = has_keys(operands) ? limits::kRing - 1 : limits::kSharedIdBits;
  const size_t bits = operands.number("id_bits", 1, most);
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
  hashing.rows = operands.number("rows", 1, size_t{1} << std::min(id_bits, limits::kSharedIdBits));
  hashing.dummies = has_keys(operands) ? 0 : shape.count;
  // The number after the largest key is no dummy either, as the first id is never a repeat.
  shape.empty_id = has_keys(operands) ? u64{1} << id_bits : 0;
  shape.id_bits = has_keys(operands) ? id_bits + 1 : std::bit_width(hashing.rows - 1);
  hashing.buckets = operands.number("buckets", shape.count, limits::kSharedBuckets);
  hashing.homes = std::min<size_t>(shape.count, 3);
  hashing.positions = bounded_product({operands.number("steps", 1), shape.candidates});
  bounded_product({hashing.rows, shape.columns});
  const size_t width = shape.columns + (has_keys(operands) ? 1 : 0);
  require(operands.out[0].size == bounded_product({shape.count, width}), "wrong size");
  return shape;
}

class SharedFable : public Instruction {
 public:
  explicit SharedFable(Operands& operands)
      : id_bits_(id_bits_of(operands)),
        shape_(shape_of(operands, id_bits_)),
        weight_(operands.number("weight", 0)),
        keys_(has_keys(operands) ? std::optional(operands.number("keys", 0)) : std::nullopt),
        width_(operands.out[0].size / shape_.count),
        ring_(operands.out[0].ring),
        deduplication_(shape_.count, keys_ ? shape_.empty_id : shape_.hashing.rows, id_bits_,
                       operands.few_bytes),
        cipher_(Cipher::of(shape_.hashing.cipher), shape_.count),
        pir_(shape_),
        slot_test_("is_zero", kParts * shape_.count, id_bits_ + 1, operands.few_bytes) {
    const Needs all = needs();
    rounds_ = all.rounds;
    direct_bytes_ = all.direct_bytes + hash_bytes() + pir_.direct_bytes();
    const size_t cost = kRowsPerCorrelation * all.correlations.items().size();
    require(cost <= operands.rows_left, "the plan has too many lookups");
    operands.rows_left -= cost;
  }

  const char* protocol() const override { return "fable-shared"; }
  size_t rounds() const override { return rounds_; }
  size_t direct_bytes() const override { return direct_bytes_; }
  // A second key would favour the table's keys over all other numbers, which the hashes might show.
  double placement_failure() const override {
    return failure::distinct_homes(shape_.count, shape_.hashing.buckets) +
           std::pow(shape_.hashing.overflow(), keys_ ? 1 : parameters::kCuckooKeys);
  }
  double other_failure() const override { return pir_.leak(); }
  // A client that sends too much noise can see through the flooding.
  bool withstands_cheating() const override { return false; }
  Correlations correlations(const std::any* encoded) const override {
    const auto* keys = std::any_cast<BucketTables::Ids>(encoded);
    return needs(keys != nullptr ? *keys : nullptr).correlations;
  }

  void check(std::span<const Weight> weights) const override {
    if (keys_) keys_in(weights);
    const Entries entries = table(weights);
    const auto fits = [bits = shape_.entry_bits](i64 x) { return x == sign_extend(x, bits); };
    require((shape_.entry_bits >= 16 || std::ranges::all_of(entries.weight.narrow, fits)) &&
                std::ranges::all_of(entries.weight.wide, fits),
            "an entry of the table is wider than the plan states");
  }

  // The keys, as the low bits that count.
  std::any encode(std::span<const Weight> weights) const override {
    if (!keys_) return {};
    std::vector<u64> keys(shape_.hashing.rows);
    std::ranges::transform(keys_in(weights), keys.begin(), [&](i64 key) { return low_bits(key); });
    std::vector<u64> ordered = keys;
    std::ranges::sort(ordered);
    require(std::ranges::adjacent_find(ordered) == ordered.end(), "two rows have the same key");
    return std::make_shared<const std::vector<u64>>(std::move(keys));
  }

  void simulate(Frame& frame) const override {
    const Entries entries = table(frame.party.weights);
    const size_t columns = shape_.columns;
    const std::vector<u64> places = rows_of(*frame.in[0], frame.party.weights);
    Words rows(shape_.count * width_, 0);
    for (size_t i = 0; i < shape_.count; ++i) {
      for (size_t column = 0; places[i] < shape_.hashing.rows && column < width_; ++column) {
        rows[i * width_ + column] = column < columns ? entries[places[i] * columns + column] : 1;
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

  u64 low_bits(u64 id) const { return id & low_mask(id_bits_); }

  std::span<const i64> keys_in(std::span<const Weight> weights) const {
    const size_t index = keys_.value_or(weights.size());
    require(index < weights.size() && weights[index].wide.size() == shape_.hashing.rows,
            "the weights do not belong to this plan");
    return weights[index].wide;
  }

  // For the simulator: the number of each id's row, or one beyond the table.
  std::vector<u64> rows_of(const Words& ids, std::span<const Weight> weights) const {
    std::vector<u64> rows(shape_.count);
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = low_bits(ids[i]);
    if (!keys_) return rows;
    std::unordered_map<u64, u64> found;
    for (const u64 id : rows) found[id] = shape_.hashing.rows;
    const auto keys = keys_in(weights);
    for (size_t row = 0; row < keys.size(); ++row) {
      if (const auto hit = found.find(low_bits(keys[row])); hit != found.end()) hit->second = row;
    }
    for (u64& row : rows) row = found[row];
    return rows;
  }

  Needs needs(BucketTables::Ids keys = nullptr) const {
    Needs all;
    all.correlations.add(BucketTables(shape_.hashing, std::move(keys)));
    deduplication_.declare(all);
    for (unsigned bit = 0; bit < id_bits_; ++bit) all.correlations.add(BitAnd(shape_.count, 1));
    cipher_.declare(all);
    all.rounds += id_bits_ + 1;
    pir_.declare(all);
    slot_test_.declare(all);
    RowMux(kParts * shape_.count, width_, ring_).declare(all);
    deduplication_.declare_expansion(all, width_, ring_);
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

  // Sums the slots that bear the id. Without keys an empty one passes for row 0, but adds nothing.
  Task decode(Frame& frame, const Words& ids, const Words& slots, Words& rows) const {
    const size_t columns = shape_.columns;
    Words gaps(kParts * shape_.count);
    // The column for "found" is 1 in every slot.
    Words entries(gaps.size() * width_, static_cast<u64>(frame.is_client()));
    for (size_t slot = 0; slot < gaps.size(); ++slot) {
      const u64* contents = &slots[slot * (1 + columns)];
      gaps[slot] = contents[0] - ids[slot / kParts];
      std::copy_n(contents + 1, columns, &entries[slot * width_]);
    }
    Words matches;
    for (Task step = slot_test_.run(frame, gaps, matches); !step.advance();) co_await Exchange{};
    auto mux = frame.stock.take<RowMux>();
    mux.send(*frame.flight, matches.data(), entries.data());
    co_await Exchange{};
    const Words kept = std::move(mux).finish(*frame.flight);
    rows = Words(shape_.count * width_, 0);
    for (size_t slot = 0; slot < gaps.size(); ++slot) {
      u64* row = &rows[slot / kParts * width_];
      for (size_t i = 0; i < width_; ++i) row[i] += kept[slot * width_ + i];
    }
  }

  unsigned id_bits_;
  BatchPir::Shape shape_;
  size_t weight_;
  std::optional<size_t> keys_;
  size_t width_;  // of a row of the result
  unsigned ring_;
  Deduplication deduplication_;
  SharedCipher cipher_;
  BatchPir pir_;
  InnerComparison slot_test_;
  size_t rounds_;
  size_t direct_bytes_;
};

}  // namespace

Factories shared_fable_instructions() {
  return {{"fable_shared",
           {make<SharedFable>,
            {"rows", "columns", "bits", "id_bits", "oprf", "buckets", "steps", "candidates",
             "width", "weight", "keys"}}}};
}

}  // namespace obliq
