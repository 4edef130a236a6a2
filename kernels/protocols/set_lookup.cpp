#include "protocols/set_lookup.h"

#include <cmath>

#include "base/threads.h"
#include "correlations/shared_or.h"
#include "primitives/failure_bounds.h"
#include "primitives/secret_placement.h"
#include "protocols/key_table.h"
#include "protocols/set_table.h"
#include "protocols/slot_carry.h"
#include "rlwe/slots.h"

namespace obliq {
namespace {

using rlwe::reduce_once;

constexpr u32 kPrime = SetLayout::kPrime;
constexpr size_t kSlots = SetLayout::kSlots;
// Placing strings in secret takes a time that grows with the square of their number.
constexpr size_t kMaxPlanes = 16;

// What the client wants from one bucket. An unused one has a band of zeros, and so never its tag.
struct Wanted {
  u32 group = 0;
  u32 start = 0;
  SetLayout::Equation equation{{}, {1}};
};

SetLayout layout_of(const Operands& operands) {
  const SetLayout layout{operands.number("capacity", 1), operands.number("groups", 1),
                         operands.number("ways", 1), operands.number("cells", 1),
                         operands.number("columns", 0)};
  layout.validate();
  return layout;
}

// Each plane is a query of its own, and meets the groups whose number it is, modulo the planes. A
// bucket is a slot of a plane. So more planes hold more strings, and the replies stay the same.
class SetLookup : public Instruction {
 public:
  explicit SetLookup(Operands& operands)
      : layout_(layout_of(operands)),
        product_(layout_.product()),
        planes_(operands.number("planes", 1, kMaxPlanes)),
        tags_(operands.number("tags", 1, SetLayout::kTags)),
        table_(operands.number("table", 0)),
        columns_(operands.out.size() == 3 ? layout_.columns : 0) {
    operands.require_counts(1, columns_ > 0 ? 3 : 2);
    const Register& hashes = operands.in[0];
    require(!hashes.holders.server, "the strings must be the client's own");
    require(hashes.ring >= 16, "a limb of a hash has 16 bits");
    require(layout_.groups % planes_ == 0, "the planes must divide the groups");
    strings_ = operands.out[1].size;
    require(hashes.size == strings_ * kKeyLimbs && operands.out[0].size == tags_ * candidates() &&
                (columns_ == 0 || operands.out[2].size == candidates() * columns_),
            "wrong size");
    operands.out[1].holders = {true, false};
    ring_ = operands.out.back().ring;
  }

  const char* protocol() const override { return "psi"; }
  size_t rounds() const override { return columns_ > 0 ? 5 : 4; }
  size_t direct_bytes() const override { return request_bytes() + reply_bytes(); }
  double placement_failure() const override {
    return failure::parted_homes(strings_, planes_ * SetLayout::kPart) + layout_.failure();
  }
  double other_failure() const override {
    // Hashing to residues favours none by more than 2^-18.
    const double false_match = std::pow((1 + 0x1p-18) / kPrime, tags_);
    return false_match * static_cast<double>(strings_ * layout_.ways) +
           parameters::kNoiseFailure * static_cast<double>(coefficients());
  }
  Correlations correlations(const std::any* /*encoded*/) const override {
    Correlations needed;
    needed.add(SlotCarry::needs(coefficients(), kPrime));
    needed.add(ModularMux(layout_.groups * kSlots, width(), kPrime));
    if (columns_ > 0) needed.add(SharedOr(candidates() * columns_, ring_));
    return needed;
  }

  void check(std::span<const Weight> weights) const override { table(weights); }
  std::any encode(std::span<const Weight> weights) const override {
    return std::make_shared<const SetTable>(layout_, table(weights));
  }
  Identity identity(std::span<const Weight> weights) const override {
    return {layout_.groups, layout_.ways, layout_.cells, layout_.columns,
            weights[table_].address()};
  }

  void simulate(Frame& frame) const override {
    const std::vector<Wanted> wanted = place(frame);
    const std::span<const i16> cells = table(frame.party.weights);
    Buffer<u32> found(buckets() * width());
    for (size_t at = 0; at < found.size(); ++at) {
      const size_t bucket = at / width();
      const Wanted& own = wanted[bucket];
      const size_t slab = slab_of(at % width() / layout_.ways, own.group);
      const size_t line = (slab * layout_.ways + at % layout_.ways) * layout_.cells + own.start;
      u64 sum = 0;
      for (size_t i = 0; i < std::min(kBand, layout_.cells); ++i) {
        const i16 cell = cells[(line + i) * kSlots + bucket % kSlots];
        sum += u64{own.equation.band[i]} * SetTable::residue(cell);
      }
      found[at] = static_cast<u32>(sum % kPrime);
    }
    *frame.out[0] = differences(found, wanted);
    if (columns_ > 0) *frame.out[2] = entries(found);
  }

