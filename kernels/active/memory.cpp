#include "active/memory.h"

#include "active/aes_circuit.h"

namespace obliq::active {
namespace {

constexpr size_t kPage = PointTree::kPage;
constexpr size_t kPadBits = 128;
constexpr Block kAll{~u64{0}, ~u64{0}};

Wires operator^(Wires a, const Wires& b) {
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) a[i] = a[i] ^ b[i];
  return a;
}

Wires part(const Wires& wires, size_t first, size_t count) {
  const auto chosen = std::span(wires).subspan(first, count);
  return {chosen.begin(), chosen.end()};
}

// What the circuit of an access keeps, in the labels of one of its two copies.
class Lookup {
 public:
  explicit Lookup(Block Wire::* label) : label_(label) {}

  void restart(const PerRole<Wires>& round_keys) {
    for (const Role role : kRoles) {
      for (size_t i = 0; i < round_keys[role].size(); ++i) {
        cell(keys_[i / kPadBits], role, i % kPadBits) = round_keys[role][i].*label_;
      }
    }
    stash_.clear();
    stashed_ = 0;
  }

  // An empty place in the stash holds no change.
  void stash(const Wires& address, const Wires& change) {
    const size_t place = stashed_++ % Row::kWires;
    if (place == 0) stash_.push_back({Rows(address.size()), Rows(change.size())});
    Page& page = stash_.back();
    for (size_t i = 0; i < address.size(); ++i)
      page.addresses[i].labels[place] = address[i].*label_;
    for (size_t i = 0; i < change.size(); ++i) page.changes[i].labels[place] = change[i].*label_;
  }

  // The XOR of both parties' pads for this address.
  void find_pad(Gates& gates, const Wires& address, Wires& pad) {
    AesState state{};
    for (const Role role : kRoles) {
      for (size_t i = 0; i < address.size(); ++i) cell(state, role, i) = address[i].*label_;
    }
    simd::vectorised([&] { aes_.encrypt(gates, keys_, state); });
    for (size_t i = 0; i < kPadBits; ++i) {
      pad[i].*label_ = cell(state, Role::kClient, i) ^ cell(state, Role::kServer, i);
    }
  }

  // The XOR of all that was written to this address since the refresh.
  void find_change(Gates& gates, const Wires& address, Wires& change) const {
    for (const Page& page : stash_) {
      const auto same = [&](size_t i) {
        return page.addresses[i] ^ Row::of(address[i].*label_ ^ gates.one());
      };
      Row hit = same(0);
      for (size_t i = 1; i < address.size(); ++i) hit = gates.conjoin(hit, same(i));
      for (size_t i = 0; i < change.size(); ++i) {
        change[i].*label_ ^= xor_of(gates.conjoin(hit, page.changes[i]).labels, Row::kWires);
      }
    }
  }

 private:
  using Rows = std::vector<Row>;
  struct Page {
    Rows addresses;
    Rows changes;
  };

  static Block& cell(AesState& state, Role owner, size_t bit) {
    return state[bit % 8].labels[16 * static_cast<size_t>(owner) + bit / 8];
  }

  Block Wire::* label_;
  AesCircuit aes_;
  AesKeys keys_{};
  std::vector<Page> stash_;
  size_t stashed_ = 0;
};

class Memory {
 public:
  Memory(Flight& flight, Role role, Authenticator& authenticator, unsigned index_bits)
      : flight_(flight),
        role_(role),
        authenticator_(authenticator),
        writable_(size_t{1} << index_bits, Share{}),
        readable_(writable_.size()) {}

  // The read-only copy becomes each value and MAC, under a new pad from each party.
  void refresh() {
    simd::AesKey key = expand_key(os_random_block());
    key.rounds[0] ^= os_random_block();  // as in Cipher::whitened_keys
    const PerRole<Wires> round_keys =
        authenticator_.input({reinterpret_cast<const u64*>(&key), sizeof key / sizeof(u64)}, 64);
    own_.restart(round_keys);
    peers_.restart(round_keys);
    const size_t size = std::min(readable_.size(), kRefreshEntries);
    for (size_t first = 0; first < readable_.size(); first += size) {
      Block* copy = &readable_[first];
      simd::kernels().aes_counter(key, 0, first, copy, size);
      add(copy, &writable_[first], size);
      std::memcpy(flight_.append(size * sizeof(Block)), copy, size * sizeof(Block));
      flight_.expect_bytes(size * sizeof(Block));
      flight_.exchange();
      add(copy, flight_.next(size * sizeof(Block)), size);
    }
  }

