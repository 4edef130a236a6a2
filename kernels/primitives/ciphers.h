// AES-128 and LowMC as layers, so that shares can pass through them.
//
// Both add a round key, and then repeat: S-boxes on the low bits, a linear map, a round key.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "base/types.h"

namespace obliq {

class Cipher {
 public:
  // A plan names a cipher by its place here.
  enum class Kind : u8 { kAes, kLowMc };
  static const Cipher& of(Kind kind);

  const unsigned rounds;
  const unsigned boxes;
  const unsigned box_bits;
  const std::vector<u8> sbox;

  virtual ~Cipher() = default;

  // The linear map of a round, counted from 0.
  virtual u128 mix(unsigned round, u128 state) const = 0;
  // rounds + 1 of them, with any round constants added.
  virtual std::vector<u128> round_keys(Block key) const = 0;
  // With `whitening` added to each input first. Under many keys, small numbers would otherwise be
  // common plaintexts, on which one guess could try all those keys at once.
  std::vector<u128> whitened_keys(Block key, Block whitening) const {
    std::vector<u128> keys = round_keys(key);
    keys[0] ^= std::bit_cast<u128>(whitening);
    return keys;
  }
  // Gives `out` one block for each number.
  virtual void encrypt(std::span<const u128> keys, std::span<const u64> numbers,
                       std::span<u128> out) const = 0;

 protected:
  Cipher(unsigned round_count, unsigned box_count, unsigned bits, std::vector<u8> table)
      : rounds(round_count), boxes(box_count), box_bits(bits), sbox(std::move(table)) {}
};

}  // namespace obliq
