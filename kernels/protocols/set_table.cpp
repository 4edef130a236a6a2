#include "protocols/set_table.h"

#include "base/threads.h"
#include "protocols/instruction.h"
#include "protocols/key_table.h"
#include "rlwe/slots.h"

namespace obliq {
namespace {

using System = BandSystem<SetLayout::kPrime>;

constexpr size_t kSlots = SetLayout::kSlots;
constexpr size_t kPart = SetLayout::kPart;
// A task solves this many neighbouring slots, which fill about one cache line of the table.
constexpr size_t kRun = 31;
static_assert(kPart % kRun == 0);

// Solves the homes in one third of the slots.
class PartEncoder {
 public:
  PartEncoder(const SetLayout& layout, size_t part, std::span<const i16> keys,
              std::span<const i16> rows, std::optional<std::span<const i16>> changed)
      : layout_(layout),
        part_(part),
        keys_(keys),
        rows_(rows),
        is_stale_(layout.groups * kPart, !changed),
        members_(is_stale_.size()) {
    for (size_t index = 0; changed && index < changed->size() / kKeyLimbs; ++index) {
      is_stale_[home_of(key_at(changed->data(), index))] = true;
    }
    for (size_t index = 0; index < keys.size() / kKeyLimbs; ++index) {
      const size_t home = home_of(key_at(keys.data(), index));
      if (is_stale_[home]) members_[home].push_back(static_cast<u32>(index));
    }
  }

  size_t stale_homes() const { return static_cast<size_t>(std::ranges::count(is_stale_, true)); }

  void write_run(size_t group, size_t run, std::span<i16> table) const {
    std::vector<std::pair<size_t, Buffer<u32>>> solved;
    for (size_t position = run * kRun; position < (run + 1) * kRun; ++position) {
      const size_t home = group * kPart + position;
      if (is_stale_[home]) solved.emplace_back(part_ * kPart + position, solve(members_[home]));
    }
    const size_t lines = layout_.ways * layout_.cells;
    for (size_t value = 0; value < layout_.values(); ++value) {
      i16* slab = &table[(value * layout_.groups + group) * layout_.slab_size()];
      for (size_t line = 0; line < lines; ++line) {
        for (const auto& [slot, cells] : solved) {
          slab[line * kSlots + slot] = static_cast<i16>(cells[value * lines + line]);
        }
      }
    }
  }

 private:
  size_t home_of(Block key) const {
    const SetLayout::Place place = layout_.place(key);
    return place.groups[part_] * kPart + place.slots[part_] - part_ * kPart;
  }

  // Gives [value][way][cell].
  Buffer<u32> solve(std::span<const u32> members) const {
    // Fetched in a loop of their own, so that the cache misses overlap.
    Buffer<Block> keys(members.size());
    for (size_t i = 0; i < members.size(); ++i) keys[i] = key_at(keys_.data(), members[i]);
    std::vector<u64> order(members.size());  // each band's start, above its member's number
    for (size_t i = 0; i < order.size(); ++i)
      order[i] = u64{layout_.place(keys[i]).start} << 32 | i;
    std::ranges::sort(order);

    Buffer<u32> cells(layout_.values() * layout_.ways * layout_.cells);
    std::vector<u32> values(layout_.values());
    std::vector<u32*> targets(values.size());
    for (size_t way = 0; way < layout_.ways; ++way) {
      System system(layout_.cells, values.size());
      for (size_t turn = way; turn < order.size(); turn += layout_.ways) {
        const auto member = static_cast<u32>(order[turn]);
        const auto [band, tags] = layout_.equation(keys[member]);
        std::ranges::transform(rows_.subspan(members[member] * layout_.columns, layout_.columns),
                               std::ranges::copy(tags, values.begin()).out, SetTable::residue);
        require(system.add(order[turn] >> 32, band, values.data()),
                "two keys are equal, or far too many keys hash to one place");
      }
      for (size_t value = 0; value < targets.size(); ++value) {
        targets[value] = &cells[(value * layout_.ways + way) * layout_.cells];
      }
      system.solve(targets);
    }
    return cells;
  }

