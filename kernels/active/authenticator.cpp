#include "active/authenticator.h"

#include <sodium.h>

#include <bit>
#include <cstring>

#include "primitives/point_tree.h"

namespace obliq::active {
namespace {

static_assert(parameters::kMacBits == 64 && parameters::kMacBits > parameters::kStatisticalBits);

constexpr Block kAll{~u64{0}, ~u64{0}};
constexpr size_t kColumns = ot::kBaseOts;
// The last block of a column is given up to mask its hash.
constexpr size_t kColumnBlocks = Authenticator::kBatch / 128 + 1;

u64 bit_of(Block block, size_t index) { return (block[index / 64] >> (index % 64)) & 1; }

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

Block draw_delta(Role role) {
  return (os_random_block() & Block{~u64{3}, ~u64{0}}) | Block{2 + static_cast<u64>(role), 0};
}

std::array<u8, kColumns> bits_of(Block block) {
  std::array<u8, kColumns> bits{};
  for (size_t i = 0; i < kColumns; ++i) bits[i] = static_cast<u8>(bit_of(block, i));
  return bits;
}

u64 times(u64 a, u64 b) {
  const Block factor{a, 0};
  const Block value{b, 0};
  return simd::kernels().field_dot(&factor, &value, kAll, 1)[0];
}

struct Column {
  Block blocks[kColumnBlocks];

