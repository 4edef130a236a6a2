// The program of `obliq bench memory --checked`: full accesses to one Array, each of which depends
// on the one before.
//
// Takes:   XOR shares of an offset and of a value for each access. The memory starts as zeros.
// Gives:   the client what each access read. An access goes to its offset XOR the value that the
//          one before it read, and then writes its own value there.
// Costs:   a read and a write of an Array with a period, and a round for the inputs.
// Reveals: nothing to an honest peer. One that cheats is caught before any output, or the output
//          is right; which of the two happens may tell it one bit about the other's secrets.
#pragma once

#include "active/arrays.h"
#include "active/party.h"

namespace obliq::active {

struct Accesses {
  static constexpr unsigned kMaxIndexBits = Array::kMaxWordBits;
  static constexpr size_t kMaxCount = 8192;

  std::vector<u64> offsets;
  std::vector<u64> values;
  unsigned index_bits;
  unsigned bits;
  size_t period;  // the accesses between two refreshes
};

class MemoryParty : public Party {
 public:
  using Party::Party;

  std::vector<u64> run(const Accesses& accesses) {
    validate(accesses);
    const auto memory = step([] { return size_t{0}; },
                             [&](Authenticator& authenticator) {
                               return Array::create(authenticator, accesses.index_bits,
                                                    accesses.bits, accesses.period);
                             });
    Wires all_read;
    Wires read;
    for (size_t i = 0; i < accesses.values.size(); ++i) {
      Bits own;
      append_bits(own, &accesses.offsets[i], accesses.index_bits);
      append_bits(own, &accesses.values[i], accesses.bits);
      step([&] { return memory->most_bytes(); },
           [&](Authenticator& authenticator) {
             Wires offset = authenticator.input_shared(own);
             const Wires value(offset.begin() + accesses.index_bits, offset.end());
             offset.resize(accesses.index_bits);
             read = memory->read(added(std::move(offset), read));
             memory->write_back(value);
           });
      all_read.insert(all_read.end(), read.begin(), read.end());
    }

    const Bits bits =
        step([&] { return Authenticator::most_bytes(all_read.size()); },
             [&](Authenticator& authenticator) { return authenticator.reveal(all_read); });
    std::vector<u64> values(bits.size() / accesses.bits);
    for (size_t i = 0; i < bits.size(); ++i) {
      values[i / accesses.bits] |= u64{bits[i]} << (i % accesses.bits);
    }
    return values;
  }

 private:
  static void validate(const Accesses& accesses) {
    const bool fits = accesses.index_bits >= 1 && accesses.index_bits <= Accesses::kMaxIndexBits &&
                      accesses.bits >= 1 && accesses.bits <= 64 && accesses.period >= 1 &&
                      accesses.offsets.size() == accesses.values.size() &&
                      accesses.values.size() <= Accesses::kMaxCount;
    if (!fits) {
      throw PlanError(
          "an actively secure memory takes 1 to 24 index bits, 1 to 64 value bits, a positive "
          "period, and at most 8,192 offsets, with one value for each");
    }
  }
};

}  // namespace obliq::active