  // Writes `value`, and gives the one before.
  Wires replace(const Wires& address, const Wires& value) {
    Wires pad(kPadBits);
    Wires stashed(value.size());
    run_circuits(address, pad, stashed);
    const PointTree tree = grow_tree(address);
    const auto [masked, payload_sum] = scan(tree);

    // The parties feed their shares of the entry to the circuits. Its MAC keeps them honest.
    const u64 own = masked[0];
    const PerRole<Wires> shares = authenticator_.input({&own, 1}, value.size());
    const Wires stale = shares.client ^ shares.server ^ pad;
    // The pad's high half hides this party's MAC key from the peer's circuit. So it must feed no
    // gate, and all of the pad's wires must be noted.
    authenticator_.note_equal(pack(stale)[1] ^ masked[1] ^ pack(part(pad, 64, 64))[0]);

    Wires old = stale ^ stashed;
    const Wires change = old ^ value;
    own_.stash(address, change);
    peers_.stash(address, change);
    write(tree, opened(payload_sum ^ pack(change)));
    return old;
  }

 private:
  // Of one message: 16 MiB.
  static constexpr size_t kRefreshEntries = size_t{1} << 20;

  static void add(Block* sums, const void* terms, size_t count) {
    simd::for_each(count * sizeof(Block),
                   [out = reinterpret_cast<u8*>(sums),
                    in = static_cast<const u8*>(terms)](size_t i) { out[i] ^= in[i]; });
  }

  Block opened(Block share) {
    swap_block(flight_, share);
    flight_.exchange();
    return share ^ next_block(flight_);
  }

  // Dual execution: a wrong circuit leaves an output whose two labels disagree.
  void run_circuits(const Wires& address, Wires& pad, Wires& stashed) {
    const Block seed = authenticator_.next_seed();
    Garbler garbler(flight_, seed, role_, authenticator_.delta());
    own_.find_pad(garbler, address, pad);
    own_.find_change(garbler, address, stashed);
    flight_.exchange();
    Evaluator evaluator(flight_, seed, peer_of(role_));
    peers_.find_pad(evaluator, address, pad);
    peers_.find_change(evaluator, address, stashed);
    authenticator_.note(pad);
    authenticator_.note(stashed);
  }

  // The roots are the deltas, so every level is an authenticated unit vector.
  PointTree grow_tree(const Wires& address) {
    const Block delta = authenticator_.delta();
    const auto bits = static_cast<unsigned>(address.size());
    PointTree tree(delta, authenticator_.next_seed(), bits);
    for (unsigned level = 0; level < bits; ++level) {
      tree.grow(opened(tree.hash_sum() ^ delta ^ address[PointTree::bit_at(level, bits)].share()));
    }
    return tree;
  }

  // XOR shares of the read-only entry that the tree points at, and the sum of its payloads.
  std::array<Block, 2> scan(const PointTree& tree) const {
    std::mutex mutex;
    std::array<Block, 2> sums{};
    tree.for_each_page([&](size_t first, Block* leaves, size_t count) {
      Block entry{};
      simd::vectorised([&entry, count, leaf = reinterpret_cast<const u64*>(leaves),
                        words = reinterpret_cast<const u64*>(&readable_[first])] {
        u64 value = 0;
        u64 mac = 0;
        for (size_t i = 0; i < count; ++i) {
          value ^= words[2 * i] & spread(leaf[2 * i]);
          mac ^= words[2 * i + 1] & spread(leaf[2 * i]);
        }
        entry = Block{value, mac};
      });
      tree.payloads(leaves, Block{}, leaves, count);
      const Block payload = xor_of(leaves, count);
      const std::lock_guard lock(mutex);
      sums[0] ^= entry;
      sums[1] ^= payload;
    });
    return sums;
  }

