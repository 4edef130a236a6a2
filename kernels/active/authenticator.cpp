#include "active/authenticator.h"

#include <sodium.h>

#include <cstring>

#include "ot/softspoken.h"
#include "primitives/point_tree.h"

namespace obliq::active {
namespace {

static_assert(parameters::kMacBits == kShareBits && kShareBits > parameters::kStatisticalBits);

// A fold gives a forgery at most three chances of 2^-64, and these folds less than 2^-40 in all.
constexpr size_t kMaxFolds = size_t{1} << (parameters::kMacBits - parameters::kStatisticalBits - 2);
// What is noted is folded once it takes 1 MiB.
constexpr size_t kMostNoted = size_t{1} << 16;
// SoftSpoken takes the odd families of a set-up's salts.
constexpr u64 kSeedFamily = 0;

// The two low bits of a delta are public. They take the place of the random ones of its OTs.
constexpr Block kSecretBits{~u64{3}, ~u64{0}};
Block public_bits(Role role) { return Block{2 + static_cast<u64>(role), 0}; }

// BLAKE2b of the parts, one after the other.
template <size_t kBytes, class... Parts>
std::array<u8, kBytes> hash_of(const Parts&... parts) {
  crypto_generichash_state state;
  crypto_generichash_init(&state, nullptr, 0, kBytes);
  (crypto_generichash_update(&state, reinterpret_cast<const u8*>(&parts), sizeof parts), ...);
  std::array<u8, kBytes> digest{};
  crypto_generichash_final(&state, digest.data(), kBytes);
  return digest;
}

template <class Message>
void swap_message(Flight& flight, const Message& message) {
  std::memcpy(flight.append(sizeof message), &message, sizeof message);
  flight.expect_bytes(sizeof message);
}

template <class Message>
Message next_message(Flight& flight) {
  Message message;
  std::memcpy(&message, flight.next(sizeof message), sizeof message);
  return message;
}

u64 times(u64 a, u64 b) {
  const Block factor{a, 0};
  const Block value{b, 0};
  return simd::kernels().field_dot(&factor, &value, kWholeBlock, 1)[0];
}

}  // namespace

// The OTs of one direction. SoftSpoken checks a client that chooses, so each direction has a
// set-up of its own, in which its chooser plays the client.
class Authenticator::OtSupply {
 public:
  OtSupply(Flight& flight, bool chooses)
      : seeds_(flight, chooses ? Role::kClient : Role::kServer),
        extension_(seeds_, 0, ot::Field::kFast) {}

  const ot::Seeds& seeds() const { return seeds_; }
  const ot::Cots& cots() const { return cots_; }

  // Returns the place of `count` unused OTs. A refill drops those that were left.
  size_t take(Flight& flight, size_t count) {
    if (used_ + count > size_) {
      constexpr size_t kUnit = ot::SoftSpoken::kUnit;
      size_ = round_up(std::max(count, std::min(2 * size_, kLongestRefill)), kUnit);
      cots_ = ot::Cots(seeds_.role, {size_, 0});
      extension_.produce(flight, {size_ / kUnit, 0}, cots_.view());
      used_ = 0;
    }
    return std::exchange(used_, used_ + count);
  }

