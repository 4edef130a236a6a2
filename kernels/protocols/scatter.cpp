#include "protocols/scatter.h"

#include "base/parameters.h"
#include "base/threads.h"
#include "correlations/known_points.h"
#include "correlations/ot_product.h"
#include "correlations/shuffle.h"
#include "primitives/failure_bounds.h"
#include "protocols/arrays.h"

namespace obliq {
namespace {

// The client's places in ascending order. Equal ones keep the order of their numbers.
class SortedPlaces {
 public:
  // Both fit 32 bits. A sorting network takes the same steps whatever they are.
  explicit SortedPlaces(const std::vector<u32>& places) : keys_(places.size()) {
    for (size_t i = 0; i < places.size(); ++i) keys_[i] = u64{places[i]} << 32 | i;
    for (const NetworkLayer& layer : sorting_network(places.size())) {
      for (size_t pair = 0; pair < layer.pairs; ++pair) {
        u64& low = keys_[layer.low(pair)];
        u64& high = keys_[layer.high(pair)];
        const u64 change = (low ^ high) & spread(static_cast<u64>(low > high));
        low ^= change;
        high ^= change;
      }
    }
  }

  u32 place(size_t rank) const { return static_cast<u32>(keys_[rank] >> 32); }
  u32 number(size_t rank) const { return static_cast<u32>(keys_[rank]); }
  bool is_last(size_t rank) const {
    return rank + 1 == keys_.size() || place(rank + 1) != place(rank);
  }

 private:
  std::vector<u64> keys_;
};

// The public buckets. As a correlation they are hashed offline, and counted in a query's memory.
class HashedRows : public Correlation {
 public:
  HashedRows(size_t rows, size_t buckets, size_t width)
      : rows_(rows), count_(buckets), width_(width) {}

  size_t units() const override { return 1; }
  size_t units_per_job() const override { return 1; }
  JobCost job_cost(size_t /*first*/, size_t /*count*/) const override {
    return {{}, 0, 0, rows_ * (kEffortPerRow + kEffortPerValue * width_)};
  }
  size_t online_bytes() const override { return 0; }
  size_t stock_bytes() const override { return 3 * rows_ * (sizeof(u32) + sizeof(u64)); }
  void allocate(Role /*role*/) override {}
  void generate(Lane& /*lane*/, size_t /*first*/, size_t /*count*/) override {
    buckets_ = std::make_unique<Buckets>(rows_, count_);
  }

  std::unique_ptr<Buckets> finish() && { return std::move(buckets_); }

 private:
  // In multiplications: to hash a row, and to add to one of its values from three buckets.
  static constexpr size_t kEffortPerRow = 400;
  static constexpr size_t kEffortPerValue = 150;

  size_t rows_;
  size_t count_;
  size_t width_;
  std::unique_ptr<Buckets> buckets_;
};

// Completes a list of distinct rows below `count`, where it has kNoItem.
void fill_with_other_rows(std::vector<u32>& picks, size_t count) {
  std::vector<bool> taken(count);
  for (const u32 pick : picks) {
    if (pick != kNoItem) taken[pick] = true;
  }
  u32 next = 0;
  for (u32& pick : picks) {
    while (pick == kNoItem && taken[next]) ++next;
    if (pick == kNoItem) pick = next++;
  }
}

// A tree serves `slots_` rows: those of an array, or those of a bucket. Its block j holds the slots
// j, j + blocks_ and so on, which makes the pads of one cell a run of neighbouring rows.
class Scatter : public Access {
 public:
  explicit Scatter(Operands& operands)
      : Access(operands, 3),
        buckets_(operands.number_or("buckets", 0, 3, 2 * kMaxScatteredRows)),
        trees_(buckets_ > 0 ? buckets_ : count_),
        is_local_(!operands.in[2].holders.server) {
    require_own_indices(operands.in[1]);
    require_rows(operands);
    if (is_local_) operands.out[0].holders = {true, operands.in[0].holders.server};
    if (buckets_ > 0) {
      require(!is_local_ && count_ >= 2 && count_ <= kMaxScatteredRows,
              "buckets are for 2 to 2^17 shared rows");
      bounded_product({totals(), width_});
    } else if (!is_local_) {
      limit_passes();
    }
    const auto buckets = static_cast<double>(buckets_);
    slots_ =
        buckets_ > 0 ? failure::largest_load(rows(), 3 / buckets, kOverload / buckets) : length_;
    const size_t cells = buckets_ > 0 ? kCellsInABucket : kCellsInAnArray;
    const size_t most_rows = std::max(std::min(cells / width_, slots_ / kFewestBlocks),
                                      ceil_div(slots_, KnownPoints::kMaxBlocks));
    blocks_ = std::bit_ceil(std::max<size_t>(ceil_div(slots_, most_rows), 2));
    block_rows_ = ceil_div(slots_, blocks_);
    if (!is_local_) bounded_product({trees_, block_rows_, width_});
  }

