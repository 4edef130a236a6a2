#include "active/psi.h"

#include <atomic>
#include <numeric>

#include "active/bin_system.h"
#include "active/checked_vole.h"
#include "primitives/buckets.h"

namespace obliq::active {
namespace {

// The public hashes of one run. The client draws their seed, so a server cannot crowd a bin.
class Hashes {
 public:
  Hashes(const ot::Seeds& seeds, Block clients_seed) {
    const std::array both{seeds.salt(kFamily, 0), clients_seed};
    Prg(digest_of(std::as_bytes(std::span(both)))).fill(keys_.data(), sizeof keys_);
  }

  Block code_seed() const { return keys_[kCode]; }

  Buffer<u32> bins_of(std::span<const Block> items, size_t bins) const {
    Buffer<Block> hashes(items.size());
    ggm::pads(keys_[kBin], items.data(), items.size(), 0, hashes.data());
    Buffer<u32> numbers(items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      auto fraction = std::bit_cast<u128>(hashes[i]);
      numbers[i] = draw_below(fraction, static_cast<u32>(bins));
    }
    return numbers;
  }

  std::vector<BinRow> rows_of(std::span<const Block> items, size_t cells) const {
    std::vector<BinRow> rows(items.size());
    Buffer<Block> pads(items.size());
    for (size_t word = 0; 64 * word < cells; ++word) {
      if (word % 2 == 0) ggm::pads(keys_[kRow], items.data(), items.size(), word, pads.data());
      const u64 mask = low_mask(static_cast<unsigned>(cells - 64 * word));
      for (size_t i = 0; i < items.size(); ++i) rows[i].words[word] = pads[i][word % 2] & mask;
    }
    return rows;
  }

  // What the cells of a client must give for an item that it asks for.
  Buffer<Block> values_of(std::span<const Block> items) const {
    Buffer<Block> values(items.size());
    digest_each(keys_[kValue], items.size(), values.data(), items.data());
    return values;
  }

  // Replaces each item's MAC by its tag.
  void tag(std::span<const Block> items, Block* macs) const {
    digest_each(keys_[kTag], items.size(), macs, items.data(), macs);
  }

 private:
  enum Use : u8 { kCode, kBin, kRow, kValue, kTag, kUses };
  // The VOLE's OTs are stream 0, which has the families 0 and 1.
  static constexpr u64 kFamily = 2;

  std::array<Block, kUses> keys_{};
};

// A party's items, in the order of their bins.
class Bins {
 public:
  Bins(std::span<const Block> items, size_t count, const Hashes& hashes)
      : items_(items.size()), origins_(items.size()), starts_(count + 1) {
    const Buffer<u32> bins = hashes.bins_of(items, count);
    for (size_t i = 0; i < items.size(); ++i) ++starts_[bins[i]];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (size_t i = 0; i < items.size(); ++i) {
      const size_t place = --starts_[bins[i]];
      items_[place] = items[i];
      origins_[place] = static_cast<u32>(i);
    }
  }

  size_t start(size_t bin) const { return starts_[bin]; }
  std::span<const Block> items(size_t bin) const {
    return {items_.data() + starts_[bin], starts_[bin + 1] - starts_[bin]};
  }
  size_t origin(size_t place) const { return origins_[place]; }

 private:
  Buffer<Block> items_;
  Buffer<u32> origins_;
  std::vector<size_t> starts_;
};

// The client's first message: the seed of the hashes, and with an epsilon each bin's cells.
class Layout {
 public:
  static size_t bytes(const PsiTerms& terms) {
    const size_t sizes = terms.epsilon > 0 ? BinSizes(terms.items.client).bins() : 0;
    return sizeof(Block) + sizes * sizeof(u16);
  }

  Layout(const PsiTerms& terms, const u8* message) : starts_{0} {
    const BinSizes sizes(terms.items.client);
    std::memcpy(&seed_, message, sizeof seed_);
    for (size_t bin = 0; bin < sizes.bins(); ++bin) {
      auto size = static_cast<u16>(sizes.most());
      if (terms.epsilon > 0) {
        std::memcpy(&size, message + sizeof seed_ + bin * sizeof size, sizeof size);
      }
      if (size < sizes.least() || size > sizes.most()) {
        throw CheatingError("the check of the bins' sizes");
      }
      starts_.push_back(starts_.back() + size);
    }
  }

  Block seed() const { return seed_; }
  size_t bins() const { return starts_.size() - 1; }
  size_t start(size_t bin) const { return starts_[bin]; }
  size_t cells(size_t bin) const { return starts_[bin + 1] - starts_[bin]; }
  size_t all_cells() const { return starts_.back(); }