  Task run(Frame& frame) const override {
    Flight& flight = *frame.flight;
    std::vector<Wanted> wanted;  // The server has none.
    Words fractions;
    if (frame.is_client()) {
      wanted = place(frame);
      const rlwe::Querier querier = send_queries(flight, wanted);
      co_await Exchange{};
      flight.expect_bytes(reply_bytes());
      co_await Exchange{};
      fractions = read_replies(flight, querier);
    } else {
      *frame.out[1] = Words(strings_, 0);
      flight.expect_bytes(request_bytes());
      co_await Exchange{};
      fractions =
          send_replies(flight, *std::any_cast<std::shared_ptr<const SetTable>>(*frame.encoded));
      co_await Exchange{};
    }

    SlotCarry carry(frame, std::move(fractions), kPrime);
    co_await Exchange{};
    const Buffer<u32> all = by_home(std::move(carry).finish());

    // chosen * (client's + server's) = chosen * client's + the mux of the server's.
    auto choice = frame.stock.take<ModularMux>();
    Buffer<u32> found(buckets() * width(), 0);
    if (frame.is_client()) {
      add_homes(all, found, wanted);
      choice.choose(flight, chosen_homes(wanted));
    } else {
      choice.offer(flight, all.data());
    }
    co_await Exchange{};
    add_homes(std::move(choice).finish(flight), found, {});
    *frame.out[0] = differences(found, wanted);
    if (columns_ == 0) co_return;

    // An entry is below half the prime, so its shares wrap exactly when either is above that.
    Words& rows = *frame.out[2] = entries(found);
    Words large(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) large[i] = static_cast<u64>(rows[i] > kPrime / 2);
    auto wrap = frame.stock.take<SharedOr>();
    wrap.send(flight, large.data(), 0);
    co_await Exchange{};
    const Words wraps = std::move(wrap).finish(flight);
    for (size_t i = 0; i < rows.size(); ++i) rows[i] -= wraps[i] * kPrime;
  }

 private:
  size_t buckets() const { return planes_ * kSlots; }
  size_t candidates() const { return layout_.ways * buckets(); }
  // What one home answers, as [value][way]. The values are the tags and columns that are read.
  size_t width() const { return (tags_ + columns_) * layout_.ways; }
  size_t slabs() const { return (tags_ + columns_) * layout_.groups; }
  size_t coefficients() const { return slabs() * layout_.ways * kSlots; }
  size_t request_bytes() const { return product_.key_bytes() + planes_ * product_.query_bytes(); }
  size_t reply_bytes() const { return slabs() * product_.reply_bytes(); }
  // In the table, which also has the tags that are not read.
  size_t slab_of(size_t value, size_t group) const {
    return (value < tags_ ? value : value - tags_ + SetLayout::kTags) * layout_.groups + group;
  }
  std::span<const i16> table(std::span<const Weight> weights) const {
    return narrow_weight(weights, table_, layout_.size());
  }

  // Gives each distinct string a bucket of its own, and sets the second output.
  std::vector<Wanted> place(Frame& frame) const {
    std::vector<Block> keys(strings_);
    std::vector<SetLayout::Place> hashed(strings_);
    std::vector<Homes> homes(strings_);
    for (size_t string = 0; string < strings_; ++string) {
      keys[string] = key_at(frame.in[0]->data(), string);
      const SetLayout::Place& own = hashed[string] = layout_.place(keys[string]);
      for (size_t part = 0; part < own.slots.size(); ++part) {
        homes[string][part] =
            static_cast<u32>(own.groups[part] % planes_ * kSlots) + own.slots[part];
      }
    }
    const auto [places, complete] = place_secretly(keys, homes, static_cast<u32>(buckets()));
    frame.party.placement_failed |= !complete;
    Words& own_buckets = *frame.out[1] = Words(strings_);
    // The strings of a failed placement go to one more bucket, which is dropped.
    std::vector<Wanted> wanted(buckets() + 1);
    for (size_t string = 0; string < strings_; ++string) {
      const SetLayout::Place& own = hashed[string];
      const u32 bucket = places[string];
      own_buckets[string] = bucket;
      wanted[bucket] = {own.groups[bucket % kSlots / SetLayout::kPart], own.start,
                        layout_.equation(keys[string])};
    }
    wanted.pop_back();
    return wanted;
  }

  rlwe::Querier send_queries(Flight& flight, const std::vector<Wanted>& wanted) const {
    u8* request = flight.append(request_bytes());
    rlwe::Querier querier(product_, request);
    const rlwe::Slots encoder(product_.moduli);
    for (size_t plane = 0; plane < planes_; ++plane) {
      Buffer<u32> bands((layout_.cells + kBand) * kSlots, 0);  // [cell][slot]
      for (size_t slot = 0; slot < kSlots; ++slot) {
        const Wanted& own = wanted[plane * kSlots + slot];
        u32* first = &bands[own.start * kSlots + slot];
        for (size_t i = 0; i < kBand; ++i) first[i * kSlots] = own.equation.band[i];
      }
      querier.write_query(
          [&](size_t cell, i64* out) { encoder.to_message(&bands[cell * kSlots], out); },
          request + product_.key_bytes() + plane * product_.query_bytes());
    }
    return querier;
  }

