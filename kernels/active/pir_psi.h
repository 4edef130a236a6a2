// The intersection of a small set with a large one that two servers hold, after chapter 8 of Peter
// Rindal's thesis. docs/design/active.md has the argument, and the departures from the thesis.
//
// Each server keeps every item in three buckets, and each bucket as a cuckoo table. The client
// gives each of its items a bucket, and reads that item's three cells there by point functions.
//
// Takes:   the client's distinct hashed items. Both servers have the same set, follow the protocol,
//          and have agreed on a key for this query that the client lacks.
// Gives:   the client a bit for each of its items: whether the servers have it.
// Costs:   for each batch and server, three point functions a bucket up and 24 bytes a bucket down,
//          and one pass over the table; 2 rounds for all batches.
// Reveals: to one server the number of batches, and to both together the client's items. To the
//          client, the size of the servers' set. One that cheats learns at most 2 bits a bucket.
#pragma once

#include <atomic>
#include <bit>
#include <cstring>
#include <ranges>

#include "active/authenticator.h"
#include "primitives/buckets.h"
#include "primitives/failure_bounds.h"
#include "primitives/ggm.h"
#include "primitives/point_tree.h"

namespace obliq::active {

// The sizes that follow from the number of the servers' items, and the public hash.
class PirShape {
 public:
  static constexpr size_t kMaxServed = size_t{1} << 24;
  static constexpr size_t kBatch = 1024;
  static constexpr size_t kMaxBatches = 64;
  static constexpr size_t kParts = 3;        // of a bucket; an item has one cell in each
  static constexpr size_t kLeafCells = 128;  // a leaf of a tree has one bit for each

  struct Places {
    Homes buckets;
    Homes cells;  // within each part
  };

  explicit PirShape(size_t served) {
    if (served < 1 || served > kMaxServed) throw PlanError("two servers take 1 to 2^24 items");
    const double failure = kShareOfFailure / static_cast<double>(buckets());
    const size_t load = failure::largest_load(served, 3 / static_cast<double>(buckets()), failure);
    leaves_ = *std::ranges::partition_point(
        std::views::iota(size_t{1}, kMostLeaves),
        [&](size_t n) { return failure::parted_homes(load, n * kLeafCells) > failure; });
  }

  static size_t buckets() {
    static const size_t count =
        *std::ranges::partition_point(std::views::iota(kBatch, 4 * kBatch), [](size_t places) {
          return failure::distinct_homes(kBatch, places) > kShareOfFailure / kMaxBatches;
        });
    return count;
  }
  size_t leaves() const { return leaves_; }
  size_t part_cells() const { return leaves_ * kLeafCells; }
  unsigned depth() const { return static_cast<unsigned>(std::bit_width(leaves_ - 1)); }

  std::vector<Places> places_of(std::span<const Block> items) const {
    Buffer<Block> hashes(items.size());
    ggm::pads(Block{kBatch, kParts}, items.data(), items.size(), 0, hashes.data());
    std::vector<Places> places(items.size());
    const auto count = static_cast<u32>(buckets());
    for (size_t i = 0; i < items.size(); ++i) {
      auto fraction = std::bit_cast<u128>(hashes[i]);
      places[i].buckets = three_places(fraction, count);
      for (u32& cell : places[i].cells) cell = draw_below(fraction, static_cast<u32>(part_cells()));
    }
    return places;
  }

  // A request has the public seed of the trees and the secret one of this server's roots. Then
  // comes a slot for each bucket and batch: three trees' corrections, and a share of an item.
  static constexpr size_t kSeedBytes = 2 * sizeof(Block);
  size_t tree_bytes() const { return (depth() + 1) * sizeof(Block); }
  size_t slot_bytes() const { return kParts * tree_bytes() + sizeof(Block); }
  size_t request_bytes(size_t batches) const {
    return kSeedBytes + batches * buckets() * slot_bytes();
  }
  // An answer has three tags for each slot, and one that shows which key made them. Last comes a
  // digest of the request and the tags, which tells the client of damage on the way.
  static size_t tag_count(size_t batches) { return batches * buckets() * kParts + 1; }
  static size_t answer_bytes(size_t batches) {
    return tag_count(batches) * sizeof(u64) + sizeof(WideDigest);
  }

