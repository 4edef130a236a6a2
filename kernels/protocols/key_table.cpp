#include "protocols/key_table.h"

#include <bit>

#include "base/threads.h"
#include "rlwe/slot_prime.h"
#include "rlwe/slots.h"
#include "simd/packing.h"

namespace obliq {
namespace {

using parameters::kTagSlots;
using rlwe::kSlotPrime;
using System = BandSystem<kSlotPrime>;

constexpr size_t kDegree = KeyLayout::kDegree;
constexpr size_t kSlabSlots = KeyLayout::kSlab * kDegree;
constexpr unsigned kSlotBits = std::bit_width(kSlotPrime);
constexpr size_t kPackedBytes = packed_bytes(kDegree, kSlotBits);

// The numbers of the keys in each bucket of each partition.
std::vector<std::vector<u32>> sort_keys(const KeyLayout& layout, std::span<const i16> keys) {
  std::vector<std::vector<u32>> members(layout.partitions * layout.buckets);
  for (size_t index = 0; index < keys.size() / kKeyLimbs; ++index) {
    const KeyPlace place = layout.place(key_at(keys.data(), index));
    for (size_t home = 0; home < std::min(layout.buckets, place.buckets.size()); ++home) {
      members[place.partition * layout.buckets + place.buckets[home]].push_back(
          static_cast<u32>(index));
    }
  }
  return members;
}

System equations_of(const KeyLayout& layout, std::span<const u32> members,
                    std::span<const i16> keys, std::span<const i16> rows) {
  System system(layout.cells, layout.values());
  std::vector<u32> values(layout.values());
  // Fetched in a loop of their own, so that the cache misses overlap.
  Buffer<Block> own_keys(members.size());
  Buffer<i16> own_rows(members.size() * layout.columns);
  for (size_t i = 0; i < members.size(); ++i) {
    own_keys[i] = key_at(keys.data(), members[i]);
    std::copy_n(rows.data() + members[i] * layout.columns, layout.columns,
                own_rows.data() + i * layout.columns);
  }
  for (size_t i = 0; i < members.size(); ++i) {
    Band band;
    const KeyPlace place = layout.place(own_keys[i], &band);
    std::ranges::copy(place.tag, values.begin());
    std::ranges::transform(std::span(own_rows.data() + i * layout.columns, layout.columns),
                           values.begin() + kTagSlots,
                           [](i16 entry) { return entry + rlwe::kEntryOffset; });
    if (!system.add(place.start, band, values.data())) {
      throw PlanError("two keys are equal, or far too many keys hash to one place");
    }
  }
  return system;
}

}  // namespace

rlwe::Layout KeyLayout::product() const {
  const rlwe::NoiseBudget budget{kDegree, kSlotPrime, kSlotPrime / 2.0, kDegree * cells};
  return {rlwe::Moduli::choose(budget), cells, kSlab, 1, kDegree, kDegree,
          {0, kDegree, 1, kDegree}};
}

double KeyLayout::failure(size_t keys) const {
  const auto systems = static_cast<double>(buckets * partitions);
  const auto homes = static_cast<double>(std::min<size_t>(3, buckets));
  return systems * System::failure(keys, homes / systems, cells);
}

KeyPlace KeyLayout::place(Block key, Band* band) const {
  struct {
    u128 buckets;
    u64 partition;
    u64 start;
    std::array<u32, kTagSlots> tag;
  } hash{};
  Prg stream(key);
  stream.fill(&hash, sizeof hash);
  if (band != nullptr) *band = System::draw_band(stream, cells);
  KeyPlace place{buckets == 1 ? Homes{} : three_places(hash.buckets, static_cast<u32>(buckets)),
                 static_cast<u32>(hash.partition % partitions),
                 static_cast<u32>(hash.start % band_starts(cells)),
                 {}};
  std::ranges::transform(hash.tag, place.tag.begin(), System::to_residue);
  return place;
}

// Partitions are solved a few at a time, so that only the slabs that they touch are held unpacked.
KeyTable::KeyTable(const KeyLayout& layout, std::span<const i16> keys, std::span<const i16> rows,
                   size_t ready_bytes)
    : product_(layout.product()) {
  const size_t values = layout.values();
  const size_t slab_values = KeyLayout::kSlab * layout.width();
  const size_t slab_words = kSlabSlots * layout.cells;
  const size_t ready_slabs =
      ready_bytes / (slab_words * product_.moduli.primes.size() * sizeof(u32));
  const auto members = sort_keys(layout, keys);
  std::vector<Buffer<u32>> open;  // for each slab, [slot][cell]
  for (size_t first = 0; first < layout.partitions;) {
    const size_t end = std::min(first + ceil_div(slab_values, values), layout.partitions);
    while (open.size() * slab_values < end * values) open.emplace_back(slab_words, 0);
    parallel_for((end - first) * layout.buckets, [&](size_t task) {
      const size_t partition = first + task / layout.buckets;
      const size_t bucket = task % layout.buckets;
      std::vector<u32*> targets;
      for (size_t value = 0; value < values; ++value) {
        const size_t slot = layout.slot(bucket, partition * values + value);
        targets.push_back(&open[slot / kSlabSlots][slot % kSlabSlots * layout.cells]);
      }
      equations_of(layout, members[partition * layout.buckets + bucket], keys, rows).solve(targets);
    });
    const size_t whole = end == layout.partitions ? open.size() : end * values / slab_values;
    for (size_t slab = slabs_.size(); slab < whole; ++slab) {
      add_slab(std::exchange(open[slab], {}), slab < ready_slabs);
    }
    first = end;
  }
}

void KeyTable::add_slab(const Buffer<u32>& cells, bool ready) {
  const size_t inputs = product_.inputs;
  Bytes packed(KeyLayout::kSlab * inputs * kPackedBytes);
  const rlwe::Slots encoder(product_.moduli);
  // A task reads whole cache lines of each slot.
  const size_t runs = ceil_div(inputs, simd::kChunk);
  parallel_for(KeyLayout::kSlab * runs, [&](size_t task) {
    const size_t output = task / runs;
    const size_t first = task % runs * simd::kChunk;
    Buffer<u32> slots(kDegree);
    Buffer<i64> weights(kDegree);
    for (size_t input = first; input < std::min(first + simd::kChunk, inputs); ++input) {
      for (size_t i = 0; i < kDegree; ++i)
        slots[i] = cells[(output * kDegree + i) * inputs + input];
      encoder.to_weights(slots.data(), weights.data());
      simd::pack(reinterpret_cast<const u64*>(weights.data()), kDegree, kSlotBits,
                 &packed[(output * inputs + input) * kPackedBytes]);
    }
  });
  if (ready) {
    slabs_.emplace_back(transformed(packed));
  } else {
    slabs_.emplace_back(std::move(packed));
  }
}

rlwe::EncodedMatrix KeyTable::transformed(const Bytes& packed) const {
  return {product_, [&](size_t output, size_t input, i64* out) {
            simd::unpack(&packed[(output * product_.inputs + input) * kPackedBytes], kDegree,
                         kSlotBits, reinterpret_cast<u64*>(out));
            simd::for_each(kDegree, [out](size_t i) { out[i] = sign_extend(out[i], kSlotBits); });
          }};
}

void KeyTable::with_slab(size_t index,
                         const std::function<void(const rlwe::EncodedMatrix&)>& use) const {
  if (const auto* ready = std::get_if<rlwe::EncodedMatrix>(&slabs_[index])) {
    use(*ready);
  } else {
    use(transformed(std::get<Bytes>(slabs_[index])));
  }
}

}  // namespace obliq
