#include "protocols/psi.h"

#include <numeric>

#include "base/threads.h"
#include "correlations/modular_mux.h"
#include "correlations/shared_or.h"
#include "primitives/failure_bounds.h"
#include "primitives/secret_placement.h"
#include "protocols/key_table.h"
#include "protocols/slot_carry.h"
#include "rlwe/slots.h"

namespace obliq {
namespace {

using parameters::kTagSlots;
using rlwe::kSlotPrime;
using rlwe::reduce_once;

constexpr size_t kDegree = KeyLayout::kDegree;

// What the client wants from one bucket. An unused one asks with a band of zeros.
struct Wanted {
  bool used = false;
  Block key{};
  KeyPlace place{{}, 0, 0, {1}};
};

std::pair<u64, u64> ordered(Block key) { return {u64{key[0]}, u64{key[1]}}; }

class Psi : public Instruction {
 public:
  explicit Psi(Operands& operands)
      : keys_(operands.number("keys", 0)),
        count_(operands.number("count", 1)),
        groups_(operands.number("groups", 1)),
        layout_{operands.number("columns", 0), operands.number("buckets", 1, kDegree),
                operands.number("partitions", 1), operands.number("cells", 1, limits::kKeyCells)},
        product_(layout_.product()) {
    operands.require_counts(1, has_rows() ? 3 : 2);
    const Register& hashes = operands.in[0];
    require(!hashes.holders.server, "the strings must be the client's own");
    require(hashes.ring >= 16, "a limb of a hash has 16 bits");
    per_group_ = hashes.size / kKeyLimbs / groups_;
    require(layout_.buckets >= 3 || (layout_.buckets == 1 && per_group_ == 1),
            "several strings need at least three buckets");
    require(per_group_ <= layout_.buckets, "there are more strings than buckets");
    require(hashes.size == bounded_product({groups_, per_group_, kKeyLimbs}) &&
                operands.out[0].size == bounded_product({groups_, layout_.buckets}) &&
                operands.out[1].size == bounded_product({all_buckets(), per_group_}),
            "wrong size");
    operands.out[1].holders = {true, false};
    if (has_rows()) {
      table_ = operands.number("table", 0);
      ring_ = operands.out[2].ring;
      require(operands.out[2].size == bounded_product({all_buckets(), layout_.columns}),
              "wrong size");
    }
    bounded_product({count_, std::max(layout_.columns, kKeyLimbs)});
    bounded_product({all_buckets(), layout_.partitions, layout_.values()});
    bounded_product({groups_, layout_.cells + KeyLayout::kSlab * layout_.slabs(), kDegree});
  }

  const char* protocol() const override { return "psi"; }
  size_t rounds() const override { return has_rows() ? 5 : 4; }
  size_t direct_bytes() const override { return request_bytes() + reply_bytes(); }
  double placement_failure() const override {
    return static_cast<double>(groups_) * failure::distinct_homes(per_group_, layout_.buckets) +
           layout_.failure(count_);
  }
  double other_failure() const override {
    return parameters::kTagFailure * static_cast<double>(groups_ * per_group_) +
           parameters::kNoiseFailure * static_cast<double>(all_slabs() * slab_size());
  }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(SlotCarry::needs(all_slabs() * slab_size()));
    needed.add(ModularMux(all_buckets() * layout_.partitions, layout_.values(), kSlotPrime));
    if (has_rows()) needed.add(SharedOr(all_buckets() * layout_.columns, ring_));
    return needed;
  }

  void check(std::span<const Weight> weights) const override {
    keys(weights);
    table(weights);
  }

  std::any encode(std::span<const Weight> weights) const override {
    return std::make_shared<const KeyTable>(layout_, keys(weights), table(weights));
  }