  const char* protocol() const override { return is_local_ ? "local" : "dpf"; }
  size_t rounds() const override { return is_local_ ? 0 : buckets_ > 0 ? 4 : 2; }
  double placement_failure() const override {
    return buckets_ > 0 ? kOverload + failure::distinct_homes(most_distinct(), buckets_) : 0;
  }

  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    if (is_local_) return needed;
    if (buckets_ > 0) {
      needed.add(HashedRows(rows(), buckets_, width_));
      needed.add(Shuffle(count_, count_, width_, ring_));
      for (int end = 0; end < 2; ++end) needed.add(Shuffle(totals(), buckets_, width_, ring_));
    }
    needed.add(KnownPoints({trees_, blocks_, block_cells(), ring_}));
    needed.add(Mux(trees_ * block_rows_, ring_, {.client = true}, width_));
    return needed;
  }

  void simulate(Frame& frame) const override {
    *frame.out[0] = Words::copy_of(frame.in[0]->data(), frame.in[0]->size());
    add_plainly(*frame.out[0], *frame.in[1], *frame.in[2]);
  }

  Task run(Frame& frame) const override {
    Words& arrays = *frame.out[0] = Words::copy_of(frame.in[0]->data(), frame.in[0]->size());
    if (is_local_) {
      if (frame.is_client()) add_plainly(arrays, *frame.in[1], *frame.in[2]);
      co_return;
    }
    Points points{nullptr, {}, Words::copy_of(frame.in[2]->data(), cells())};
    for (size_t i = 0; frame.is_client() && i < count_; ++i) {
      const size_t row = (*frame.in[1])[i] & low_mask(index_bits());
      points.slots.push_back(row < length_ ? static_cast<u32>(row) : kNoItem);
    }
    if (buckets_ > 0) {
      for (Task step = to_buckets(frame, points); !step.advance();) co_await Exchange{};
    }
    for (Task step = add_points(frame, points, arrays); !step.advance();) co_await Exchange{};
  }

 private:
  // A larger block makes a tree smaller, and costs two residues online for each of its values.
  static constexpr size_t kCellsInAnArray = 32;
  static constexpr size_t kCellsInABucket = 8;
  static constexpr size_t kFewestBlocks = 64;
  static constexpr size_t kHashesPerTask = size_t{1} << 16;
  // The chance that the public hash gives some bucket more rows than its tree serves.
  static constexpr double kOverload = parameters::kQueryFailure / (1 << 16);

  // What each tree adds.
  struct Points {
    std::unique_ptr<Buckets> buckets;
    std::vector<u32> slots;  // the client's; kNoItem for a tree that adds nothing
    Words rows;
  };
  // The client's picks for the shuffles: the order of the indices, and each bucket's run in it.
  struct Routes {
    std::vector<u32> order;
    std::vector<u32> starts;
    std::vector<u32> ends;
  };

  size_t rows() const { return batch_ * length_; }
  size_t most_distinct() const { return std::min(count_, rows()); }
  size_t totals() const { return std::max(count_ + 1, buckets_); }
  size_t block_cells() const { return block_rows_ * width_; }

  // Replaces the slots of the indices by those of the buckets.
  Routes route(Party& party, Points& points) const {
    std::vector<u32> places = std::exchange(points.slots, std::vector(buckets_, kNoItem));
    for (size_t i = 0; i < count_; ++i) {
      if (places[i] != kNoItem) places[i] += array_of(i) * length_;
    }
    const SortedPlaces sorted(places);
    Routes routes{{}, points.slots, points.slots};
    std::vector<u32> bounds{0};
    for (u32 rank = 0; rank < count_; ++rank) {
      routes.order.push_back(sorted.number(rank));
      if (sorted.is_last(rank) && sorted.place(rank) != kNoItem) bounds.push_back(rank + 1);
    }
    // Random items stand in for the repeats, so that those do not make the placement faster.
    const size_t runs = bounds.size() - 1;
    auto dice = Prg().draw<u128>(most_distinct());
    std::vector<Homes> homes(most_distinct());
    for (size_t run = 0; run < homes.size(); ++run) {
      const Homes own =
          points.buckets->homes_of(sorted.place(bounds[std::min(run, runs)] % count_));
      const Homes drawn = three_places(dice[run], buckets_);
      homes[run] = run < runs ? own : drawn;
    }
    const auto held = place_items(homes, buckets_);
    party.placement_failed |= !held;
    for (size_t bucket = 0; held && bucket < buckets_; ++bucket) {
      const u32 run = (*held)[bucket];
      if (run >= runs) continue;
      const auto& contents = points.buckets->rows_in(bucket);
      const auto slot = std::ranges::lower_bound(contents, sorted.place(bounds[run]));
      points.slots[bucket] = static_cast<u32>(slot - contents.begin());
      routes.starts[bucket] = bounds[run];
      routes.ends[bucket] = bounds[run + 1];
    }
    fill_with_other_rows(routes.starts, totals());
    fill_with_other_rows(routes.ends, totals());
    return routes;
  }

