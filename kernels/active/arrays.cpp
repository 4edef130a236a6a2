#include "active/arrays.h"

#include <bit>

#include "active/aes_circuit.h"
#include "active/unit_vector.h"

namespace obliq::active {
namespace {

constexpr size_t kPage = PointTree::kPage;
// Of one message of a read-only copy: 1 MiB stays in the cache, but 16 MiB keep a link busy.
constexpr size_t kMessageBlocks = size_t{1} << 20;

// A table has up to 2^4 columns, which a circuit chooses among, once it has 2^10 rows. Each
// doubling saves a round and half of the tree, and the ANDs stay a third of the AES circuit's.
constexpr unsigned kColumnBits = 4;
constexpr unsigned kBitsOfFewRows = 10;

void require_wires(WireSpan wires, size_t count, const std::string& what) {
  if (wires.size() == count) return;
  throw PlanError(what + " has " + std::to_string(count) + " wires here, not " +
                  std::to_string(wires.size()));
}

unsigned log2_of(size_t power) { return static_cast<unsigned>(std::countr_zero(power)); }

// The labels of a unit vector. Each bit splits each entry so far by one AND.
Labels decoded(Gates& gates, WireSpan address) {
  Labels unit(size_t{1} << address.size());
  unit[0] = gates.one();
  for (size_t bit = 0, half = 1; bit < address.size(); ++bit, half *= 2) {
    gates.conjoin_each(unit.data(), gates.label(address[bit]), &unit[half], half);
    add_blocks(unit.data(), &unit[half], half);
  }
  return unit;
}

// Keeps the one of 2^bits equal parts that `place` names.
void choose(Gates& gates, Labels& parts, WireSpan place) {
  for (size_t bit = place.size(); bit-- > 0;) {
    const size_t half = parts.size() / 2;
    Block* upper = &parts[half];
    add_blocks(upper, parts.data(), half);
    gates.conjoin_each(upper, gates.label(place[bit]), upper, half);
    add_blocks(parts.data(), upper, half);
    parts.resize(half);
  }
}

// Multiplies every entry by its bit of a garbled unit vector. Each party garbles the products
// with its own shares, so a word takes one block where a circuit would take 64 ANDs.
class ScannedArray final : public Array {
 public:
  ScannedArray(Authenticator& authenticator, unsigned index_bits, size_t bits)
      : Array(authenticator, index_bits, bits) {}

 private:
  Wires fetch(WireSpan address) override {
    std::vector<Share> entry(words_);
    std::vector<Share> products(size_);
    unit_ = execute_twice(authenticator_, [&](HalfGates& gates) {
      Labels unit = decoded(gates, address);
      for (size_t word = 0; word < words_; ++word) {
        std::ranges::fill(products, Share{});
        gates.multiply(unit.data(), column(word), products.data(), size_);
        entry[word] ^= xor_of(products.data(), size_);
      }
      return unit;
    });
    return authenticator_.unpack(entry, bits_);
  }

  void add(WireSpan change) override {
    execute_twice(authenticator_, [&](HalfGates& gates) {
      const Labels unit = gates.labels(unit_);
      for (size_t word = 0; word < words_; ++word) {
        const std::vector<Share> repeated(size_, pack(change, word));
        gates.multiply(unit.data(), repeated.data(), column(word), size_);
      }
      return Labels{};
    });
  }

  size_t most_access_bytes() const override { return size_ * (kAndBytes + words_ * sizeof(Block)); }

  Wires unit_;
};

// The paper's own way. The shares are written through a tree's payloads. A read takes the entry
// from a masked copy, and the changes since that copy from the stash.
class CopiedArray final : public Array {
 public:
  CopiedArray(Authenticator& authenticator, unsigned index_bits, size_t bits, size_t period)
      : Array(authenticator, index_bits, bits), period_(period), copy_(size_ * words_) {}