  void simulate(Frame& frame) const override {
    const std::vector<Wanted> wanted = route(frame);
    std::multimap<std::pair<u64, u64>, size_t> buckets;
    for (size_t bucket = 0; bucket < wanted.size(); ++bucket) {
      if (wanted[bucket].used) buckets.emplace(ordered(wanted[bucket].key), bucket);
    }
    Words& differences = *frame.out[0] = Words(all_buckets(), 1);
    if (has_rows()) *frame.out[2] = Words(all_buckets() * layout_.columns, 0);
    const i16* limbs = keys(frame.party.weights).data();
    const auto entries = table(frame.party.weights);
    for (size_t index = 0; index < count_; ++index) {
      const auto [first, last] = buckets.equal_range(ordered(key_at(limbs, index)));
      for (auto match = first; match != last; ++match) {
        differences[match->second] = 0;
        for (size_t column = 0; column < layout_.columns; ++column) {
          (*frame.out[2])[entry_at(match->second, column)] =
              static_cast<u64>(i64{entries[index * layout_.columns + column]});
        }
      }
    }
  }

  Task run(Frame& frame) const override { return frame.is_client() ? ask(frame) : answer(frame); }

 private:
  bool has_rows() const { return layout_.columns > 0; }
  size_t all_buckets() const { return groups_ * layout_.buckets; }
  size_t all_slabs() const { return groups_ * layout_.slabs(); }
  static size_t slab_size() { return KeyLayout::kSlab * kDegree; }
  size_t request_bytes() const { return product_.key_bytes() + groups_ * product_.query_bytes(); }
  size_t reply_bytes() const { return all_slabs() * product_.reply_bytes(); }

  std::span<const i16> keys(std::span<const Weight> weights) const {
    return narrow_weight(weights, keys_, count_ * kKeyLimbs);
  }
  std::span<const i16> table(std::span<const Weight> weights) const {
    if (!has_rows()) return {};
    return narrow_weight(weights, table_, count_ * layout_.columns);
  }
  // In the third output. Here and below, buckets are counted over all groups.
  size_t entry_at(size_t bucket, size_t column) const {
    const size_t group = bucket / layout_.buckets;
    return (group * layout_.columns + column) * layout_.buckets + bucket % layout_.buckets;
  }

  Task ask(Frame& frame) const {
    Flight& flight = *frame.flight;
    const std::vector<Wanted> wanted = route(frame);
    const rlwe::Querier querier = send_queries(flight, wanted);
    co_await Exchange{};
    flight.expect_bytes(reply_bytes());
    co_await Exchange{};
    Words fractions(all_slabs() * slab_size());
    for (size_t slab = 0; slab < all_slabs(); ++slab) {
      std::copy_n(querier.read_reply(flight.next(product_.reply_bytes())).data(), slab_size(),
                  &fractions[slab * slab_size()]);
    }

    SlotCarry carry(frame, std::move(fractions));
    co_await Exchange{};
    const Buffer<u32> all = by_partition(std::move(carry).finish());

    Bytes chosen(all_buckets() * layout_.partitions);
    for (size_t i = 0; i < chosen.size(); ++i) {
      const Wanted& own = wanted[i / layout_.partitions];
      chosen[i] = static_cast<u8>(own.place.partition == i % layout_.partitions);
    }
    auto choice = frame.stock.take<ModularMux>();
    choice.choose(flight, std::move(chosen));
    co_await Exchange{};
    Buffer<u32> found = sum_of_partitions(std::move(choice).finish(flight));

    const size_t values = layout_.values();
    for (size_t bucket = 0; bucket < all_buckets(); ++bucket) {
      const KeyPlace& place = wanted[bucket].place;
      const u32* own = &all[(bucket * layout_.partitions + place.partition) * values];
      u32* sum = &found[bucket * values];
      for (size_t i = 0; i < values; ++i) sum[i] = reduce_once(sum[i] + own[i], kSlotPrime);
      // What the server's share is if the tag is the string's own.
      for (size_t i = 0; i < kTagSlots; ++i) {
        sum[i] = reduce_once(place.tag[i] + kSlotPrime - sum[i], kSlotPrime);
      }
    }
    *frame.out[0] = joined_tags(found, true);
    if (!has_rows()) co_return;
    SharedOr wrap = send_wraps(frame, found);
    co_await Exchange{};
    remove_wraps(frame, std::move(wrap));
  }