 private:
  ot::Seeds seeds_;
  ot::SoftSpoken extension_;
  ot::Cots cots_;
  size_t size_ = 0;
  size_t used_ = 0;
};

Share pack(WireSpan bits, size_t word) {
  Share sum{};
  for (size_t end = std::min(bits.size(), (word + 1) * kShareBits); end > word * kShareBits;
       --end) {
    sum = (sum << 1) ^ (-(sum >> 63) & 0x1b) ^ (bits[end - 1].share() & kShareOfBit);
  }
  return sum;
}

Authenticator::Authenticator(Flight& flight, Role role)
    : flight_(flight),
      role_(role),
      ots_{std::make_unique<OtSupply>(flight, role == Role::kClient),
           std::make_unique<OtSupply>(flight, role == Role::kServer)},
      delta_((ots_[peer_of(role)]->seeds().delta & kSecretBits) | public_bits(role)),
      connection_(next_seed()) {
  commit_to_next_coin();
  flight_.exchange();
  peer_commitment_ = next_message<Digest>(flight_);
}

Authenticator::~Authenticator() = default;

Block Authenticator::next_seed() { return ots_.client->seeds().salt(kSeedFamily, seeds_drawn_++); }

void Authenticator::commit_to_next_coin() {
  coin_ = os_random_block();
  swap_message(flight_, hash_of<sizeof(Digest)>(role_, connection_, coin_));
}

Block Authenticator::toss() {
  const Block own = coin_;
  swap_block(flight_, own);
  commit_to_next_coin();
  flight_.exchange();
  const Block peer = next_block(flight_);
  if (hash_of<sizeof(Digest)>(peer_of(role_), connection_, peer) != peer_commitment_) {
    throw CheatingError("a coin toss");
  }
  peer_commitment_ = next_message<Digest>(flight_);
  return own ^ peer;
}

// In its own circuit a party gives the peer the label 0 for each bit that it knows, at no cost.
Wires Authenticator::constant(const Bits& bits) const {
  Wires wires;
  wires.reserve(bits.size());
  for (const u8 bit : bits) wires.push_back({select_block(bit, delta_), Block{}});
  return wires;
}

PerRole<Wires> Authenticator::input(const Bits& own, PerRole<size_t> counts) {
  if (own.size() != counts[role_]) throw std::logic_error("an input has another length");
  if (noted_.size() + equal_.size() >= kMostNoted) {
    Prg coins(toss());
    fold(coins);
  }
  PerRole<size_t> first;
  for (const Role chooser : kRoles) first[chooser] = ots_[chooser]->take(flight_, counts[chooser]);
  const Role peer = peer_of(role_);

  PerRole<Wires> wires;
  wires[role_] = constant(own);
  const ot::Cots& chosen = ots_[role_]->cots();
  Bytes masked(own.size());
  for (size_t i = 0; i < own.size(); ++i) {
    const u8 choice = chosen.choices[first[role_] + i];
    masked[i] = own[i] ^ choice;
    wires[role_][i].active =
        (chosen.chosen[first[role_] + i] & kSecretBits) | select_block(choice, public_bits(peer));
  }
  flight_.put(masked.data(), own.size(), 1);
  flight_.expect(counts[peer], 1);
  flight_.exchange();

  masked = flight_.get<u8>(counts[peer], 1);
  const Buffer<Block>& keys = ots_[peer]->cots().keys;
  wires[peer].reserve(counts[peer]);
  for (size_t i = 0; i < counts[peer]; ++i) {
    wires[peer].push_back(
        {(keys[first[peer] + i] & kSecretBits) ^ select_block(masked[i], delta_), Block{}});
  }
  return wires;
}

Wires Authenticator::input_of(Role owner, const Bits& own, size_t count) {
  PerRole<size_t> counts;
  counts[owner] = count;
  return std::move(input(own, counts)[owner]);
}

Wires Authenticator::input_shared(const Bits& own) {
  PerRole<Wires> given = input(own, {own.size(), own.size()});
  return added(std::move(given.client), given.server);
}

// Each party feeds its share of a value to the circuits, and the value's MAC keeps it honest.
Wires Authenticator::unpack(std::span<const Share> shares, size_t bits) {
  const size_t words = ceil_div(bits, kShareBits);
  Bits own;
  for (size_t i = 0; i < shares.size(); ++i) {
    const u64 value = shares[i][0];
    append_bits(own, &value, std::min(kShareBits, bits - i % words * kShareBits));
  }
  Wires wires = input_shared(own);
  for (size_t i = 0; i < shares.size(); ++i) {
    note_equal(pack(WireSpan(wires).subspan(i / words * bits, bits), i % words)[1] ^ shares[i][1]);
  }
  return wires;
}

void Authenticator::note(WireSpan wires) {
  for (const Wire& wire : wires) note(wire.share() & kShareOfBit);
}

void Authenticator::fold(Prg& coins) {
  if (++folds_ > kMaxFolds) {
    throw PlanError(
        "this run is too long for its MACs: it may write to large arrays 4,000,000 times");
  }
  const auto combine = [&](std::vector<Block>& terms) {
    const auto factors = coins.draw<Block>(terms.size());
    const Block sum =
        simd::kernels().field_dot(factors.data(), terms.data(), kWholeBlock, terms.size());
    terms.clear();
    return sum;
  };
  folded_ ^= combine(noted_);
  folded_equal_ ^= combine(equal_)[0];
}

// The mask's share is the party's own word, which hides its share of the sum.
void Authenticator::verify() {
  Prg coins(toss());
  fold(coins);
  const u64 own = os_random_block()[0];
  Bits mask;
  append_bits(mask, &own, kShareBits);
  const Share sum = std::exchange(folded_, Share{}) ^ Share { own, pack(input_shared(mask))[1] };
  swap_message(flight_, u64{sum[0]});
  flight_.exchange();
  // The two words stay apart: what the peer opened could otherwise cancel an error in the second.
  require_equal(Block{sum[1] ^ times(sum[0] ^ next_message<u64>(flight_), delta_[1]),
                      std::exchange(folded_equal_, 0)});
}

// Opening the two values, even from commitments, would show a cheater their difference, from which
// it could work out an address. So each party proves that it can reach the same Diffie-Hellman key
// on a generator that is the hash of its value. That tests one guess and shows nothing else.
void Authenticator::require_equal(Block words) {
  using Point = std::array<u8, crypto_core_ristretto255_BYTES>;
  Point generator;
  crypto_core_ristretto255_from_hash(
      generator.data(), hash_of<crypto_core_ristretto255_HASHBYTES>(next_seed(), words).data());
  std::array<u8, crypto_core_ristretto255_SCALARBYTES> secret{};
  crypto_core_ristretto255_scalar_random(secret.data());
  const auto raised = [&](const Point& base) {
    Point power;
    if (crypto_scalarmult_ristretto255(power.data(), secret.data(), base.data()) != 0) {
      throw CheatingError("the check of the MACs");
    }
    return power;
  };
  PerRole<Point> points;
  points[role_] = raised(generator);
  swap_message(flight_, points[role_]);
  flight_.exchange();
  points[peer_of(role_)] = next_message<Point>(flight_);
  const Point key = raised(points[peer_of(role_)]);
  const auto proof = [&](Role role) { return hash_of<sizeof(Digest)>(role, points, key); };
  swap_message(flight_, proof(role_));
  flight_.exchange();
  if (next_message<Digest>(flight_) != proof(peer_of(role_))) {
    throw CheatingError("the check of the MACs");
  }
}

std::vector<u64> Authenticator::open(std::span<const Share> shares) {
  for (const Share& share : shares) swap_message(flight_, u64{share[0]});
  flight_.exchange();
  std::vector<u64> values;
  for (const Share& share : shares) {
    values.push_back(share[0] ^ next_message<u64>(flight_));
    note_equal(share[1] ^ times(values.back(), delta_[1]));
  }
  verify();
  return values;
}

// A share of a wire depends on the peer's circuit, which may compute anything. So the wires are
// verified before they are opened, and what was opened is verified again.
Bits Authenticator::reveal(WireSpan wires) {
  ended_ = true;
  Bits bits;
  if (role_ == Role::kClient) {
    append_bits(bits, Prg().draw<u8>(packed_bytes(wires.size(), 1)).data(), wires.size());
  }
  const Wires masked = added(input_of(Role::kClient, bits, wires.size()), wires);
  note(masked);
  verify();

  std::vector<Share> shares(ceil_div(wires.size(), kShareBits));
  for (size_t word = 0; word < shares.size(); ++word) shares[word] = pack(masked, word);
  const std::vector<u64> opened = open(shares);
  for (size_t i = 0; i < bits.size(); ++i)
    bits[i] ^= opened[i / kShareBits] >> (i % kShareBits) & 1;
  return bits;
}

}  // namespace obliq::active