  // In the order of their indices, the rows of one index sum to a difference of running totals.
  Task to_buckets(Frame& frame, Points& points) const {
    Flight& flight = *frame.flight;
    points.buckets = frame.stock.take<HashedRows>().finish();
    require(points.buckets->capacity() <= slots_, "a bucket of a scatter outgrew its tree");
    const Routes routes = frame.is_client() ? route(frame.party, points) : Routes{};
    auto sorting = frame.stock.take<Shuffle>();
    sorting.send(flight, points.rows, routes.order);
    co_await Exchange{};

    const Words sorted = std::move(sorting).finish(flight, points.rows);
    Words running(totals() * width_, 0);
    for (size_t i = 0; i < cells(); ++i) running[i + width_] = running[i] + sorted[i];
    auto starts = frame.stock.take<Shuffle>();
    auto ends = frame.stock.take<Shuffle>();
    starts.send(flight, running, routes.starts);
    ends.send(flight, running, routes.ends);
    co_await Exchange{};

    const Words before = std::move(starts).finish(flight, running);
    points.rows = std::move(ends).finish(flight, running);
    for (size_t i = 0; i < before.size(); ++i) points.rows[i] -= before[i];
  }

  // A Mux puts each row at its place within its block, and the tree that block in the array.
  Task add_points(Frame& frame, const Points& points, Words& arrays) const {
    Flight& flight = *frame.flight;
    std::vector<u32> blocks(points.slots.size());
    Words marks(trees_ * block_rows_, 0);
    for (size_t tree = 0; tree < blocks.size(); ++tree) {
      const u32 slot = points.slots[tree];
      blocks[tree] = slot % blocks_;
      for (size_t row = 0; row < block_rows_; ++row) {
        marks[tree * block_rows_ + row] = static_cast<u64>(slot / blocks_ == row);
      }
    }
    Words copies(trees_ * block_cells());
    for (size_t i = 0; i < marks.size(); ++i) {
      std::copy_n(&points.rows[i / block_rows_ * width_], width_, &copies[i * width_]);
    }
    auto trees = frame.stock.take<KnownPoints>();
    auto mux = frame.stock.take<Mux>();
    trees.send_shifts(flight, blocks);
    mux.send(flight, marks.data(), copies.data());
    co_await Exchange{};

    trees.shift(flight);
    const Words values = std::move(mux).finish(flight);
    add_pads(trees, points, static_cast<u64>(frame.is_client()), arrays);
    trees.send_corrections(flight, values);
    co_await Exchange{};

    if (!frame.is_client()) co_return;
    const Words rest = std::move(trees).finish(flight);
    for (size_t tree = 0; tree < trees_; ++tree) {
      for (size_t cell = 0; cell < block_cells(); ++cell) {
        const u64* amount = &rest[tree * block_cells() + cell];
        add_cell(points, tree, cell, blocks[tree], 1, amount, 0, arrays);
      }
    }
  }

  // The trees of one array have their pads summed in the cache before they reach it.
  void add_pads(KnownPoints& trees, const Points& points, u64 negate, Words& arrays) const {
    const size_t pairs = ceil_div(block_cells(), 2);
    const size_t each = buckets_ > 0 ? 1 : count_ / batch_;
    const auto add_pair = [&](size_t task) {
      const size_t first_tree = task / pairs * each;
      const size_t pair = task % pairs;
      std::array<u64, 2 * KnownPoints::kPage> sums;
      for (size_t first = 0; first < blocks_; first += KnownPoints::kPage) {
        const size_t count = std::min(KnownPoints::kPage, blocks_ - first);
        std::fill_n(sums.begin(), 2 * count, 0);
        for (size_t i = 0; i < each; ++i)
          trees.add_pads(first_tree + i, pair, first, count, sums.data());
        for (size_t cell = 2 * pair; cell < std::min(2 * pair + 2, block_cells()); ++cell) {
          add_cell(points, first_tree, cell, first, count, &sums[cell % 2], negate, arrays);
        }
      }
    };
    const size_t tasks = trees_ / each * pairs;
    // Buckets overlap, so they take turns. Neighbouring columns would share their cache lines.
    const size_t at_once =
        buckets_ > 0 ? tasks
                     : std::max<size_t>(kHashesPerTask / (each * blocks_), width_ > 1 ? 4 : 1);
    parallel_for(ceil_div(tasks, at_once), [&](size_t part) {
      for (size_t task = part * at_once; task < std::min(tasks, (part + 1) * at_once); ++task)
        add_pair(task);
    });
  }

