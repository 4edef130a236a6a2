// A block cipher on shares.
//
// Takes:   XOR shares of `count` blocks, and of their round keys.
// Gives:   XOR shares of the encrypted blocks.
// Uses:    a OneHot for each S-box, as in FLUTE+. All else in a cipher is linear.
// Costs:   one round for each of the cipher's; a block of AES moves 10.2 kB and one of LowMC 1.1
// kB. Reveals: nothing.
#pragma once

#include <functional>

#include "correlations/one_hot.h"
#include "primitives/ciphers.h"
#include "protocols/steps.h"

namespace obliq {

class SharedCipher {
 public:
  // keys(block, round) is this party's share of a round key: 0 if the peer has the whole key.
  using Keys = std::function<u128(size_t, unsigned)>;

  SharedCipher(const Cipher& cipher, size_t count) : cipher_(cipher), count_(count) {}

  void declare(Needs& needs) const {
    for (unsigned round = 0; round < cipher_.rounds; ++round) {
      needs.correlations.add(OneHot(count_ * cipher_.boxes, cipher_.box_bits, OneHot::Index::kXor));
    }
    needs.rounds += cipher_.rounds;
  }

  Task run(Frame& frame, std::span<u128> states, Keys keys) const {
    for (size_t i = 0; i < count_; ++i) states[i] ^= keys(i, 0);
    for (unsigned round = 0; round < cipher_.rounds; ++round) {
      auto one_hot = frame.stock.take<OneHot>();
      const Words inputs = box_inputs(states);
      one_hot.set_index(0, inputs.data(), inputs.size(), 0);
      one_hot.send(*frame.flight);
      co_await Exchange{};
      const Bytes outputs = std::move(one_hot).finish(*frame.flight).look_up(cipher_.sbox);
      for (size_t i = 0; i < count_; ++i) {
        for (size_t box = 0, at = i * cipher_.boxes; box < cipher_.boxes; ++box, ++at) {
          states[i] ^= u128{inputs[at] ^ outputs[at]} << (box * cipher_.box_bits);
        }
        states[i] = cipher_.mix(round, states[i]) ^ keys(i, round + 1);
      }
    }
  }

 private:
  Words box_inputs(std::span<const u128> states) const {
    Words inputs(count_ * cipher_.boxes);
    u64* input = inputs.data();
    for (const u128 state : states) {
      for (size_t box = 0; box < cipher_.boxes; ++box) {
        *input++ = static_cast<u64>(state >> (box * cipher_.box_bits)) & low_mask(cipher_.box_bits);
      }
    }
    return inputs;
  }

  const Cipher& cipher_;
  size_t count_;
};

}  // namespace obliq