  // The two servers' roots differ in their lowest bit, which makes the trees' offset odd.
  PointTree tree(const u8* request, unsigned server, size_t number) const {
    return {root(request, server, number), nth_block(request, number), depth()};
  }
  static Block root(const u8* request, unsigned server, size_t number) {
    return (nth_block(request + sizeof(Block), number) & ~Block{1, 0}) | Block{server, 0};
  }

 private:
  // For each of: a bucket's load, its cuckoo table, the client's placement, and a false match.
  static constexpr double kShareOfFailure = parameters::kQueryFailure / 4;
  // With no more than a page of leaves, level i of a PointTree decides bit i.
  static constexpr size_t kMostLeaves = PointTree::kPage;

  static Block nth_block(const u8* seed, size_t number) {
    Block block;
    std::memcpy(&block, seed, sizeof block);
    Prg(block, 0, number).fill(&block, sizeof block);
    return block;
  }

  size_t leaves_;
};

// Equal sets give equal tables, whatever their order. A cell holds all 128 bits of its item: with
// fewer, a search could find another item that matches it.
class PirTable {
 public:
  explicit PirTable(Buffer<Block> items)
      : count_(items.size()), shape_(count_), cells_(2 * PirShape::buckets() * bucket_cells()) {
    const std::span all(items.data(), items.size());
    std::ranges::sort(all, {}, [](Block item) { return std::bit_cast<u128>(item); });
    digest_ = wide_digest(std::as_bytes(all));
    const std::vector<std::vector<u32>> members = members_of(all);
    std::atomic<bool> has_failed = false;
    parallel_for(members.size(), [&](size_t bucket) {
      if (!fill(bucket, all, members[bucket])) has_failed = true;
    });
    if (has_failed) throw PlanError("the items do not fit their table; they were made to collide");
  }

  size_t count() const { return count_; }
  const PirShape& shape() const { return shape_; }

  // `server` is 0 or 1. `secret` is the same at both, and new for each query.
  void answer(Flight& flight, unsigned server, std::span<const std::byte> secret,
              size_t batches) const {
    const size_t request_bytes = shape_.request_bytes(batches);
    flight.expect_bytes(request_bytes);
    flight.exchange();
    const u8* const request = flight.next(request_bytes);

    // Servers with different sets get different keys, which the client then sees.
    const WideDigest keys = wide_digest(std::as_bytes(std::span(digest_)), secret);
    const simd::AesKey key = expand_key(keys[0]);
    // A CBC-MAC of two blocks. It starts from a secret one, so no two queries' keys meet a common
    // plaintext.
    const auto keyed = [&](Use use, u64 number, Block value) {
      Block state = keys[1];
      for (const Block block : {Block{number, use}, value}) {
        state ^= block;
        simd::kernels().aes_counter(key, state[1], state[0], &state, 1);
      }
      return state[0];
    };
    Words tags(PirShape::tag_count(batches));
    parallel_for(PirShape::buckets(), [&](size_t bucket) {
      for (size_t slot = bucket * batches; slot < (bucket + 1) * batches; ++slot) {
        const u8* const own = request + PirShape::kSeedBytes + slot * shape_.slot_bytes();
        Block wanted;
        std::memcpy(&wanted, own + kParts * shape_.tree_bytes(), sizeof wanted);
        // Which part holds an item depends on the other items, so the tags are rotated.
        const size_t turn = keyed(kTurn, slot, Block{}) % kParts;
        for (size_t part = 0; part < kParts; ++part) {
          const size_t number = slot * kParts + part;
          const Block cell = read(shape_.tree(request, server, number),
                                  own + part * shape_.tree_bytes(), bucket, part);
          // The two servers' shares of cell ^ wanted are equal exactly if the cell is that.
          tags[slot * kParts + (part + turn) % kParts] = keyed(kTag, number, cell ^ wanted);
        }
      }
    });
    tags[tags.size() - 1] = keyed(kKey, 0, Block{});

    const auto tag_bytes = std::as_bytes(std::span(tags.data(), tags.size()));
    const WideDigest receipt =
        wide_digest(std::as_bytes(std::span(request, request_bytes)), tag_bytes);
    flight.put(tags.data(), tags.size(), 64);
    std::memcpy(flight.append(sizeof receipt), &receipt, sizeof receipt);
    flight.exchange();
  }

