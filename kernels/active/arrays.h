// Arrays at secret addresses, beside the circuits of garbling.h. Each serves one run, and follows
// "Efficient Actively Secure DPF and RAM-based 2PC with One-Bit Leakage".
#pragma once

#include <optional>

#include "active/authenticator.h"

namespace obliq::active {

// Entries that are read and written, as authenticated shares: the memory of Figure 8.
//
// Takes:   wires, for the first contents, the addresses and the new values.
// Gives:   the wires of what is read.
// Costs:   in each direction. Without a period, a read scans: 32 bytes for each entry and 16 for
//          each word of the array, in 2 rounds; a write 16 for each word, in 1. With one, a read
//          takes two AES circuits for each word of an entry and a scan of the stash, in
//          index_bits + 2 rounds; a write 2 rounds; and a refresh 16 bytes for each word.
// Reveals: the sizes, and which steps are writes. A peer that cheats changes a MAC, and so the
//          verdict, which is one bit for the whole run.
class Array {
 public:
  static constexpr unsigned kMaxWordBits = 24;  // log2 of the words in all entries
  static constexpr size_t kMaxEntryBits = size_t{1} << 16;
  static constexpr unsigned kMaxScannedBits = 13;

  // All entries start as 0. The read-only copy is made again after `period` writes. With a period
  // of 0 there is no copy, and each access passes all entries over the link.
  static std::unique_ptr<Array> create(Authenticator& authenticator, unsigned index_bits,
                                       size_t bits, size_t period);
  virtual ~Array() = default;

  // At public places, from the entry `first` on. Storing is local.
  void store(size_t first, WireSpan entries);
  Wires load(size_t first, size_t count);

  Wires read(WireSpan address);
  // Replaces the entry that was read last. A read serves one write.
  void write_back(WireSpan value);

  // More than the peer sends in any of these.
  size_t most_bytes() const;

 protected:
  Array(Authenticator& authenticator, unsigned index_bits, size_t bits);

  // That word of each entry.
  Share* column(size_t word) { return &shares_[word * size_]; }

  Authenticator& authenticator_;
  unsigned index_bits_;
  size_t size_;
  size_t bits_;
  size_t words_;

 private:
  virtual Wires fetch(WireSpan address) = 0;
  // At the address of the last fetch.
  virtual void add(WireSpan change) = 0;
  virtual void after_store() {}
  virtual size_t most_access_bytes() const = 0;

  void require_entries(size_t first, size_t count) const;

  Buffer<Share> shares_;
  std::optional<Wires> last_read_;
};

class Pads;

// Entries that one party knows, and that are only read: the "first attempt" of section 2.4, which
// is sound where nothing is refreshed. The owner sends them under its pads and feeds its key to
// the circuits, which fixes them for the run. They need no OT and no MAC: the unit vector times
// those public blocks is an authenticated share of one.
//
// Takes:   the owner's entries, and the wires of each address.
// Gives:   the wires of the entry.
// Costs:   the table's size, once. A read takes one AES circuit and up to 2,048 ANDs, and at most
//          index_bits + 2 rounds.
// Reveals: the sizes. The table is under AES, and a read is masked as an Array's is.
class Table {
 public:
  static constexpr size_t kMaxBytes = size_t{1} << 30;

  // Throws PlanError unless the entries have 8, 16, 32, 64 or 128 bits and fit into kMaxBytes.
  static size_t bytes_for(unsigned index_bits, size_t bits);

  // Only the owner has `entries`.
  Table(Authenticator& authenticator, Role owner, std::span<const u8> entries, unsigned index_bits,
        size_t bits);
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  ~Table();

  Wires read(WireSpan address);
  // More than the peer sends in a read.
  static size_t most_bytes();

 private:
  // Authenticated shares of one block from each column.
  std::vector<Share> row_at(WireSpan row);

  Authenticator& authenticator_;
  unsigned index_bits_;
  size_t bits_;
  Buffer<Block> blocks_;
  std::unique_ptr<Pads> pads_;
};

}  // namespace obliq::active
