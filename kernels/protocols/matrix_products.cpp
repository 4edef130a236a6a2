#include "protocols/matrix_products.h"

#include <bit>

#include "protocols/pool.h"
#include "protocols/prime_shares.h"
#include "protocols/state.h"

namespace obliq {
namespace {

void check_sizes(const Products& products) {
  require(products.bits <= Products::kMaxBits, "a matrix product's ring has at most 56 bits");
  for (const auto& [batch, inner, columns] : products.members) {
    bounded_product({batch, products.rows + products.span(), inner});
    bounded_product({batch, products.rows, columns});
    bounded_product({batch, products.shifts.size(), inner, columns});
    bounded_product({batch, products.rows, products.shifts.size(), inner});
  }
}

unsigned stated_weight_bits(const Operands& operands) {
  constexpr unsigned kNarrow = limits::kNarrowWeightBits;
  return operands.number_or("weight_bits", kNarrow, kNarrow + 1, 64);
}

// An instruction that makes a pool's triples.
class PoolOwner : public Instruction {
 public:
  const char* protocol() const override { return "vole"; }
  Correlations correlations(const std::any* encoded) const override {
    Correlations needed;
    needed.add(pool_.stock(encoded));
    return needed;
  }
  size_t runs() const override { return pool_.runs(); }
  size_t standing_bytes() const override { return pool_.standing_bytes(); }
  void check(std::span<const Weight> weights) const override { pool_.check(weights); }
  std::any encode(std::span<const Weight> weights) const override { return pool_.encode(weights); }
  Identity identity(std::span<const Weight> weights) const override {
    return pool_.identity(weights);
  }

 protected:
  explicit PoolOwner(Pool pool) : pool_(std::move(pool)) {}

  Pool pool_;
};

class SharedPool : public PoolOwner {
 public:
  explicit SharedPool(Operands& operands) : PoolOwner(stated(operands)) {
    require(operands.pools != nullptr, "it cannot run inside another instruction");
    operands.pools->push_back(&pool_);
  }
  void simulate(Frame& /*frame*/) const override {}
  Task run(Frame& frame) const override {
    if (frame.party.turn % pool_.runs() == 0) {
      frame.party.block->stocks[&pool_] =
          std::make_shared<TripleStock>(frame.stock.take<TripleStock>());
    }
    co_return;
  }

 private:
  static Pool stated(const Operands& operands) {
    operands.require_counts(0, 0);
    const bool has_weights = operands.attributes.contains("weights");
    const bool squares = operands.flag("squares");
    Products products{{},
                      operands.number("rows", 1),
                      static_cast<unsigned>(operands.number("bits", 1, Products::kMaxBits)),
                      has_weights ? stated_weight_bits(operands) : 0,
                      {true, !has_weights && !squares}};
    const std::vector<size_t> shapes = operands.numbers("shapes", 1);
    require(!shapes.empty() && shapes.size() % 3 == 0, "each member has three sizes");
    for (size_t i = 0; i < shapes.size(); i += 3) {
      products.members.push_back({shapes[i], shapes[i + 1], shapes[i + 2]});
      require(!squares || (!has_weights && products.rows == 1 && shapes[i + 2] == 1),
              "a sum of squares has one row and one column");
    }
    if (operands.attributes.contains("shifts")) products.shifts = operands.numbers("shifts", 0);
    require(!products.shifts.empty() && products.shifts[0] == 0 &&
                (has_weights || products.shifts.size() == 1) &&
                std::ranges::adjacent_find(products.shifts, std::greater_equal{}) ==
                    products.shifts.end(),
            "shifts rise from 0, and need weights");
    products.is_cached = operands.flag("cached");
    require(!products.is_cached || products.queriers.server, "cached factors are shared matrices");
    // The mask of any other shared factor would meet a new value in each run.
    const size_t runs = operands.number_or("runs", 1, 1, limits::kRuns);
    require(runs == 1 || (products.rows % runs == 0 && products.span() == 0 &&
                          (has_weights || products.is_cached)),
            "only whole rows of weights or of cached factors can serve several runs");
    check_sizes(products);
    const auto weights = has_weights ? operands.numbers("weights", 0) : std::vector<size_t>();
    require(!has_weights || weights.size() == products.members.size(), "each member has weights");
    const std::vector<size_t> sizes = operands.numbers("tile", 1);
    require(sizes.size() == 7, "a tile has seven sizes");
    const Tile tile{sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], sizes[6]};
    return {{std::move(products), tile}, weights, operands.index, runs};
  }
};

// One product with a member of a pool, on shares modulo that pool's modulus.
class Multiplication {
 public:
  Multiplication(Pool& pool, size_t member, size_t rows, unsigned ring)
      : pool_(pool),
        member_(member),
        first_row_(pool.reserve(member, rows)),
        use_(use_of(pool, member, rows, ring)) {}

