// The server's set as a table that can be stored, changed in small parts, and read by clients of
// any size. It is the sender's pre-processing in chapter 7 of Peter Rindal's thesis.
//
// A public hash gives a key three homes, one in each third of a plaintext's slots. A home is a slot
// and one of its groups, and has `ways` band systems. The key has an equation in one of them: its
// band, times that system's cells, gives its tags and its row. Dealing a home's keys out evenly
// leaves fewer cells unused than hashing them to single systems.
#pragma once

#include <optional>

#include "primitives/buckets.h"
#include "protocols/band_system.h"
#include "rlwe/product.h"

namespace obliq {

struct SetLayout {
  static constexpr u32 kPrime = rlwe::kSetPrime;
  static constexpr size_t kSlots = 2048;
  static constexpr size_t kPart = kSlots / 3;
  // Five residues have 67.9 bits, which leaves 2^-40 for 2^23 strings and up to 16 ways.
  static constexpr size_t kTags = 5;
  static constexpr size_t kMaxWays = 16;
  // An entry of a row stays below half the prime.
  static constexpr unsigned kEntryBits = 12;

  struct Place {
    Homes slots;
    Homes groups;
    u32 start;  // of the band
  };
  struct Equation {
    Band band;
    std::array<u32, kTags> tags;
  };

  size_t capacity;  // the most keys
  size_t groups;
  size_t ways;
  size_t cells;
  size_t columns;

  // Throws PlanError if a size is out of range.
  void validate() const;
  size_t values() const { return kTags + columns; }
  // The table is [value][group][way][cell][slot]. A slab is the part for one value and group.
  size_t slab_size() const { return ways * cells * kSlots; }
  size_t size() const { return values() * groups * slab_size(); }
  // The product for one slab.
  rlwe::Layout product() const;
  // A bound on the chance that the equations of some system are dependent.
  double failure() const;

  Place place(Block key) const;
  Equation equation(Block key) const;

  // Solves the homes of the `changed` keys, or all homes, and returns their share of all. The
  // table then depends on the keys, their order and their rows alone, and not on what it was
  // before. Throws PlanError if two keys are equal, or too many fall into one home.
  double encode(std::span<const i16> keys, std::span<const i16> rows,
                std::optional<std::span<const i16>> changed, std::span<i16> table,
                const std::function<void(double)>& progress) const;
};

// The slabs as plaintext matrices. It refers to the table.
class SetTable {
 public:
  // Slabs within this many bytes are kept ready to multiply, which takes four times their size in
  // the table. The others are transformed for each query.
  static constexpr size_t kReadyBytes = size_t{1} << 30;

  SetTable(const SetLayout& layout, std::span<const i16> table, size_t ready_bytes = kReadyBytes);

  Words answer(const rlwe::Evaluator& evaluator, size_t slab, const Buffer<u32>& query,
               u8* reply) const;

  // A stored table is not trusted to hold residues.
  static constexpr u32 residue(i16 cell) { return static_cast<u16>(cell) % SetLayout::kPrime; }

 private:
  rlwe::EncodedMatrix transformed(size_t slab) const;

  rlwe::Layout product_;
  std::span<const i16> table_;
  std::vector<rlwe::EncodedMatrix> ready_;
};

}  // namespace obliq