 private:
  Wires fetch(WireSpan address) override {
    if (!copied_ || stash_.size() == period_) refresh();
    address_.assign(address.begin(), address.end());
    const Wires found = execute_twice(authenticator_, [&](Gates& gates) {
      Labels labels(words_ * Pads::kBits + bits_);
      add_pads(gates, labels.data());
      add_stash(gates, &labels[words_ * Pads::kBits]);
      return labels;
    });
    // A pad's high half hides this party's MAC key from the peer's circuit. So it must feed no
    // gate, and all of the pad's wires must be noted.
    authenticator_.note(found);
    tree_.emplace(unit_vector(authenticator_, address));
    std::vector<Share> entry = scan();
    for (size_t word = 0; word < words_; ++word) {
      entry[word] ^= Share{pack(found, 2 * word)[0], pack(found, 2 * word + 1)[0]};
    }
    return added(authenticator_.unpack(entry, bits_), WireSpan(found).last(bits_));
  }

  void add(WireSpan change) override {
    stash_.push_back(joined(address_, change));
    Flight& flight = authenticator_.flight();
    std::vector<Block> corrections = std::move(payload_sums_);
    for (size_t word = 0; word < words_; ++word) {
      corrections[word] ^= pack(change, word);
      swap_block(flight, corrections[word]);
    }
    flight.exchange();
    for (Block& correction : corrections) correction ^= next_block(flight);
    add_payloads(corrections);
  }

  void after_store() override { copied_ = false; }

  size_t most_access_bytes() const override {
    const size_t ands = 2 * words_ * Pads::kAnds + stash_.size() * (index_bits_ + bits_);
    return ands * kAndBytes + copy_.size() * sizeof(Block) +
           Authenticator::most_bytes(Pads::kKeyBits);
  }

  // The copy becomes each value and MAC, under a new pad from each party.
  void refresh() {
    Flight& flight = authenticator_.flight();
    for (const Role owner : kRoles) pads_[owner].emplace(authenticator_, owner);
    for (size_t first = 0; first < copy_.size(); first += kMessageBlocks) {
      const size_t count = std::min(kMessageBlocks, copy_.size() - first);
      pads_[authenticator_.role()]->mask(column(0) + first, first, &copy_[first], count);
      std::memcpy(flight.append(count * sizeof(Block)), &copy_[first], count * sizeof(Block));
      flight.expect_bytes(count * sizeof(Block));
      flight.exchange();
      add_blocks(&copy_[first], flight.next(count * sizeof(Block)), count);
    }
    stash_.clear();
    copied_ = true;
  }

  // Both parties' pads, for each word of the entry.
  void add_pads(Gates& gates, Block* labels) {
    for (u64 word = 0; word < words_; ++word) {
      Bits high;
      append_bits(high, &word, kMaxWordBits - index_bits_);
      const Wires number = joined(address_, authenticator_.constant(high));
      for (const Role owner : kRoles) pads_[owner]->add(gates, number, labels + word * Pads::kBits);
    }
  }

  // The XOR of all changes to the entry since the refresh.
  void add_stash(Gates& gates, Block* labels) const {
    for (size_t first = 0; first < stash_.size(); first += Row::kWires) {
      const size_t count = std::min(Row::kWires, stash_.size() - first);
      const auto stashed = [&](size_t bit) {
        Row row{};
        for (size_t i = 0; i < count; ++i) row.labels[i] = gates.label(stash_[first + i][bit]);
        return row;
      };
      Row hit = Row::of(gates.one());
      for (size_t bit = 0; bit < index_bits_; ++bit) {
        const Row same = stashed(bit) ^ Row::of(gates.label(address_[bit]) ^ gates.one());
        hit = bit == 0 ? same : gates.conjoin(hit, same, count);
      }
      for (size_t bit = 0; bit < bits_; ++bit) {
        const Row changes = gates.conjoin(hit, stashed(index_bits_ + bit), count);
        for (size_t i = 0; i < count; ++i) labels[bit] ^= changes.labels[i];
      }
    }
  }

  // XOR shares of the copy's entry. The same pass sums the payloads, which a write needs.
  std::vector<Block> scan() {
    std::mutex mutex;
    std::vector<Block> entry(words_);
    payload_sums_.assign(words_, Block{});
    tree_->for_each_page([&](size_t first, Block* leaves, size_t count) {
      alignas(64) Block payloads[kPage];
      for (size_t word = 0; word < words_; ++word) {
        const Block part = picked(leaves, &copy_[word * size_ + first], count);
        tree_->payload_blocks(leaves, word, payloads, count);
        const Block sum = xor_of(payloads, count);
        const std::lock_guard lock(mutex);
        entry[word] ^= part;
        payload_sums_[word] ^= sum;
      }
    });
    return entry;
  }

