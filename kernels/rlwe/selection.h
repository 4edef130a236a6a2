// Many PIR queries side by side in the slots of BFV, with masked and flooded replies.
//
// Takes:   for each lane, the client's step, and the server's `steps` lists of `values` numbers
//          and one list of masks.
// Gives:   the client each lane's chosen list plus its masks, modulo `prime`.
// Costs:   a public key, and `steps` seeded polynomials for each group of degree / width lanes.
//          Back, one ciphertext at a small modulus for each `width` values of each group.
// Reveals: nothing else. The query is under a key that is used once. A reply gets a fresh
//          encryption of zero, and noise that hides its own in all replies together, up to `leak`.
#pragma once

#include <bit>

#include "base/parameters.h"
#include "rlwe/slots.h"

namespace obliq::rlwe {

class Selection {
 public:
  static constexpr size_t kDegree = 8192;
  static constexpr unsigned kMaxBits = 28;

  struct Shape {
    size_t lanes;
    size_t steps;
    size_t values;
    size_t width;      // the slots of one lane
    unsigned bits;     // the prime is above 2^(bits + 1)
    size_t alike = 1;  // the selections of one query
  };

  // The lanes and values that share one plaintext. Each lane has `width` slots, in order.
  struct Tile {
    size_t first_lane;
    size_t lanes;
    size_t first_value;
    size_t values;
  };
  // fill(tile, step, slots) sets the slots that the tile uses. Several threads call it at once.
  using Fill = std::function<void(const Tile&, size_t, u32*)>;

  // Throws PlanError if no secure modulus holds the noise.
  explicit Selection(const Shape& shape);

  const Moduli& moduli() const { return layout_.moduli; }
  u32 prime() const { return static_cast<u32>(moduli().plain_modulus); }
  // The statistical distance of the replies from flooding alone. Those of a query sum to a
  // quarter of what it may risk.
  double leak() const { return parameters::kQueryFailure / 4 / static_cast<double>(shape_.alike); }
  // Flooding noise is uniform from -2^flood_bits to 2^flood_bits.
  unsigned flood_bits() const { return flood_bits_; }
  size_t request_bytes() const { return layout_.key_bytes() + groups_ * layout_.query_bytes(); }
  size_t reply_bytes() const { return groups_ * slices_ * ciphertext_bytes(); }

  // The client's side. The querier refers to this object.
  Querier ask(std::span<const u32> steps, u8* request) const;
  // The coefficients of one reply ciphertext, with their noise, as fractions of 2^64.
  Words decrypt(const Querier& querier, const u8* reply, size_t index) const;
  // [lane][value]
  Buffer<u32> read(const Querier& querier, const u8* reply) const;

  // The server's side. Plaintexts are encoded as they are used, and never stored.
  void answer(const u8* request, const Fill& fill, const Buffer<u32>& masks, u8* reply) const;
  // Fresh noise for one ciphertext, as [prime][degree].
  Buffer<u32> flood() const;

 private:
  size_t ciphertext_bytes() const {
    return layout_.reply_bytes() + packed_bytes(kDegree, fraction_bits());
  }
  // c0 is sent to a sixteenth of a plaintext step.
  unsigned fraction_bits() const { return std::bit_width(prime()) + 2; }
  Tile tile(size_t index) const;
  Buffer<u32> flooded_mask(const Tile& tile, const Buffer<u32>& masks) const;

  Shape shape_;
  size_t groups_;
  size_t slices_;  // reply ciphertexts of one group
  Layout layout_;
  Slots slots_;
  unsigned flood_bits_;
};

}  // namespace obliq::rlwe