  // With the consistency check: a random combination of each page's leaves and of its payloads.
  void write(const PointTree& tree, Block correction) {
    Prg coins(authenticator_.toss());
    const auto factors = coins.draw<Block>(std::min(kPage, writable_.size()));
    std::vector<Share> combinations(2 * ceil_div(writable_.size(), kPage));
    tree.for_each_page([&](size_t first, Block* leaves, size_t count) {
      const auto field_dot = simd::kernels().field_dot;
      combinations[2 * first / kPage] = field_dot(factors.data(), leaves, kShareOfBit, count);
      tree.payloads(leaves, correction, leaves, count);
      combinations[2 * first / kPage + 1] = field_dot(factors.data(), leaves, kAll, count);
      add(&writable_[first], leaves, count);
    });
    for (const Share combination : combinations) authenticator_.note(combination);
    authenticator_.fold(coins);
  }

  Flight& flight_;
  Role role_;
  Authenticator& authenticator_;
  Buffer<Share> writable_;
  Buffer<Block> readable_;
  Lookup own_{&Wire::zero};
  Lookup peers_{&Wire::active};
};

void validate(const Accesses& accesses) {
  const bool fits = accesses.index_bits >= 1 && accesses.index_bits <= Accesses::kMaxIndexBits &&
                    accesses.bits >= 1 && accesses.bits <= 64 && accesses.period >= 1 &&
                    accesses.offsets.size() == accesses.values.size() &&
                    accesses.values.size() <= Accesses::kMaxCount;
  if (!fits) {
    throw PlanError(
        "an actively secure memory takes 1 to 24 index bits, 1 to 64 value bits, a positive "
        "period, and "
        "at most 8,192 offsets, with one value for each");
  }
}

// More than an honest peer sends.
size_t traffic_limit(const Accesses& accesses) {
  constexpr size_t kFixed = size_t{1} << 20;
  constexpr size_t kPerStashed = 2 * sizeof(Block) * (Accesses::kMaxIndexBits + 64);
  const size_t count = accesses.values.size() + 1;
  const size_t refreshes = count / accesses.period + 1;
  return count * (kFixed + std::min(count, accesses.period) * kPerStashed) +
         refreshes * (sizeof(Block) << accesses.index_bits);
}

std::vector<u64> run_accesses(Flight& flight, Role role, Authenticator& authenticator,
                              const Accesses& accesses) {
  const auto memory = std::make_unique<Memory>(flight, role, authenticator, accesses.index_bits);

  // What is read is opened under the client's masks.
  const bool client = role == Role::kClient;
  const size_t count = accesses.values.size();
  const Words masks = client ? Prg().draw<u64>(count) : Words(count, 0);
  const unsigned width = std::max(accesses.index_bits, accesses.bits);
  std::vector<Share> results;
  Wires read;
  for (size_t i = 0; i < count; ++i) {
    if (i % accesses.period == 0) memory->refresh();
    const PerRole<Wires> given =
        authenticator.input(std::array{accesses.offsets[i], accesses.values[i], masks[i]}, width);
    const Wires shared = given.client ^ given.server;
    read = memory->replace(part(shared, 0, accesses.index_bits) ^ read,
                           part(shared, width, accesses.bits));
    results.push_back(pack(read ^ part(given.client, 2 * size_t{width}, accesses.bits)));
  }
  authenticator.verify();
  std::vector<u64> values = authenticator.open(results);
  if (!client) return {};
  for (size_t i = 0; i < count; ++i) values[i] ^= masks[i] & low_mask(accesses.bits);
  return values;
}

}  // namespace

template <class Phase>
void MemoryParty::run_phase(size_t limit, Phase phase) {
  channel_.begin_phase(limit);
  try {
    phase();
  } catch (...) {
    channel_.fail("this connection failed earlier");
    throw;
  }
}

void MemoryParty::setup() {
  owner_.require();
  const std::lock_guard lock(busy_);
  run_phase(size_t{1} << 13,
            [&] { authenticator_ = std::make_unique<Authenticator>(flight_, role_); });
}

std::vector<u64> MemoryParty::run(const Accesses& accesses) {
  owner_.require();
  const std::lock_guard lock(busy_);
  validate(accesses);
  const std::unique_ptr<Authenticator> authenticator = std::move(authenticator_);
  if (!authenticator) throw PlanError("an actively secure memory needs a set-up before each run");
  std::vector<u64> values;
  run_phase(traffic_limit(accesses),
            [&] { values = run_accesses(flight_, role_, *authenticator, accesses); });
  return values;
}

}  // namespace obliq::active
