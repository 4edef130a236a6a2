#include "correlations/point_function.h"

namespace obliq {
namespace {

constexpr size_t kPage = PointTree::kPage;
// Of an OT's pad: two words for a root, one for a carry, and one unused.
constexpr size_t kPadWords = 4;

const u64* words_of(const Block* blocks) { return reinterpret_cast<const u64*>(blocks); }

// Calls visit(column, values) for each value of a row. That of leaf i is values[2 * i].
template <class Visit>
void for_each_column(const PointTree& tree, const Block* leaves, size_t count, size_t width,
                     Visit visit) {
  alignas(64) Block payloads[kPage];
  for (size_t column = 0; column < width; column += 2) {
    tree.payload_blocks(leaves, column / 2, payloads, count);
    visit(column, words_of(payloads));
    if (column + 1 < width) visit(column + 1, words_of(payloads) + 1);
  }
}

// The sum of term(0) .. term(count - 1).
template <class Term>
u64 sum_over(size_t count, Term term) {
  u64 total = 0;
  simd::vectorised([=, &total] {
    u64 sum = 0;
    for (size_t i = 0; i < count; ++i) sum += term(i);
    total = sum;
  });
  return total;
}

// Adds the marked rows to `sums`.
void add_marked(const u64* marks, const u64* rows, size_t count, size_t width, u64* sums) {
  simd::vectorised([=] {
    const size_t words = width == 1 ? count / 64 : 0;
    u64 lanes[64] = {};
    for (size_t word = 0; word < words; ++word) {
      for (size_t i = 0; i < 64; ++i) lanes[i] += rows[64 * word + i] & spread(marks[word] >> i);
    }
    for (const u64 lane : lanes) sums[0] += lane;
    for (size_t row = 64 * words; row < count; ++row) {
      const u64 mask = spread(marks[row / 64] >> (row % 64));
      for (size_t i = 0; i < width; ++i) sums[i] += rows[row * width + i] & mask;
    }
  });
}

// Replaces each XOR share by the value.
void open(Flight& flight, std::vector<Block>& shares) {
  flight.swap(words_of(shares.data()), 2 * shares.size(), 64);
  flight.exchange();
  const Words peer = flight.get(2 * shares.size(), 64);
  for (size_t i = 0; i < shares.size(); ++i) shares[i] ^= Block{peer[2 * i], peer[2 * i + 1]};
}

// The two parties' counts of set bits differ by +1 or -1, which their second bits tell apart.
u64 sign_share(Role role, u64 odd) { return (negate_if(static_cast<u64>(role), odd) >> 1) & 1; }

}  // namespace

PointTree Points::tree(size_t instance) const {
  const Block* key = &keys_[instance * key_blocks()];
  PointTree tree(key[0], key[1], shape_.tree_bits());
  for (unsigned level = 0; level < shape_.tree_bits(); ++level) tree.grow(key[2 + level]);
  return tree;
}

// XOR shares of a bit for each row, set at the index.
Words Points::marks(size_t instance) const {
  const size_t size = size_t{1} << shape_.bits();
  const size_t words = ceil_div(size, 64);
  Buffer<Block> payloads(ceil_div(words, 2));
  const PointTree own = tree(instance);
  own.for_each_page([&](size_t first, const Block* leaves, size_t count) {
    own.payloads(leaves, keys_[(instance + 1) * key_blocks() - 1], &payloads[first], count);
  });
  const u64 used = low_mask(std::min<size_t>(size, 64));
  // A vector that is shorter than a word is repeated, so that it turns as the word does.
  payloads[0][0] = (payloads[0][0] & used) * (~u64{0} / used);

  const u64* at_position = words_of(payloads.data());
  const size_t start = (size - positions_[instance] % size) % size;
  const unsigned shift = start % 64;
  Words at_index(words);
  for (size_t i = 0, from = start / 64; i < words; ++i) {
    const u64 low = at_position[from];
    from = (from + 1) & (words - 1);
    at_index[i] = (low >> shift | at_position[from] << 1 << (63 - shift)) & used;
  }
  return at_index;
}

Points::Found Points::read(size_t instance, const u64* array, u64* row) const {
  constexpr size_t kRowsPerTask = size_t{1} << 17;
  const size_t width = shape_.width;
  const Words marked = marks(instance);
  std::fill_n(row, width, 0);
  std::mutex mutex;
  parallel_for(ceil_div(shape_.length, kRowsPerTask), [&](size_t task) {
    const size_t first = task * kRowsPerTask;
    std::vector<u64> sums(width);
    add_marked(&marked[first / 64], array + first * width,
               std::min(kRowsPerTask, shape_.length - first), width, sums.data());
    const std::lock_guard lock(mutex);
    for (size_t i = 0; i < width; ++i) row[i] += negate_if(static_cast<u64>(role_), sums[i]);
  });

  // The index is the XOR of the places of all marks.
  u64 index = 0;
  u64 ones = 0;
  simd::vectorised([&] {
    u64 folded = 0;
    for (size_t word = 0; word < marked.size(); ++word) {
      const auto count = static_cast<u64>(std::popcount(marked[word]));
      ones += count;
      index ^= 64 * word & spread(count);
      folded ^= marked[word];
    }
    for (u64 place = 0; place < 64; ++place) index ^= place & spread(folded >> place);
  });
  return {index, sign_share(role_, ones)};
}

void Points::write(size_t instance, const u64* correction, u64* array) const {
  const size_t size = size_t{1} << shape_.bits();
  const size_t width = shape_.width;
  const PointTree own = tree(instance);
  const auto add = [&](const Block* leaves, size_t first_row, size_t count) {
    if (count == 0 || first_row >= shape_.length) return;
    const size_t rows = std::min(count, shape_.length - first_row);
    for_each_column(own, leaves, rows, width, [&](size_t column, const u64* payload) {
      u64* out = array + first_row * width + column;
      const auto term = [payload, leaf = words_of(leaves), fix = correction[column],
                         sign = static_cast<u64>(role_)](size_t i) {
        return negate_if(sign, payload[2 * i] + (fix & spread(leaf[2 * i])));
      };
      if (width == 1) {
        simd::for_each(rows, [=](size_t i) { out[i] += term(i); });
      } else {
        for (size_t i = 0; i < rows; ++i) out[i * width] += term(i);
      }
    });
  };
  own.for_each_page([&](size_t first, const Block* leaves, size_t count) {
    const size_t start = (first + positions_[instance]) % size;
    const size_t before_end = std::min(count, size - start);
    add(leaves, start, before_end);
    add(leaves + before_end, 0, count - before_end);
  });
}

// A job keeps the upper levels of all its trees.
size_t PointFunction::units_per_job() const {
  const size_t kept = PointTree::kept_nodes(shape().tree_bits());
  return ceil_div(size_t{1} << 17, std::max<size_t>(kept, 128));
}

JobCost PointFunction::job_cost(size_t /*first*/, size_t count) const {
  constexpr size_t kEffortPerHash = 8;  // in multiplications
  const size_t turns = count * shape().bits();
  const size_t last = shape().writes ? 0 : 1;  // the correction of the leaves
  const size_t hashes = (3 + (shape().writes ? ceil_div(shape().width, 2) : 1))
                        << shape().tree_bits();
  return {{turns, turns},
          2 * (2 * turns + last * count) * sizeof(Block) + packed_bytes(turns, shape().bits()),
          1 + std::max(shape().tree_bits(), shape().leaf_bits()) + last,
          kEffortPerHash * count * hashes};
}

// With what a pass over one tree keeps: less than a byte for each row.
size_t PointFunction::stock_bytes() const {
  const size_t each = points_.key_blocks() * sizeof(Block) + (2 + shape().width) * sizeof(u64);
  return units() * each + shape().length;
}

void PointFunction::allocate(Role role) {
  points_.role_ = role;
  points_.keys_ = Buffer<Block>(units() * points_.key_blocks());
  points_.positions_ = Words(units(), 0);
  if (shape().writes) {
    points_.payloads_ = Words(units() * shape().width, 0);
    points_.flipped_ = Words(units());
  }
}

// Gives XOR shares of each position bit times the XOR of the roots. The same OTs give additive
// shares of the position: a ^ b = a + b - 2ab, where the client chooses by a.
Buffer<Block> PointFunction::share_turns(Lane& lane, size_t first, size_t count) {
  const unsigned bits = shape().bits();
  const size_t turns = count * bits;
  const bool client = lane.role == Role::kClient;
  const u8* own = lane.ots.choices(0);
  const ot::TwoWayPads pads = lane.ots.two_way_pads(0, turns, kPadWords);
  const auto& offered = pads.offered;
  const ot::Pads& chosen = pads.chosen;
  const auto pad = [](const ot::Pads& pads, size_t i) { return &pads.values[i * pads.stride]; };
  const auto block = [&](const ot::Pads& pads, size_t i) {
    return Block{pad(pads, i)[0], pad(pads, i)[1]};
  };

  Buffer<Block> shares(turns);
  Words carries(turns);
  for (size_t i = 0; i < turns; ++i) {
    shares[i] = block(offered[0], i) ^ block(offered[1], i) ^ key(first + i / bits)[0];
    carries[i] = pad(offered[0], i)[2] - pad(offered[1], i)[2] + own[i];
  }
  lane.flight.swap(words_of(shares.data()), 2 * turns, 64);
  if (client) lane.flight.expect(turns, bits);
  if (!client) lane.flight.put(carries.data(), turns, bits);
  lane.flight.exchange();
  const Words peer = lane.flight.get(2 * turns, 64);
  if (client) carries = lane.flight.get(turns, bits);

  for (size_t i = 0; i < turns; ++i) {
    const Block roots = key(first + i / bits)[0] ^ Block { peer[2 * i], peer[2 * i + 1] };
    shares[i] = block(offered[0], i) ^ block(chosen, i) ^ select_block(own[i], roots);
    const u64 both =
        client ? pad(chosen, i)[2] + (carries[i] & spread(own[i])) : -pad(offered[0], i)[2];
    points_.positions_[first + i / bits] += (own[i] - 2 * both) << (i % bits);
  }
  return shares;
}

void PointFunction::sum_payloads(size_t instance, const PointTree& tree) {
  const size_t width = shape().width;
  u64* sums = &points_.payloads_[instance * width];
  std::mutex mutex;
  u64 odd = 0;
  tree.for_each_page([&](size_t /*first*/, const Block* leaves, size_t count) {
    for_each_column(tree, leaves, count, width, [&](size_t column, const u64* payload) {
      const u64 sum = sum_over(count, [=](size_t i) { return payload[2 * i]; });
      const std::lock_guard lock(mutex);
      sums[column] += negate_if(static_cast<u64>(points_.role_), sum);
    });
    const u64 ones =
        sum_over(count, [leaf = words_of(leaves)](size_t i) { return leaf[2 * i] & 1; });
    const std::lock_guard lock(mutex);
    odd += ones;
  });
  points_.flipped_[instance] = sign_share(points_.role_, odd);
}

// The lowest bits of a small tree's leaves are shares of the unit vector that the one leaf gets.
void PointFunction::correct_leaves(Flight& flight, size_t first, std::span<const PointTree> trees,
                                   std::span<const PointTree> within) {
  std::vector<Block> corrections;
  for (size_t i = 0; i < trees.size(); ++i) {
    Block& correction = corrections.emplace_back(trees[i].hash_sum());
    within[i].for_each_page([&](size_t /*first*/, const Block* leaves, size_t count) {
      for (size_t row = 0; row < count; ++row)
        correction[row / 64] ^= (leaves[row][0] & 1) << (row % 64);
    });
  }
  open(flight, corrections);
  for (size_t i = 0; i < trees.size(); ++i)
    key(first + i)[points_.key_blocks() - 1] = corrections[i];
}

void PointFunction::generate(Lane& lane, size_t first, size_t count) {
  const unsigned high = shape().tree_bits();
  const unsigned low = shape().leaf_bits();
  lane.ots.refill(lane.flight, job_cost(first, count).ots);
  const auto roots = Prg().draw<Block>(count);
  std::vector<PointTree> trees;
  std::vector<PointTree> within;
  for (size_t i = 0; i < count; ++i) {
    Block* own = key(first + i);
    own[0] = (roots[i] & Block{~u64{1}, ~u64{0}}) | Block{static_cast<u64>(lane.role), 0};
    own[1] = lane.ots.public_seed() ^ Block { 0, first + i };
    trees.emplace_back(own[0], own[1], high);
    if (low > 0) within.emplace_back(own[0], ~own[1], low);
  }
  const Buffer<Block> turns = share_turns(lane, first, count);

  for (unsigned level = 0; level < std::max(high, low); ++level) {
    std::vector<Block> corrections;
    const auto offer = [&](const PointTree& tree, size_t i, unsigned bit) {
      corrections.push_back(tree.hash_sum() ^ key(first + i)[0] ^ turns[i * (high + low) + bit]);
    };
    for (size_t i = 0; i < count; ++i) {
      if (level < high) offer(trees[i], i, low + PointTree::bit_at(level, high));
      if (level < low) offer(within[i], i, level);
    }
    open(lane.flight, corrections);
    auto next = corrections.begin();
    for (size_t i = 0; i < count; ++i) {
      if (level < high) trees[i].grow(key(first + i)[2 + level] = *next++);
      if (level < low) within[i].grow(*next++);
    }
  }
  if (!shape().writes) correct_leaves(lane.flight, first, trees, within);
  for (size_t i = 0; shape().writes && i < count; ++i) sum_payloads(first + i, trees[i]);
}

void PointFunction::send(Flight& flight, const u64* indices) {
  Words& positions = points_.positions_;
  for (size_t i = 0; i < units(); ++i) positions[i] = indices[i] - positions[i];
  flight.swap(positions.data(), units(), shape().bits());
}

Points PointFunction::finish(Flight& flight) && {
  const Words peer = flight.get(units(), shape().bits());
  for (size_t i = 0; i < units(); ++i) points_.positions_[i] += peer[i];
  return std::move(points_);
}

}  // namespace obliq
