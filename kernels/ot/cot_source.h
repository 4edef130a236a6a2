// Random correlated OTs in both directions: the chooser gets a random bit r and key ^ r * delta,
// where the other party has the key and one delta for the whole connection.
#pragma once

#include "transport/flight.h"

namespace obliq::ot {

// Automatic: SoftSpoken, or Ferret for a plan that asks for few bytes and saves some that way.
enum class Backend : u8 { kAutomatic, kSoftSpoken, kFerret, kEmp };

// Of OTs, or of units of them, by the party that chooses.
using Counts = PerRole<size_t>;

// Where one party's COTs are.
struct CotView {
  Block* keys;    // of those in which the peer chooses
  Block* chosen;  // of those in which this party does
  u8* choices;
};

struct Cots {
  Cots() = default;
  Cots(Role role, Counts counts)
      : keys(counts[peer_of(role)]), chosen(counts[role]), choices(counts[role]) {}
  CotView view() { return {keys.data(), chosen.data(), choices.data()}; }

  Buffer<Block> keys;
  Buffer<Block> chosen;
  Bytes choices;
};

class CotSource {
 public:
  virtual ~CotSource() = default;
  // COTs are made in whole units of this many.
  virtual size_t unit() const = 0;
  // Takes exactly one exchange.
  virtual void produce(transport::Flight& flight, Counts units, CotView out) = 0;
};

}  // namespace obliq::ot