  const SetLayout& layout_;
  size_t part_;
  std::span<const i16> keys_;
  std::span<const i16> rows_;
  // Both as [group][position in the part].
  std::vector<bool> is_stale_;
  std::vector<std::vector<u32>> members_;
};

}  // namespace

void SetLayout::validate() const {
  require(capacity >= 1 && capacity <= Register::kMaxSize && groups >= 1 && ways >= 1 &&
              ways <= kMaxWays && cells >= 1 && cells <= limits::kKeyCells &&
              columns <= Register::kMaxSize,
          "a size of the set is out of range");
  bounded_product({values(), groups, ways, kSlots});
}

rlwe::Layout SetLayout::product() const {
  const rlwe::NoiseBudget budget{kSlots, kPrime, kPrime / 2.0, kSlots * cells};
  return {rlwe::Moduli::choose(budget), cells, ways, 1, kSlots, kSlots, {0, kSlots, 1, kSlots}};
}

double SetLayout::failure() const {
  const auto homes = static_cast<double>(kPart * groups);
  return 3 * homes * System::failure(capacity, 1 / homes, cells, ways);
}

// A key is a hash already, so its own bits give the place.
SetLayout::Place SetLayout::place(Block key) const {
  u128 fraction = u128{u64{key[1]}} << 64 | u64{key[0]};
  Place place{};
  for (size_t part = 0; part < place.slots.size(); ++part) {
    place.slots[part] = static_cast<u32>(part * kPart) + draw_below(fraction, kPart);
    place.groups[part] = draw_below(fraction, static_cast<u32>(groups));
  }
  place.start = draw_below(fraction, static_cast<u32>(band_starts(cells)));
  return place;
}

SetLayout::Equation SetLayout::equation(Block key) const {
  Prg stream(key);
  Equation equation{System::draw_band(stream, cells), {}};
  stream.fill(equation.tags.data(), sizeof equation.tags);
  std::ranges::transform(equation.tags, equation.tags.begin(), System::to_residue);
  return equation;
}

double SetLayout::encode(std::span<const i16> keys, std::span<const i16> rows,
                         std::optional<std::span<const i16>> changed, std::span<i16> table,
                         const std::function<void(double)>& progress) const {
  const size_t count = keys.size() / kKeyLimbs;
  require(count <= capacity && rows.size() == count * columns && table.size() == size(),
          "the keys, the rows or the table do not fit the layout");
  size_t solved = 0;
  for (size_t part = 0; part < 3; ++part) {
    const PartEncoder encoder(*this, part, keys, rows, changed);
    for (size_t group = 0; group < groups; ++group) {
      parallel_for(kPart / kRun, [&](size_t run) { encoder.write_run(group, run, table); });
      progress(static_cast<double>(part * groups + group + 1) / static_cast<double>(3 * groups));
    }
    solved += encoder.stale_homes();
  }
  return static_cast<double>(solved) / static_cast<double>(3 * kPart * groups);
}

SetTable::SetTable(const SetLayout& layout, std::span<const i16> table, size_t ready_bytes)
    : product_(layout.product()), table_(table) {
  const size_t each = layout.slab_size() * product_.moduli.primes.size() * sizeof(u32);
  const size_t count = std::min(ready_bytes / each, layout.values() * layout.groups);
  for (size_t slab = 0; slab < count; ++slab) ready_.push_back(transformed(slab));
}

rlwe::EncodedMatrix SetTable::transformed(size_t slab) const {
  const rlwe::Slots encoder(product_.moduli);
  return {product_, [&](size_t way, size_t cell, i64* weights) {
            const size_t line = (slab * product_.outputs + way) * product_.inputs + cell;
            Buffer<u32> slots(kSlots);
            simd::for_each(kSlots, [in = &table_[line * kSlots], out = slots.data()](size_t i) {
              out[i] = residue(in[i]);
            });
            encoder.to_weights(slots.data(), weights);
          }};
}

Words SetTable::answer(const rlwe::Evaluator& evaluator, size_t slab, const Buffer<u32>& query,
                       u8* reply) const {
  if (slab < ready_.size()) return evaluator.answer(ready_[slab], query, reply);
  return evaluator.answer(transformed(slab), query, reply);
}

}  // namespace obliq