 private:
  Block seed_{};
  std::vector<size_t> starts_;
};

// A digest of the messages that no check covers, since any of them is some party's valid input.
// It tells the client of one that was damaged on the way, and does not bind a cheater.
class Receipt {
 public:
  void add(const void* message, size_t bytes) {
    digest_ = wide_digest(std::as_bytes(std::span(digest_)),
                          {static_cast<const std::byte*>(message), bytes});
  }
  const WideDigest& digest() const { return digest_; }

 private:
  WideDigest digest_{};
};

// Calls adjust(items, their MACs) on the sums of the cells' MACs, and returns each item's tag.
template <class Adjust>
Buffer<Block> tags_of(const Bins& bins, const Layout& layout, const Hashes& hashes,
                      const Buffer<Block>& macs, Adjust adjust) {
  // A server's bin may be far fuller than a client's.
  constexpr size_t kAtOnce = BinSizes::kMostCells;
  Buffer<Block> tags(bins.start(layout.bins()));
  parallel_for(layout.bins(), [&](size_t bin) {
    const BinReader reader(&macs[layout.start(bin)], layout.cells(bin));
    const auto all = bins.items(bin);
    for (size_t first = 0; first < all.size(); first += kAtOnce) {
      const auto items = all.subspan(first, std::min(kAtOnce, all.size() - first));
      Block* const own = &tags[bins.start(bin) + first];
      std::ranges::transform(hashes.rows_of(items, layout.cells(bin)), own,
                             [&](const BinRow& row) { return reader.read(row); });
      adjust(items, own);
      hashes.tag(items, own);
    }
  });
  return tags;
}

// Adds cells that give each item its value to the VOLEs' random values, which mask them.
void encode(const Bins& bins, const Layout& layout, const Hashes& hashes, Buffer<Block>& masks) {
  std::atomic<bool> has_failed = false;
  parallel_for(layout.bins(), [&](size_t bin) {
    const auto items = bins.items(bin);
    std::vector<BinRow> rows = hashes.rows_of(items, layout.cells(bin));
    Buffer<Block> values = hashes.values_of(items);
    if (!add_solution(rows, values.data(), &masks[layout.start(bin)])) has_failed = true;
  });
  if (has_failed) {
    throw PlanError(
        "the items do not fit their bins; one is repeated, or a chance of 2^-40 came up");
  }
}

size_t most_cells(const PsiTerms& terms) {
  const BinSizes sizes(terms.items.client);
  return sizes.bins() * sizes.most();
}

}  // namespace

void PsiTerms::validate() const {
  for (const Role role : kRoles) {
    if (items[role] < 1 || items[role] > kMaxItems) {
      throw PlanError("an actively secure intersection takes sets of 1 to 2^22 items");
    }
  }
  if (epsilon != 0 && !(epsilon >= BinSizes::kLeastEpsilon && epsilon <= BinSizes::kMostEpsilon)) {
    throw PlanError("an actively secure intersection takes no such epsilon");
  }
}

size_t PsiTerms::traffic_limit() const {
  const size_t cells = most_cells(*this);
  return Layout::bytes(*this) + CheckedVole::traffic_limit(cells) +
         (cells + items.server) * sizeof(Block) + sizeof(WideDigest);
}

size_t PsiTerms::server_memory() const {
  // The COTs for the VOLEs' base, and later one extension's rows; a key for each cell; an item's
  // copy, place, tag and hashes.
  constexpr size_t kForCots = size_t{48} << 20;
  return kForCots + traffic_limit() + (most_cells(*this) + 4 * items.server) * sizeof(Block);
}

// The table is filled by the client's own tags, so a server cannot make its chains long.
std::vector<u8> SetAnswer::matches() const {
  std::vector<u32> table(std::bit_ceil(2 * own.size()), kNoItem);
  const size_t last = table.size() - 1;
  for (size_t i = 0; i < own.size(); ++i) {
    size_t slot = own[i][0] & last;
    while (table[slot] != kNoItem) slot = (slot + 1) & last;
    table[slot] = static_cast<u32>(i);
  }
  std::vector<u8> found(own.size());
  for (const Block tag : std::span(served.data(), served.size())) {
    for (size_t slot = tag[0] & last; table[slot] != kNoItem; slot = (slot + 1) & last) {
      const Block difference = own[table[slot]] ^ tag;
      if ((difference[0] | difference[1]) == 0) found[table[slot]] = 1;
    }
  }
  return found;
}

SetAnswer query_set(Flight& flight, const ot::Seeds& seeds, const PsiTerms& terms,
                    const Block* items) {
  const Block seed = os_random_block();
  const Hashes hashes(seeds, seed);
  const BinSizes sizes(terms.items.client);
  const Bins bins({items, terms.items.client}, sizes.bins(), hashes);
  u8* const opening = flight.append(Layout::bytes(terms));
  std::memcpy(opening, &seed, sizeof seed);
  Prg coins;
  for (size_t bin = 0; terms.epsilon > 0 && bin < sizes.bins(); ++bin) {
    const u16 size = sizes.noisy(bins.items(bin).size(), terms.epsilon, coins);
    std::memcpy(opening + sizeof seed + bin * sizeof size, &size, sizeof size);
  }
  const Layout layout(terms, opening);
  Receipt receipt;
  receipt.add(opening, Layout::bytes(terms));
  flight.exchange();

  Voles voles = CheckedVole(flight, seeds, hashes.code_seed()).make(layout.all_cells());
  encode(bins, layout, hashes, voles.values);
  const size_t cell_bytes = layout.all_cells() * sizeof(Block);
  std::copy_n(reinterpret_cast<const u8*>(voles.values.data()), cell_bytes,
              flight.append(cell_bytes));
  flight.exchange();
  receipt.add(voles.values.data(), cell_bytes);
  const Buffer<Block> tags = tags_of(bins, layout, hashes, voles.macs, [](auto...) {});
  SetAnswer answer{Buffer<Block>(tags.size()), Buffer<Block>(terms.items.server)};
  for (size_t i = 0; i < tags.size(); ++i) answer.own[bins.origin(i)] = tags[i];

  const size_t tag_bytes = terms.items.server * sizeof(Block);
  flight.expect_bytes(tag_bytes + sizeof(WideDigest));
  flight.exchange();
  std::copy_n(flight.next(tag_bytes), tag_bytes, reinterpret_cast<u8*>(answer.served.data()));
  receipt.add(answer.served.data(), tag_bytes);
  if (std::memcmp(&receipt.digest(), flight.next(sizeof(WideDigest)), sizeof(WideDigest)) != 0) {
    throw CheatingError("the check of the receipt");
  }
  return answer;
}

void serve_set(Flight& flight, const ot::Seeds& seeds, const PsiTerms& terms, const Block* items) {
  flight.expect_bytes(Layout::bytes(terms));
  flight.exchange();
  const u8* const opening = flight.next(Layout::bytes(terms));
  const Layout layout(terms, opening);
  Receipt receipt;
  receipt.add(opening, Layout::bytes(terms));
  const Hashes hashes(seeds, layout.seed());
  Buffer<Block> keys = CheckedVole(flight, seeds, hashes.code_seed()).make(layout.all_cells()).macs;
  const Bins bins({items, terms.items.server}, layout.bins(), hashes);

  // key + (value + cell) * delta = mac + cell * delta
  const size_t cell_bytes = layout.all_cells() * sizeof(Block);
  flight.expect_bytes(cell_bytes);
  flight.exchange();
  const u8* const masked = flight.next(cell_bytes);
  receipt.add(masked, cell_bytes);
  const wide::Multiples delta = wide::multiples_of(seeds.delta);
  parallel_for(layout.bins(), [&](size_t bin) {
    for (size_t i = layout.start(bin); i < layout.start(bin + 1); ++i) {
      Block cell;
      std::memcpy(&cell, masked + i * sizeof cell, sizeof cell);
      keys[i] ^= wide::times(cell, delta);
    }
  });

  // Delta cancels exactly where the client's cells give the item its value.
  Buffer<Block> tags = tags_of(bins, layout, hashes, keys, [&](auto own, Block* macs) {
    const Buffer<Block> values = hashes.values_of(own);
    for (size_t i = 0; i < own.size(); ++i) macs[i] ^= wide::times(values[i], delta);
  });
  // In their own order, the tags show neither their bins nor their lines of the file.
  std::sort(tags.data(), tags.data() + tags.size(),
            [](Block a, Block b) { return std::bit_cast<u128>(a) < std::bit_cast<u128>(b); });
  const size_t tag_bytes = tags.size() * sizeof(Block);
  receipt.add(tags.data(), tag_bytes);
  u8* const answer = flight.append(tag_bytes + sizeof(WideDigest));
  std::copy_n(reinterpret_cast<const u8*>(tags.data()), tag_bytes, answer);
  std::memcpy(answer + tag_bytes, &receipt.digest(), sizeof(WideDigest));
  flight.exchange();
}

}  // namespace obliq::active
