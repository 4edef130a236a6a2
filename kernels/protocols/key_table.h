// The server's keys and rows, encoded so that one linear query reads a key's tag and row.
//
// A key lies in one partition of each of its three buckets. There it has an equation: its band,
// times the partition's cells, gives its tag and its row. All of this follows from the key by a
// public hash, so the client knows the band of any string, and which partition to read.
#pragma once

#include <variant>

#include "base/parameters.h"
#include "primitives/buckets.h"
#include "protocols/band_system.h"
#include "rlwe/product.h"

namespace obliq {

// A key is a 128-bit hash, in limbs of 16 bits.
inline constexpr size_t kKeyLimbs = 8;

template <class Limb>
Block key_at(const Limb* limbs, size_t index) {
  std::array<u64, 2> halves{};
  for (size_t i = 0; i < kKeyLimbs; ++i) {
    halves[i / 4] |= u64{static_cast<u16>(limbs[index * kKeyLimbs + i])} << (i % 4 * 16);
  }
  return Block{halves[0], halves[1]};
}

struct KeyPlace {
  Homes buckets;
  u32 partition;
  u32 start;  // of the band
  std::array<u32, parameters::kTagSlots> tag;
};

// The public sizes. Query i has cell i's coefficient in all slots of a bucket. The replies hold,
// in those slots, each partition's tag and row in turn.
struct KeyLayout {
  static constexpr size_t kDegree = 2048;
  // The replies of one slab are computed together.
  static constexpr size_t kSlab = 4;

  size_t columns;
  size_t buckets;  // 1 where a query has one key, and otherwise at least 3
  size_t partitions;
  size_t cells;

  size_t values() const { return parameters::kTagSlots + columns; }
  size_t width() const { return kDegree / buckets; }
  size_t slabs() const { return ceil_div(partitions * values(), kSlab * width()); }
  // Where the replies have a bucket's value number `index`, counted over its partitions.
  size_t slot(size_t bucket, size_t index) const {
    return index / width() * kDegree + bucket * width() + index % width();
  }
  // The product for one slab.
  rlwe::Layout product() const;
  // A bound on the chance that the equations of some partition are dependent.
  double failure(size_t keys) const;

  // Also gives the key's band, where that is wanted.
  KeyPlace place(Block key, Band* band = nullptr) const;
};

class KeyTable {
 public:
  // Slabs within this many bytes are kept ready to multiply. The others take 3.6 times less
  // memory, and are transformed for each query.
  static constexpr size_t kReadyBytes = size_t{1} << 30;

  // Throws PlanError if two keys are equal, or too many fall into one partition.
  KeyTable(const KeyLayout& layout, std::span<const i16> keys, std::span<const i16> rows,
           size_t ready_bytes = kReadyBytes);

  // Calls `use` with the slab's matrix.
  void with_slab(size_t index, const std::function<void(const rlwe::EncodedMatrix&)>& use) const;

 private:
  void add_slab(const Buffer<u32>& cells, bool ready);
  rlwe::EncodedMatrix transformed(const Bytes& packed) const;

  rlwe::Layout product_;
  std::vector<std::variant<Bytes, rlwe::EncodedMatrix>> slabs_;
};

}  // namespace obliq