  Column() = default;
  explicit Column(Prg&& stream) { stream.fill(blocks, sizeof blocks); }
  void add(const Column& other, u64 bit = 1) {
    for (size_t i = 0; i < kColumnBlocks; ++i) blocks[i] ^= select_block(bit, other.blocks[i]);
  }
  Block hash(const Block* factors) const {
    return simd::kernels().field_dot(factors, blocks, kAll, kColumnBlocks - 1) ^
           blocks[kColumnBlocks - 1];
  }
  // The entry that transpose() moves to this row.
  u8 entry(size_t row) const {
    constexpr size_t kWide = simd::kTileBlocks;
    return static_cast<u8>(
        bit_of(blocks[row / (128 * kWide) * kWide + row % kWide], row / kWide % 128));
  }
};

void transpose(const std::vector<Column>& columns, Block* rows) {
  for (size_t first = 0; first + 1 < kColumnBlocks; first += simd::kTileBlocks) {
    Block* tile = rows + 128 * first;
    for (size_t i = 0; i < kColumns; ++i) {
      std::copy_n(columns[i].blocks + first, simd::kTileBlocks, tile + i * simd::kTileBlocks);
    }
    simd::kernels().transpose_tile(tile);
  }
}

}  // namespace

Share pack(std::span<const Wire> bits) {
  Share sum{};
  for (auto bit = bits.rbegin(); bit != bits.rend(); ++bit) {
    sum = (sum << 1) ^ (-(sum >> 63) & 0x1b) ^ (bit->share() & kShareOfBit);
  }
  return sum;
}

Authenticator::Authenticator(Flight& flight, Role role)
    : flight_(flight),
      role_(role),
      delta_(draw_delta(role)),
      base_(ot::base_ots(flight, bits_of(delta_))),
      seeds_(base_.transcript[0]),
      cots_(role, {kBatch, kBatch}) {
  commit_to_next_coin();
  flight_.exchange();
  peer_commitment_ = next_message<Digest>(flight_);
}

void Authenticator::commit_to_next_coin() {
  coin_ = os_random_block();
  swap_message(flight_, hash_of<sizeof(Digest)>(role_, base_.transcript[0], coin_));
}

Block Authenticator::toss() {
  const Block own = coin_;
  swap_block(flight_, own);
  commit_to_next_coin();
  flight_.exchange();
  const Block peer = next_block(flight_);
  if (hash_of<sizeof(Digest)>(peer_of(role_), base_.transcript[0], peer) != peer_commitment_) {
    throw CheatingError("a coin toss");
  }
  peer_commitment_ = next_message<Digest>(flight_);
  return own ^ peer;
}

// A chooser with other choices in one column passes only by guessing that bit of delta.
void Authenticator::extend() {
  // Each column has its own stream, so a guess at a seed can be tried on one column only.
  const auto stream = [salt = base_.transcript[0][0], batch = batches_++](Role chooser,
                                                                          u64 column) {
    return salt + (2 * batch + static_cast<u64>(chooser)) * kColumns + column;
  };
  const Column choices{Prg()};
  std::vector<Column> chosen;
  for (const auto& seeds : base_.sent) {
    const u64 number = stream(role_, chosen.size());
    Column difference(Prg(seeds[1], number));
    difference.add(chosen.emplace_back(Prg(seeds[0], number)));
    difference.add(choices);
    swap_message(flight_, difference);
  }
  flight_.exchange();
  std::vector<Column> keys;
  for (size_t i = 0; i < kColumns; ++i) {
    keys.emplace_back(Prg(base_.received[i], stream(peer_of(role_), i)))
        .add(next_message<Column>(flight_), bit_of(delta_, i));
  }

  const auto factors = Prg(toss()).draw<Block>(kColumnBlocks);
  swap_block(flight_, choices.hash(factors.data()));
  for (const Column& column : chosen) swap_block(flight_, column.hash(factors.data()));
  flight_.exchange();
  const Block peer_choices = next_block(flight_);
  Block wrong{};
  for (size_t i = 0; i < kColumns; ++i) {
    wrong |= keys[i].hash(factors.data()) ^ next_block(flight_) ^
             select_block(bit_of(delta_, i), peer_choices);
  }
  if ((wrong[0] | wrong[1]) != 0) throw CheatingError("the consistency check of the OTs");

  transpose(chosen, cots_.chosen.data());
  transpose(keys, cots_.keys.data());
  for (size_t i = 0; i < kBatch; ++i) cots_.choices[i] = choices.entry(i);
  used_ = 0;
}

// In its own circuit a party gives the peer the label 0 for each of its inputs, at no cost.
PerRole<Wires> Authenticator::input(std::span<const u64> words, unsigned bits) {
  const size_t count = words.size() * bits;
  if (count > kBatch) throw std::logic_error("too many inputs at once");
  if (used_ + count > kBatch) extend();
  const size_t first = std::exchange(used_, used_ + count);
  PerRole<Wires> wires;
  Bytes masked(count);
  for (size_t i = 0; i < count; ++i) {
    const u64 bit = (words[i / bits] >> (i % bits)) & 1;
    masked[i] = static_cast<u8>(bit ^ cots_.choices[first + i]);
    wires[role_].push_back({select_block(bit, delta_), cots_.chosen[first + i]});
  }
  flight_.swap(masked.data(), count, 1);
  flight_.exchange();
  masked = flight_.get<u8>(count, 1);
  for (size_t i = 0; i < count; ++i) {
    wires[peer_of(role_)].push_back(
        {cots_.keys[first + i] ^ select_block(masked[i], delta_), Block{}});
  }
  // This also catches a peer that chose its delta so that the XOR of the two is even.
  for (const Role role : kRoles) note(wires[role]);
  return wires;
}

void Authenticator::note(std::span<const Wire> wires) {
  for (const Wire& wire : wires) note(wire.share() & kShareOfBit);
}

void Authenticator::fold(Prg& coins) {
  const auto combine = [&](std::vector<Block>& terms) {
    const auto factors = coins.draw<Block>(terms.size());
    const Block sum = simd::kernels().field_dot(factors.data(), terms.data(), kAll, terms.size());
    terms.clear();
    return sum;
  };
  folded_ ^= combine(noted_);
  folded_equal_ ^= combine(equal_)[0];
}

// The mask's share is the party's own word, which hides its share of the sum whatever delta the
// peer took.
void Authenticator::verify() {
  Prg coins(toss());
  fold(coins);
  const u64 own = os_random_block()[0];
  const PerRole<Wires> masks = input({&own, 1}, parameters::kMacBits);
  noted_.clear();  // a mask that entered a sum again would no longer hide all of it
  const Share sum =
      std::exchange(folded_, Share{}) ^ Share { own, (pack(masks.client) ^ pack(masks.server))[1] };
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

}  // namespace obliq::active