  // With the consistency check: a random combination of each page's leaves and of its payloads.
  void add_payloads(const std::vector<Block>& corrections) {
    Prg coins(authenticator_.toss());
    const auto factors = coins.draw<Block>(std::min(kPage, size_));
    std::vector<Share> combinations((words_ + 1) * ceil_div(size_, kPage));
    tree_->for_each_page([&](size_t first, Block* leaves, size_t count) {
      const auto field_dot = simd::kernels().field_dot;
      Share* combined = &combinations[(words_ + 1) * (first / kPage)];
      combined[words_] = field_dot(factors.data(), leaves, kShareOfBit, count);
      alignas(64) Block payloads[kPage];
      for (size_t word = 0; word < words_; ++word) {
        tree_->payload_blocks(leaves, word, payloads, count);
        const Block correction = corrections[word];
        Share* shares = column(word) + first;
        for (size_t i = 0; i < count; ++i) {
          payloads[i] ^= select_block(leaves[i][0], correction);
          shares[i] ^= payloads[i];
        }
        combined[word] = field_dot(factors.data(), payloads, kWholeBlock, count);
      }
    });
    for (const Share combination : combinations) authenticator_.note(combination);
    authenticator_.fold(coins);
  }

  size_t period_;
  Buffer<Block> copy_;
  bool copied_ = false;
  PerRole<std::optional<Pads>> pads_;
  std::vector<Wires> stash_;  // of an address followed by its change

