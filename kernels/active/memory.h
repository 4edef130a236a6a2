// The memory of "Efficient Actively Secure DPF and RAM-based 2PC with One-Bit Leakage", secure
// against a peer that deviates. Only `obliq bench memory --checked` runs it.
//
// Takes:   XOR shares of an offset and of a value for each access. The memory starts as zeros.
// Gives:   the client what each access read. An access goes to its offset XOR the value that the
//          one before it read, and then writes its own value there.
// Costs:   for each access and direction, 32 bytes for each AND of two AES blocks and of the
//          stash, and index_bits + 5 rounds. For each refresh and direction, 16 bytes an entry.
// Reveals: nothing to an honest peer. One that cheats is caught before any output, or the output
//          is right; which of the two happens may tell it one bit about the other's secrets.
#pragma once

#include "active/authenticator.h"
#include "base/process.h"

namespace obliq::active {

struct Accesses {
  static constexpr unsigned kMaxIndexBits = 24;
  static constexpr size_t kMaxCount = 8192;  // a forgery's chances add up to 2^-40

  std::vector<u64> offsets;
  std::vector<u64> values;
  unsigned index_bits;
  unsigned bits;
  size_t period;  // the accesses between two refreshes
};

class MemoryParty {
 public:
  MemoryParty(std::unique_ptr<transport::Stream> stream, Role role,
              std::chrono::duration<double> timeout)
      : channel_(std::move(stream), timeout), flight_(channel_, 0), role_(role) {}

  // Each throws LinkError or CheatingError, and the connection then stays failed: a peer that was
  // caught gets no second guess on it. A set-up serves one run.
  void setup();
  std::vector<u64> run(const Accesses& accesses);

  // Of the latest of the two.
  transport::Traffic traffic() { return channel_.traffic(); }

 private:
  template <class Phase>
  void run_phase(size_t limit, Phase phase);

  transport::Channel channel_;
  Flight flight_;
  Role role_;
  OwningProcess owner_;
  std::mutex busy_;
  std::unique_ptr<Authenticator> authenticator_;
};

}  // namespace obliq::active