  Task answer(Frame& frame) const {
    Flight& flight = *frame.flight;
    *frame.out[1] = Words(all_buckets() * per_group_, 0);
    flight.expect_bytes(request_bytes());
    co_await Exchange{};
    Words fractions =
        send_replies(flight, *std::any_cast<std::shared_ptr<const KeyTable>>(*frame.encoded));
    co_await Exchange{};

    SlotCarry carry(frame, std::move(fractions));
    co_await Exchange{};

    auto choice = frame.stock.take<ModularMux>();
    choice.offer(flight, by_partition(std::move(carry).finish()).data());
    co_await Exchange{};
    const Buffer<u32> found = sum_of_partitions(std::move(choice).finish(flight));

    *frame.out[0] = joined_tags(found, false);
    if (!has_rows()) co_return;
    SharedOr wrap = send_wraps(frame, found);
    co_await Exchange{};
    remove_wraps(frame, std::move(wrap));
  }

  // Gives each distinct string of a group a bucket of its own, and sets the routing matrix.
  std::vector<Wanted> route(Frame& frame) const {
    const auto count = static_cast<u32>(layout_.buckets);
    Words& routing = *frame.out[1] = Words(all_buckets() * per_group_);
    std::vector<Wanted> wanted;
    std::vector<Block> keys(per_group_);
    std::vector<KeyPlace> hashed(per_group_);
    std::vector<Homes> homes(per_group_);
    for (size_t group = 0; group < groups_; ++group) {
      for (size_t string = 0; string < per_group_; ++string) {
        keys[string] = key_at(frame.in[0]->data(), group * per_group_ + string);
        hashed[string] = layout_.place(keys[string]);
        homes[string] = hashed[string].buckets;
      }
      const auto [places, complete] = place_secretly(keys, homes, count);
      frame.party.placement_failed |= !complete;
      std::vector<Wanted> own(count + 1);
      for (size_t string = 0; string < per_group_; ++string) {
        own[places[string]] = {true, keys[string], hashed[string]};
      }
      wanted.insert(wanted.end(), own.begin(), own.end() - 1);
      for (u32 bucket = 0; bucket < count; ++bucket) {
        u64* row = &routing[(group * count + bucket) * per_group_];
        for (size_t i = 0; i < per_group_; ++i) row[i] = static_cast<u64>(places[i] == bucket);
      }
    }
    return wanted;
  }

  rlwe::Querier send_queries(Flight& flight, const std::vector<Wanted>& wanted) const {
    u8* request = flight.append(request_bytes());
    rlwe::Querier querier(product_, request);
    const rlwe::Slots encoder(product_.moduli);
    const size_t buckets = layout_.buckets;
    for (size_t group = 0; group < groups_; ++group) {
      Buffer<u32> bands((layout_.cells + kBand) * buckets, 0);  // [cell][bucket]
      for (size_t bucket = 0; bucket < buckets; ++bucket) {
        // Unused buckets do the same work, so time does not show the repeats.
        const Wanted& own = wanted[group * buckets + bucket];
        Band band;
        layout_.place(own.key, &band);
        for (size_t i = 0; i < kBand; ++i) {
          bands[(own.place.start + i) * buckets + bucket] = band[i] * static_cast<u32>(own.used);
        }
      }
      const auto fill = [&, width = layout_.width()](size_t cell, i64* out) {
        Buffer<u32> slots(kDegree, 0);
        for (size_t bucket = 0; bucket < buckets; ++bucket) {
          std::fill_n(&slots[bucket * width], width, bands[cell * buckets + bucket]);
        }
        encoder.to_message(slots.data(), out);
      };
      querier.write_query(fill, request + product_.key_bytes() + group * product_.query_bytes());
    }
    return querier;
  }