  const TripleUse& use() const { return use_; }
  size_t result_size() const { return use_.shape.batch * use_.shape.rows * use_.shape.columns; }

  // `right` is null for weights. The left values have `bits` bits.
  Words plain(const Party& party, const Words& left, unsigned bits, const u64* right) const {
    Words result(result_size(), 0);
    with_right(party, right,
               [&](const auto* own) { use_.multiply_add(left.data(), bits, own, result.data()); });
    return result;
  }

  MatrixTriple draw(TripleStock& stock, size_t turn) const {
    return stock.draw(member_, turn * pool_.rows_of_a_run() + first_row_, use_.shape.rows);
  }

  MatrixTriple send(TripleStock& stock, Flight& flight, const Words& left, const u64* right) const {
    MatrixTriple triple = draw(stock, 0);
    triple.send(flight, use_, left.data(), right);
    return triple;
  }

  Words finish(MatrixTriple triple, const Frame& frame, const Words& left, const u64* right) const {
    Words result;
    with_right(frame.party, right, [&](const auto* own) {
      result = std::move(triple).finish(*frame.flight, use_, left.data(), own);
    });
    return result;
  }

  // A triple of a row with itself gives the two squares and one cross term. `products` has them on
  // the diagonal of each matrix.
  Words sums_of_squares(const Words& rows, const Words& products) const {
    const size_t group = use_.shape.rows;
    Words sums = own_squares(rows, use_.modulus.bits());
    for (size_t i = 0; i < sums.size(); ++i) {
      const u64 product = products[i * group + i % group];
      sums[i] = use_.modulus.subtract(use_.modulus.add(product, product), sums[i]);
    }
    return sums;
  }

  Words own_squares(const Words& rows, unsigned bits) const {
    const size_t count = use_.shape.batch * use_.shape.rows;
    Words sums(count, 0);
    multiply_add({count, 1, use_.shape.inner, 1, bits}, use_.modulus, rows.data(), rows.data(),
                 sums.data());
    return sums;
  }

 private:
  static TripleUse use_of(const Pool& pool, size_t member, size_t rows, unsigned ring) {
    const Products& products = pool.products();
    const auto [batch, inner, columns] = products.members[member];
    const PlainModulus& own = pool.packing().modulus();
    const PlainModulus modulus = own.is_prime() ? own : PlainModulus(ring);
    return {{batch, rows, products.shifts.size() * inner, columns, modulus.bits()},
            products.shifts,
            modulus,
            products.queriers,
            products.has_weights()};
  }

  template <class Use>
  void with_right(const Party& party, const u64* right, Use use) const {
    if (!use_.has_weights || party.role == Role::kClient) return use(right);
    const RightFactor own = pool_.weights_of(member_, party.weights);
    own.narrow != nullptr ? use(own.narrow) : use(own.wide);
  }