  // Both give the fractions as [value][group][way][coefficient].
  Words send_replies(Flight& flight, const SetTable& table) const {
    rlwe::Evaluator evaluator(product_, flight.next(product_.key_bytes()));
    u8* replies = flight.append(reply_bytes());
    Words fractions(coefficients());
    for (size_t plane = 0; plane < planes_; ++plane) {
      const Buffer<u32> query = evaluator.read_query(flight.next(product_.query_bytes()));
      parallel_for(slabs() / planes_, [&](size_t task) {
        const size_t reply = task * planes_ + plane;
        const size_t slab = slab_of(reply / layout_.groups, reply % layout_.groups);
        const Words own =
            table.answer(evaluator, slab, query, replies + reply * product_.reply_bytes());
        std::copy_n(own.data(), own.size(), &fractions[reply * own.size()]);
      });
    }
    return fractions;
  }

  Words read_replies(Flight& flight, const rlwe::Querier& querier) const {
    const u8* replies = flight.next(reply_bytes());
    Words fractions(coefficients());
    parallel_for(slabs(), [&](size_t reply) {
      const Words own = querier.read_reply(replies + reply * product_.reply_bytes());
      std::copy_n(own.data(), own.size(), &fractions[reply * own.size()]);
    });
    return fractions;
  }

  // From coefficients to [group][slot][value][way].
  Buffer<u32> by_home(Buffer<u32> shares) const {
    const rlwe::Slots encoder(product_.moduli);
    Buffer<u32> homes(shares.size());
    parallel_for(layout_.groups, [&](size_t group) {
      for (size_t i = 0; i < width(); ++i) {
        const size_t reply = i / layout_.ways * layout_.groups + group;
        u32* slots = &shares[(reply * layout_.ways + i % layout_.ways) * kSlots];
        encoder.from_coefficients(slots);
        u32* first = &homes[group * kSlots * width() + i];
        for (size_t slot = 0; slot < kSlots; ++slot) first[slot * width()] = slots[slot];
      }
    });
    return homes;
  }

  // Homes are counted as [group][slot], so a home's bucket is its number modulo the buckets.
  bool is_chosen(size_t home, std::span<const Wanted> wanted) const {
    return wanted[home % buckets()].group == home / kSlots;
  }

  Bytes chosen_homes(std::span<const Wanted> wanted) const {
    Bytes chosen(layout_.groups * kSlots);
    for (size_t home = 0; home < chosen.size(); ++home) {
      chosen[home] = static_cast<u8>(is_chosen(home, wanted));
    }
    return chosen;
  }

  // Adds each home's shares to its bucket's. With `wanted`, it adds only those of the chosen homes.
  void add_homes(const Buffer<u32>& shares, Buffer<u32>& sums,
                 std::span<const Wanted> wanted) const {
    for (size_t home = 0; home < layout_.groups * kSlots; ++home) {
      const auto factor = static_cast<u32>(wanted.empty() || is_chosen(home, wanted));
      simd::for_each(
          width(), [factor, in = &shares[home * width()], sum = &sums[home % buckets() * width()]](
                       size_t i) { sum[i] = reduce_once(sum[i] + factor * in[i], kPrime); });
    }
  }

  // The client has what the server's share is if the tag is the string's own. The server negates
  // its share, so the two sum to 0 for equal tags, and else to a number below the prime in size.
  Words differences(const Buffer<u32>& found, std::span<const Wanted> wanted) const {
    Words shares(tags_ * candidates());
    for (size_t bucket = 0; bucket < buckets(); ++bucket) {
      for (size_t i = 0; i < tags_ * layout_.ways; ++i) {
        const u32 own = found[bucket * width() + i];
        shares[i * buckets() + bucket] =
            wanted.empty()
                ? 0 - u64{own}
                : reduce_once(wanted[bucket].equation.tags[i / layout_.ways] + kPrime - own,
                              kPrime);
      }
    }
    return shares;
  }

  Words entries(const Buffer<u32>& found) const {
    Words rows(candidates() * columns_);
    for (size_t row = 0; row < candidates(); ++row) {
      const u32* first = &found[row % buckets() * width() + tags_ * layout_.ways + row / buckets()];
      for (size_t i = 0; i < columns_; ++i) rows[row * columns_ + i] = first[i * layout_.ways];
    }
    return rows;
  }

  SetLayout layout_;
  rlwe::Layout product_;
  size_t planes_;
  size_t tags_;
  size_t table_;
  size_t columns_;  // that are read
  size_t strings_ = 0;
  unsigned ring_ = 0;  // of the rows
};

}  // namespace

Factories set_instructions() {
  return {{"set_lookup",
           {make<SetLookup>,
            {"capacity", "groups", "ways", "cells", "columns", "planes", "tags", "table"}}}};
}

}  // namespace obliq