  Words send_replies(Flight& flight, const KeyTable& table) const {
    rlwe::Evaluator evaluator(product_, flight.next(product_.key_bytes()));
    u8* replies = flight.append(reply_bytes());
    Words fractions(all_slabs() * slab_size());
    for (size_t group = 0; group < groups_; ++group) {
      const Buffer<u32> query = evaluator.read_query(flight.next(product_.query_bytes()));
      parallel_for(layout_.slabs(), [&](size_t index) {
        const size_t slab = group * layout_.slabs() + index;
        table.with_slab(index, [&](const rlwe::EncodedMatrix& matrix) {
          const Words own =
              evaluator.answer(matrix, query, replies + slab * product_.reply_bytes());
          std::copy_n(own.data(), slab_size(), &fractions[slab * slab_size()]);
        });
      });
    }
    return fractions;
  }

  // From coefficients to [bucket][partition][value].
  Buffer<u32> by_partition(Buffer<u32> coefficients) const {
    const rlwe::Slots encoder(product_.moduli);
    for (size_t at = 0; at < coefficients.size(); at += kDegree) {
      encoder.from_coefficients(&coefficients[at]);
    }
    const size_t length = layout_.partitions * layout_.values();
    Buffer<u32> shares(all_buckets() * length);
    for (size_t bucket = 0; bucket < all_buckets(); ++bucket) {
      const u32* slots = &coefficients[bucket / layout_.buckets * layout_.slabs() * slab_size()];
      for (size_t i = 0; i < length; ++i) {
        shares[bucket * length + i] = slots[layout_.slot(bucket % layout_.buckets, i)];
      }
    }
    return shares;
  }

  Buffer<u32> sum_of_partitions(const Buffer<u32>& shares) const {
    const size_t values = layout_.values();
    Buffer<u32> sums(all_buckets() * values, 0);
    for (size_t row = 0; row < all_buckets() * layout_.partitions; ++row) {
      u32* sum = &sums[row / layout_.partitions * values];
      for (size_t i = 0; i < values; ++i) {
        sum[i] = reduce_once(sum[i] + shares[row * values + i], kSlotPrime);
      }
    }
    return sums;
  }

  // Each tag's residues as the digits of one number. The server's is negated.
  Words joined_tags(const Buffer<u32>& found, bool client) const {
    Words joined(all_buckets());
    for (size_t bucket = 0; bucket < all_buckets(); ++bucket) {
      const u32* tag = &found[bucket * layout_.values()];
      const u64 number = std::accumulate(tag, tag + kTagSlots, u64{0}, [](u64 sum, u32 digit) {
        return sum * kSlotPrime + digit;
      });
      joined[bucket] = client ? number : 0 - number;
    }
    return joined;
  }

  // An entry is below half the prime, so its shares wrap exactly when either is above that.
  SharedOr send_wraps(Frame& frame, const Buffer<u32>& found) const {
    Words& rows = *frame.out[2] = Words(all_buckets() * layout_.columns);
    Words large(rows.size());
    for (size_t bucket = 0; bucket < all_buckets(); ++bucket) {
      for (size_t column = 0; column < layout_.columns; ++column) {
        const u32 share = found[bucket * layout_.values() + kTagSlots + column];
        rows[entry_at(bucket, column)] = share;
        large[entry_at(bucket, column)] = static_cast<u64>(share > kSlotPrime / 2);
      }
    }
    auto wrap = frame.stock.take<SharedOr>();
    wrap.send(*frame.flight, large.data(), 0);
    return wrap;
  }

  static void remove_wraps(Frame& frame, SharedOr wrap) {
    const Words wraps = std::move(wrap).finish(*frame.flight);
    const u64 offset = frame.is_client() ? rlwe::kEntryOffset : 0;
    Words& rows = *frame.out[2];
    for (size_t i = 0; i < rows.size(); ++i) rows[i] -= wraps[i] * kSlotPrime + offset;
  }

  size_t keys_;
  size_t count_;
  size_t groups_;
  KeyLayout layout_;
  rlwe::Layout product_;
  size_t per_group_ = 0;
  size_t table_ = 0;
  unsigned ring_ = 0;
};

}  // namespace

Factories psi_instructions() {
  return {{"psi",
           {make<Psi>,
            {"groups", "buckets", "partitions", "cells", "count", "columns", "keys", "table"}}}};
}

}  // namespace obliq