  const Pool& pool_;
  size_t member_;
  size_t first_row_;
  TripleUse use_;
};

// A product that is the only member of a pool of its own, without slots.
class LoneProduct : public PoolOwner {
 public:
  size_t rounds() const override { return 1; }
  size_t direct_bytes() const override { return product_.use().online_bytes(); }
  void simulate(Frame& frame) const override {
    *frame.out[0] = product_.plain(frame.party, *frame.in[0], ring(), right_of(frame));
  }
  Task run(Frame& frame) const override {
    auto stock = frame.stock.take<TripleStock>();
    MatrixTriple triple = product_.send(stock, *frame.flight, *frame.in[0], right_of(frame));
    co_await Exchange{};
    *frame.out[0] = product_.finish(std::move(triple), frame, *frame.in[0], right_of(frame));
  }

 protected:
  LoneProduct(const Operands& operands, const Products& products, std::vector<size_t> weights)
      : PoolOwner({{checked(operands, products), link_cost(operands.few_bytes)},
                   std::move(weights),
                   operands.index}),
        product_(pool_, 0, products.rows, products.bits) {}

  static Products stated(const Operands& operands, size_t inputs, unsigned weight_bits) {
    operands.require_counts(inputs, 1);
    const Products products{
        {{operands.number("batch", 1), operands.number("inner", 1), operands.number("columns", 1)}},
        operands.number("rows", 1),
        operands.out[0].ring,
        weight_bits,
        inputs == 1 ? Parties{true, false}
                    : cross_terms(operands.in[0].holders, operands.in[1].holders)};
    const auto [batch, inner, columns] = products.members[0];
    require(operands.out[0].size == bounded_product({batch, products.rows, columns}) &&
                (inputs == 1 || operands.in[1].size == bounded_product({batch, inner, columns})),
            "wrong size");
    return products;
  }

  unsigned ring() const { return pool_.products().bits; }

  Multiplication product_;

 private:
  static const u64* right_of(const Frame& frame) {
    return frame.in.size() > 1 ? frame.in[1]->data() : nullptr;
  }

  static const Products& checked(const Operands& operands, const Products& products) {
    check_sizes(products);
    const Matrices& member = products.members[0];
    require(operands.in[0].size == member.batch * products.rows * member.inner, "wrong size");
    for (const Register& operand : operands.in) {
      require(operand.ring >= products.bits, "an operand's ring is too narrow");
    }
    return products;
  }
};

struct Linear : LoneProduct {
  explicit Linear(Operands& operands)
      : LoneProduct(operands, stated(operands, 1, stated_weight_bits(operands)),
                    {operands.number("weight", 0)}) {}
};

struct Matmul : LoneProduct {
  explicit Matmul(Operands& operands) : LoneProduct(operands, stated(operands, 2, 0), {}) {}
};

// The diagonal of each group of rows times its transpose. A group has one row, or two where they
// fit one ciphertext, which halves the work for about the same bytes.
class Squares : public LoneProduct {
 public:
  explicit Squares(Operands& operands) : LoneProduct(operands, groups(operands), {}) {}
  void simulate(Frame& frame) const override {
    *frame.out[0] = product_.own_squares(*frame.in[0], ring());
  }
  Task run(Frame& frame) const override {
    const Words& rows = *frame.in[0];
    const Words columns = transposed(rows);
    auto stock = frame.stock.take<TripleStock>();
    MatrixTriple triple = product_.send(stock, *frame.flight, rows, columns.data());
    co_await Exchange{};
    *frame.out[0] = product_.sums_of_squares(
        rows, product_.finish(std::move(triple), frame, rows, columns.data()));
  }

 private:
  static Products groups(const Operands& operands) {
    constexpr size_t kShortestPaired = 256;
    constexpr size_t kLongestPaired = 1024;
    operands.require_counts(1, 1);
    const Register& out = operands.out[0];
    const size_t inner = operands.number("inner", 1);
    const bool paired = !operands.few_bytes && out.size % 2 == 0 && inner >= kShortestPaired &&
                        inner <= kLongestPaired;
    const size_t group = paired ? 2 : 1;
    const Parties holders = operands.in[0].holders;
    return {{{out.size / group, inner, group}},
            group,
            out.ring,
            0,
            {cross_terms(holders, holders).client, false}};
  }