  // Adds amounts[0], amounts[2] and so on to one cell of `count` blocks of a tree.
  void add_cell(const Points& points, size_t tree, size_t cell, size_t first_block, size_t count,
                const u64* amounts, u64 negate, Words& arrays) const {
    const size_t first = cell / width_ * blocks_ + first_block;
    const size_t slots = buckets_ > 0 ? points.buckets->rows_in(tree).size() : length_;
    if (first >= slots) return;
    count = std::min(count, slots - first);
    const size_t width = width_;
    u64* column = &arrays[cell % width];
    if (buckets_ > 0) {
      const u32* rows = &points.buckets->rows_in(tree)[first];
      for (size_t i = 0; i < count; ++i)
        column[rows[i] * width] += negate_if(negate, amounts[2 * i]);
      return;
    }
    column += array_of(tree) * array_size() + first * width;
    for (size_t i = 0; i < count; ++i) column[i * width] += negate_if(negate, amounts[2 * i]);
  }

  size_t buckets_;
  size_t trees_;
  bool is_local_;
  size_t slots_;
  size_t block_rows_;
  size_t blocks_;
};

class KeepLast : public Instruction {
 public:
  explicit KeepLast(Operands& operands) : batch_(operands.number("batch", 1)) {
    operands.require_counts(2, 1);
    const Register& indices = operands.in[0];
    const Register& rows = operands.in[1];
    bits_ = operands.number("bits", 1, indices.ring);
    count_ = indices.size;
    width_ = rows.size / count_;
    ring_ = operands.out[0].ring;
    require(!indices.holders.server, "the indices must be the client's own");
    require(count_ % batch_ == 0 && rows.size == count_ * width_ &&
                operands.out[0].size == rows.size && bits_ < 32 && batch_ << bits_ <= kNoItem,
            "wrong size");
    require(rows.ring >= ring_, "an operand's ring is too narrow");
    is_local_ = !rows.holders.server;
    if (is_local_) operands.out[0].holders = rows.holders;
  }

  const char* protocol() const override { return is_local_ ? "local" : "vole"; }
  size_t rounds() const override { return is_local_ ? 0 : 1; }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    if (!is_local_) needed.add(Mux(count_, ring_, {.client = true}, width_));
    return needed;
  }

  void simulate(Frame& frame) const override {
    const Words marks = last_marks(*frame.in[0]);
    Words& rows = *frame.out[0] = Words(count_ * width_);
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i] = (*frame.in[1])[i] & spread(marks[i / width_]);
  }

  Task run(Frame& frame) const override {
    if (is_local_) {
      simulate(frame);
      co_return;
    }
    const Words marks = frame.is_client() ? last_marks(*frame.in[0]) : Words(count_, 0);
    auto mux = frame.stock.take<Mux>();
    mux.send(*frame.flight, marks.data(), frame.in[1]->data());
    co_await Exchange{};
    *frame.out[0] = std::move(mux).finish(*frame.flight);
  }

 private:
  Words last_marks(const Words& indices) const {
    std::vector<u32> places(count_);
    for (size_t i = 0; i < count_; ++i) {
      places[i] = static_cast<u32>(i / (count_ / batch_) << bits_ | (indices[i] & low_mask(bits_)));
    }
    const SortedPlaces sorted(places);
    Words marks(count_);
    for (size_t rank = 0; rank < count_; ++rank) {
      marks[sorted.number(rank)] = static_cast<u64>(sorted.is_last(rank));
    }
    return marks;
  }

  size_t batch_;
  unsigned bits_;
  size_t count_;
  size_t width_;
  unsigned ring_;
  bool is_local_;
};

}  // namespace

Factories scatter_instructions() {
  return {{"scatter", {make<Scatter>, {"batch", "length", "width", "buckets"}}},
          {"keep_last", {make<KeepLast>, {"batch", "bits"}}}};
}

}  // namespace obliq