 private:
  static constexpr size_t kParts = PirShape::kParts;
  enum Use : u8 { kTag, kTurn, kKey };

  size_t bucket_cells() const { return kParts * shape_.part_cells(); }

  std::vector<std::vector<u32>> members_of(std::span<const Block> items) const {
    constexpr size_t kAtOnce = 4096;
    std::vector<std::vector<u32>> members(PirShape::buckets());
    for (auto& bucket : members) bucket.reserve(3 * items.size() / members.size() * 17 / 16);
    for (size_t first = 0; first < items.size(); first += kAtOnce) {
      auto item = static_cast<u32>(first);
      for (const auto& places :
           shape_.places_of(items.subspan(first, std::min(kAtOnce, items.size() - first)))) {
        for (const u32 bucket : places.buckets) members[bucket].push_back(item);
        ++item;
      }
    }
    return members;
  }

  bool fill(size_t bucket, std::span<const Block> all, std::span<const u32> members) {
    std::vector<Block> items(members.size());
    std::ranges::transform(members, items.begin(), [&](u32 member) { return all[member]; });
    const auto part = static_cast<u32>(shape_.part_cells());
    std::vector<Homes> homes(items.size());
    std::ranges::transform(shape_.places_of(items), homes.begin(), [&](const auto& places) {
      return Homes{places.cells[0], part + places.cells[1], 2 * part + places.cells[2]};
    });
    const auto held = place_items(homes, bucket_cells());
    if (!held) return false;
    for (const size_t half : {0, 1}) {
      std::ranges::transform(*held, &cells_[(2 * bucket + half) * bucket_cells()],
                             [&](u32 item) { return item == kNoItem ? 0 : items[item][half]; });
    }
    return true;
  }

  // This server's XOR share of the cell that the tree points to.
  Block read(PointTree tree, const u8* corrections, size_t bucket, size_t part) const {
    Block correction;
    for (unsigned level = 0; level <= shape_.depth(); ++level) {
      std::memcpy(&correction, corrections + level * sizeof correction, sizeof correction);
      if (level < shape_.depth()) tree.grow(correction);
    }
    const u64* const lows = &cells_[2 * bucket * bucket_cells() + part * shape_.part_cells()];
    Block share{};
    tree.for_each_page([&](size_t /*first*/, Block* leaves, size_t /*count*/) {
      tree.payloads(leaves, correction, leaves, shape_.leaves());
      simd::vectorised([&share, bits = reinterpret_cast<const Block*>(leaves), lows,
                        highs = lows + bucket_cells(), count = shape_.leaves()] {
        u64 low = 0;
        u64 high = 0;
        for (size_t word = 0; word < 2 * count; ++word) {
          const u64 selected = bits[word / 2][word % 2];
          for (u64 bit = 0; bit < 64; ++bit) {
            const u64 mask = spread(selected >> bit);
            low ^= lows[64 * word + bit] & mask;
            high ^= highs[64 * word + bit] & mask;
          }
        }
        share = Block{low, high};
      });
    });
    return share;
  }

  size_t count_;
  PirShape shape_;
  // Each bucket has its cells' low words and then their high ones, so one mask serves both.
  Words cells_;
  WideDigest digest_{};
};

// The client's side of one query.
class PirQuery {
 public:
  PirQuery(std::span<const Block> items, size_t served)
      : shape_(served), batches_(ceil_div(items.size(), PirShape::kBatch)), slots_(items.size()) {
    if (batches_ < 1 || batches_ > PirShape::kMaxBatches) {
      throw PlanError("a query of two servers takes 1 to 2^16 items");
    }
    const Block trees_seed = os_random_block();
    for (Bytes& request : requests_) {
      request = Bytes(shape_.request_bytes(batches_));
      const std::array seeds{trees_seed, os_random_block()};
      std::memcpy(request.data(), seeds.data(), sizeof seeds);
    }
    const auto places = shape_.places_of(items);
    const std::vector<u32> asked = assign_slots(places);
    const Buffer<Block> masks = Prg().draw<Block>(2 * asked.size());
    parallel_for(asked.size(), [&](size_t slot) {
      // A slot without an item asks for a random one.
      const bool is_used = asked[slot] != kNoItem;
      const Block wanted = is_used ? items[asked[slot]] : masks[2 * slot + 1];
      write_slot(slot, is_used ? places[asked[slot]].cells : Homes{},
                 {masks[2 * slot], masks[2 * slot] ^ wanted});
    });
  }