  Words transposed(const Words& rows) const {
    const size_t group = product_.use().shape.rows;
    const size_t inner = product_.use().shape.inner;
    Words columns(rows.size());
    for (size_t row = 0; row < rows.size() / inner; ++row) {
      u64* column = &columns[(row - row % group) * inner + row % group];
      for (size_t k = 0; k < inner; ++k) column[k * group] = rows[row * inner + k];
    }
    return columns;
  }
};

class Pooled : public Instruction {
 public:
  explicit Pooled(Operands& operands)
      : pool_(named_pool(operands)),
        member_(operands.number("member", 0, pool_.products().members.size() - 1)),
        ring_(operands.out.front().ring),
        index_(operands.index),
        product_(pool_, member_, operands.number("rows", 1), ring_) {
    const TripleUse& use = product_.use();
    operands.require_counts(use.queriers.server ? 2 : 1, 1);
    require(
        operands.in[0].size == use.left_size() && operands.out[0].size == product_.result_size(),
        "wrong size");
    require(pool_.products().is_cached == operands.attributes.contains("state"),
            "the products of a cached pool name a state, and no others do");
    sizes_ = {use.left_size()};
    if (pool_.products().is_cached) {
      cached_.emplace(operands, use);
    } else if (use.queriers.server) {
      require(operands.in[1].size == use.masked_right_size(), "wrong size");
      sizes_.push_back(use.masked_right_size());
    }
    const unsigned pool_bits = pool_.products().bits;
    std::vector<size_t> demands(sizes_.size(), scaled_ring());
    if (operands.attributes.contains("bits")) {
      demands = exact_bits_ = operands.numbers("bits", 2, pool_bits);
      require(use.modulus.is_prime() && demands.size() == sizes_.size(),
              "only the operands of a pool with slots have bits");
    }
    require(is_exact() || ring_ <= pool_bits, "its ring is wider than its pool's");
    for (size_t i = 0; i < demands.size(); ++i) {
      require(operands.in[i].ring >= demands[i], "an operand's ring is too narrow");
    }
    if (use.modulus.is_prime() && !is_exact()) scaling_.emplace(use.modulus, scaled_ring());
  }

  const char* protocol() const override { return "vole"; }
  size_t rounds() const override { return is_exact() ? 3 : 1; }
  size_t direct_bytes() const override {
    return cached_ ? cached_->online_bytes() : product_.use().online_bytes();
  }
  size_t catch_up_bytes() const override { return cached_ ? cached_->catch_up_bytes() : 0; }
  size_t kept_bytes() const override { return cached_ ? cached_->kept_bytes() : 0; }
  // It adds none, but it needs one.
  size_t state_bytes() const override { return cached_ ? 1 : 0; }
  bool rounds_by_shares() const override { return scaling_.has_value(); }
  std::optional<Debt> debt() const override {
    const MatrixPacking& packing = pool_.packing();
    const size_t blocks = packing.tile().blocks_of(pool_.products().members[member_]);
    return Debt{pool_.instruction(), u128{blocks} * product_.use().shape.rows,
                u128{packing.blocks()} * pool_.rows_of_a_run()};
  }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    if (!is_exact()) return needed;
    for (const size_t size : sizes_) needed.add(ModularOr(size, modulus()));
    needed.add(SharedOr(product_.result_size(), ring_));
    return needed;
  }

  void simulate(Frame& frame) const override {
    std::vector<Words> entered;
    for (size_t i = 0; modulus().is_prime() && i < sizes_.size(); ++i) {
      entered.push_back(scaling_ ? scaling_->enter_values(index_, *frame.in[i])
                                 : residues_of(*frame.in[i], exact_bits_[i], modulus()));
    }
    if (cached_) entered.push_back(cached_->plain(*frame.party.state));
    const Words& left = entered.empty() ? *frame.in[0] : entered.front();
    const u64* right = entered.empty() ? frame.in.back()->data() : entered.back().data();
    Words result = product_.plain(frame.party, left, width_of(left), right);
    if (scaling_) scaling_->leave_values(index_, result);
    for (size_t i = 0; is_exact() && i < result.size(); ++i) {
      result[i] = static_cast<u64>(modulus().centred(result[i]));
    }
    *frame.out[0] = std::move(result);
  }