  // Of the last fetch.
  Wires address_;
  std::optional<PointTree> tree_;
  std::vector<Block> payload_sums_;
};

}  // namespace

std::unique_ptr<Array> Array::create(Authenticator& authenticator, unsigned index_bits, size_t bits,
                                     size_t period) {
  if (index_bits > kMaxWordBits || bits < 1 || bits > kMaxEntryBits ||
      ceil_div(bits, kShareBits) << index_bits > size_t{1} << kMaxWordBits) {
    throw PlanError(
        "a checked array has entries of 1 to 65,536 bits, and 2^24 words of 64 at most");
  }
  if (period > 0) return std::make_unique<CopiedArray>(authenticator, index_bits, bits, period);
  if (index_bits > kMaxScannedBits) {
    throw PlanError("an array of over 8,192 entries is not scanned; give it a period");
  }
  return std::make_unique<ScannedArray>(authenticator, index_bits, bits);
}

Array::Array(Authenticator& authenticator, unsigned index_bits, size_t bits)
    : authenticator_(authenticator),
      index_bits_(index_bits),
      size_(size_t{1} << index_bits),
      bits_(bits),
      words_(ceil_div(bits, kShareBits)),
      shares_(size_ * words_, Share{}) {}

void Array::require_entries(size_t first, size_t count) const {
  if (first <= size_ && count <= size_ - first) return;
  throw PlanError("this array ends after " + std::to_string(size_) + " entries");
}

void Array::store(size_t first, WireSpan entries) {
  if (entries.size() % bits_ != 0) {
    throw PlanError("these wires are no whole entries of " + std::to_string(bits_) + " bits");
  }
  const size_t count = entries.size() / bits_;
  require_entries(first, count);
  for (size_t i = 0; i < count; ++i) {
    for (size_t word = 0; word < words_; ++word) {
      column(word)[first + i] = pack(entries.subspan(i * bits_, bits_), word);
    }
  }
  last_read_.reset();
  after_store();
}

Wires Array::load(size_t first, size_t count) {
  require_entries(first, count);
  if (count * bits_ > kMaxWires) throw PlanError("load at most 4,194,304 bits at once");
  std::vector<Share> shares;
  for (size_t i = first; i < first + count; ++i) {
    for (size_t word = 0; word < words_; ++word) shares.push_back(column(word)[i]);
  }
  return authenticator_.unpack(shares, bits_);
}

Wires Array::read(WireSpan address) {
  require_wires(address, index_bits_, "an address");
  return last_read_.emplace(fetch(address));
}

// A second write through one tree would show the XOR of the two changes.
void Array::write_back(WireSpan value) {
  require_wires(value, bits_, "an entry");
  if (!last_read_) throw PlanError("each write needs a read of its own before it");
  add(added(*std::exchange(last_read_, std::nullopt), value));
}

size_t Array::most_bytes() const {
  return most_access_bytes() + Authenticator::most_bytes(std::min(size_ * bits_, kMaxWires));
}

size_t Table::bytes_for(unsigned index_bits, size_t bits) {
  if (bits < 8 || bits > Pads::kBits || !std::has_single_bit(bits) ||
      index_bits > log2_of(kMaxBytes / (bits / 8))) {
    throw PlanError("a checked table has entries of 8, 16, 32, 64 or 128 bits, and 1 GiB at most");
  }
  return bits / 8 << index_bits;
}

size_t Table::most_bytes() {
  constexpr size_t kRowBits = Pads::kBits << kColumnBits;
  return (Pads::kAnds + kRowBits) * kAndBytes + Authenticator::most_bytes(kRowBits);
}

Table::Table(Authenticator& authenticator, Role owner, std::span<const u8> entries,
             unsigned index_bits, size_t bits)
    : authenticator_(authenticator), index_bits_(index_bits), bits_(bits) {
  const bool owns = owner == authenticator.role();
  const size_t bytes = bytes_for(index_bits, bits);
  if (entries.size() != (owns ? bytes : 0)) {
    throw PlanError("the owner of this table gives its " + std::to_string(bytes) +
                    " bytes, and the peer none");
  }
  blocks_ = Buffer<Block>(ceil_div(bytes, sizeof(Block)));
  pads_ = std::make_unique<Pads>(authenticator, owner);

  std::array<u8, sizeof(Block)> whole_block{};
  if (owns && bytes < sizeof(Block)) {
    std::ranges::copy(entries, whole_block.begin());
    entries = whole_block;
  }
  Flight& flight = authenticator.flight();
  for (size_t first = 0; first < blocks_.size(); first += kMessageBlocks) {
    const size_t count = std::min(kMessageBlocks, blocks_.size() - first);
    const size_t length = count * sizeof(Block);
    if (owns) {
      pads_->mask(&entries[first * sizeof(Block)], first, &blocks_[first], count);
      std::memcpy(flight.append(length), &blocks_[first], length);
    } else {
      flight.expect_bytes(length);
    }
    flight.exchange();
    if (!owns) std::memcpy(&blocks_[first], flight.next(length), length);
  }
}

Table::~Table() = default;

// From its lowest bit up, an address names a place within a block, a row and a column.
Wires Table::read(WireSpan address) {
  require_wires(address, index_bits_, "an address");
  const unsigned number_bits = log2_of(blocks_.size());
  const WireSpan within = address.first(index_bits_ - number_bits);
  const WireSpan number = address.last(number_bits);
  const unsigned column_bits =
      std::min(kColumnBits, number_bits - std::min(number_bits, kBitsOfFewRows));

  const Wires row =
      authenticator_.unpack(row_at(number.first(number_bits - column_bits)), kShareBits);
  return execute_twice(authenticator_, [&](Gates& gates) {
    Labels labels = gates.labels(row);
    choose(gates, labels, number.last(column_bits));
    pads_->add(gates, number, labels.data());
    labels.resize(bits_ << within.size());
    choose(gates, labels, within);
    return labels;
  });
}

// A wrong tree needs no check of its own: it leaves a MAC that fits no other row's words.
std::vector<Share> Table::row_at(WireSpan row) {
  const size_t rows = size_t{1} << row.size();
  const size_t columns = blocks_.size() / rows;
  std::mutex mutex;
  std::vector<Share> shares(2 * columns);
  unit_vector(authenticator_, row).for_each_page([&](size_t first, Block* leaves, size_t count) {
    alignas(64) Block leaf_macs[kPage];
    for (size_t i = 0; i < count; ++i) leaf_macs[i] = Block{leaves[i][1], 0};
    for (size_t column = 0; column < columns; ++column) {
      const Block* blocks = &blocks_[column * rows + first];
      const Block macs = simd::kernels().field_dot(leaf_macs, blocks, kWholeBlock, count);
      const Block values = picked(leaves, blocks, count);
      const std::lock_guard lock(mutex);
      shares[2 * column] ^= Share{values[0], macs[0]};
      shares[2 * column + 1] ^= Share{values[1], macs[1]};
    }
  });
  return shares;
}

}  // namespace obliq::active