  size_t answer_bytes() const { return PirShape::answer_bytes(batches_); }

  // Once for each server, from any two threads.
  void ask(Flight& flight, unsigned server) {
    const std::span request(requests_.at(server).data(), requests_[server].size());
    std::ranges::copy(request, flight.append(request.size()));
    flight.exchange();
    flight.expect_bytes(answer_bytes());
    flight.exchange();
    Words tags = flight.get(PirShape::tag_count(batches_), 64);
    const WideDigest receipt =
        wide_digest(std::as_bytes(request), std::as_bytes(std::span(tags.data(), tags.size())));
    if (std::memcmp(&receipt, flight.next(sizeof receipt), sizeof receipt) != 0) {
      throw CheatingError("the check of the receipt");
    }
    tags_[server] = std::move(tags);
  }

  // Nothing if the servers' sets or secrets differ. Call it after both connections have ended.
  std::optional<std::vector<u8>> matches() const {
    const auto& [first, second] = tags_;
    if (first.size() == 0 || second.size() == 0) throw PlanError("both servers must answer first");
    if (first[first.size() - 1] != second[second.size() - 1]) return std::nullopt;
    std::vector<u8> found(slots_.size());
    for (size_t item = 0; item < found.size(); ++item) {
      for (size_t tag = slots_[item] * kParts; tag < (slots_[item] + 1) * kParts; ++tag) {
        found[item] |= static_cast<u8>(first[tag] == second[tag]);
      }
    }
    return found;
  }

 private:
  static constexpr size_t kParts = PirShape::kParts;

  // Returns the item of each slot, or kNoItem.
  std::vector<u32> assign_slots(std::span<const PirShape::Places> places) {
    std::vector<u32> asked(batches_ * PirShape::buckets(), kNoItem);
    for (size_t batch = 0; batch < batches_; ++batch) {
      const size_t first = batch * PirShape::kBatch;
      std::vector<Homes> homes(std::min(PirShape::kBatch, places.size() - first));
      for (size_t i = 0; i < homes.size(); ++i) homes[i] = places[first + i].buckets;
      const auto held = place_items(homes, PirShape::buckets());
      if (!held) throw PlanError("the items do not fit their buckets; they were made to collide");
      for (size_t bucket = 0; bucket < held->size(); ++bucket) {
        if ((*held)[bucket] == kNoItem) continue;
        const size_t item = first + (*held)[bucket];
        slots_[item] = bucket * batches_ + batch;
        asked[slots_[item]] = static_cast<u32>(item);
      }
    }
    return asked;
  }

  void write_slot(size_t slot, const Homes& cells, std::array<Block, 2> shares) {
    size_t at = PirShape::kSeedBytes + slot * shape_.slot_bytes();
    const auto put = [&](Block correction) {
      for (Bytes& request : requests_) std::memcpy(&request[at], &correction, sizeof correction);
      at += sizeof correction;
    };
    for (size_t part = 0; part < kParts; ++part) {
      const size_t number = slot * kParts + part;
      const u8* const first = requests_[0].data();
      const u8* const second = requests_[1].data();
      std::array trees{shape_.tree(first, 0, number), shape_.tree(second, 1, number)};
      const Block offset = PirShape::root(first, 0, number) ^ PirShape::root(second, 1, number);
      const size_t leaf = cells[part] / PirShape::kLeafCells;
      for (unsigned level = 0; level < shape_.depth(); ++level) {
        const Block correction =
            trees[0].hash_sum() ^ trees[1].hash_sum() ^ select_block(~(leaf >> level), offset);
        for (PointTree& tree : trees) tree.grow(correction);
        put(correction);
      }
      const u128 unit = u128{1} << (cells[part] % PirShape::kLeafCells);
      put(trees[0].hash_sum() ^ trees[1].hash_sum() ^ std::bit_cast<Block>(unit));
    }
    for (const unsigned server : {0U, 1U}) {
      std::memcpy(&requests_[server][at], &shares[server], sizeof(Block));
    }
  }

  PirShape shape_;
  size_t batches_;
  std::vector<size_t> slots_;  // of each item
  std::array<Bytes, 2> requests_;
  std::array<Words, 2> tags_;
};

}  // namespace obliq::active