  Task run(Frame& frame) const override {
    std::vector<Words> entered;
    if (is_exact()) {
      std::vector<ExactEntry> entries;
      entries.reserve(sizes_.size());
      for (size_t i = 0; i < sizes_.size(); ++i) {
        entries.emplace_back(frame, *frame.in[i], exact_bits_[i], modulus());
      }
      co_await Exchange{};
      for (ExactEntry& entry : entries) entered.push_back(std::move(entry).finish());
    }
    for (size_t i = 0; scaling_ && i < sizes_.size(); ++i) {
      entered.push_back(scaling_->enter(frame.party.role, *frame.in[i]));
    }
    const Words& left = entered.empty() ? *frame.in[0] : entered.front();
    const u64* right = entered.empty() ? frame.in.back()->data() : entered.back().data();
    if (product_.use().has_weights) right = nullptr;
    MatrixTriple triple =
        product_.draw(*frame.party.block->stocks.at(&pool_), frame.party.turn % pool_.runs());
    if (cached_) {
      cached_->send(frame, triple, entered.front());
    } else {
      triple.send(*frame.flight, product_.use(), left.data(), right);
    }
    co_await Exchange{};

    Words result = cached_ ? cached_->finish(frame, std::move(triple), left)
                           : product_.finish(std::move(triple), frame, left, right);
    if (is_squares()) result = product_.sums_of_squares(left, result);
    if (scaling_) scaling_->leave(result);
    if (is_exact()) {
      ExactExit exit(frame, std::move(result), modulus());
      co_await Exchange{};
      result = std::move(exit).finish();
    }
    *frame.out[0] = std::move(result);
  }

 private:
  static Pool& named_pool(const Operands& operands) {
    require(operands.pools != nullptr && !operands.pools->empty(), "no pool comes before it");
    require(operands.out.size() == 1, "wrong number of operands");
    return *(*operands.pools)[operands.number("pool", 0, operands.pools->size() - 1)];
  }

  const PlainModulus& modulus() const { return product_.use().modulus; }
  bool is_exact() const { return !exact_bits_.empty(); }
  bool is_squares() const { return !product_.use().has_weights && !product_.use().queriers.server; }
  // Weights may meet a value that is scaled up to the prime. Two shared values cannot both be.
  unsigned scaled_ring() const { return product_.use().has_weights ? ring_ : modulus().bits(); }

  // The simulator's values are small, and so need fewer limbs than shares do.
  unsigned width_of(const Words& residues) const {
    if (!modulus().is_prime()) return modulus().bits();
    u64 seen = 0;
    for (size_t i = 0; i < residues.size(); ++i) {
      seen |= static_cast<u64>(std::abs(modulus().centred(residues[i])));
    }
    return std::bit_width(seen) + 1;
  }

  Pool& pool_;
  size_t member_;
  unsigned ring_;
  size_t index_;
  Multiplication product_;
  std::optional<CachedFactor> cached_;
  std::vector<size_t> sizes_;  // of the operands that enter the pool's modulus here
  std::vector<size_t> exact_bits_;
  std::optional<Scaling> scaling_;
};

}  // namespace

Factories matrix_product_instructions() {
  return {
      {"linear", {make<Linear>, {"batch", "rows", "inner", "columns", "weight", "weight_bits"}}},
      {"matmul", {make<Matmul>, {"batch", "rows", "inner", "columns"}}},
      {"squares", {make<Squares>, {"inner"}}},
      {"pool",
       {make<SharedPool>,
        {"bits", "rows", "tile", "shapes", "weights", "weight_bits", "shifts", "squares", "cached",
         "runs"}}},
      {"pooled", {make<Pooled>, {"pool", "member", "rows", "bits", "state", "transposed"}}}};
}

}  // namespace obliq
