// Random VOLEs in GF(2^128) that stay secret when either party cheats. The long ones follow
// "Wolverine: Fast, Scalable, and Communication-Efficient Zero-Knowledge Proofs for Boolean and
// Arithmetic Circuits", with its batched check of the trees.
//
// Takes:   the seeds of one set-up, and a public seed for the LPN code that the client has drawn.
// Gives:   the client random values and their MACs, and the server keys: mac = key + value * delta.
// Uses:    128 checked COTs for each of the first kBase. Each extension turns kBase into kRows.
// Costs:   240 bytes for each of the first kBase, in 5 rounds; 0.4 MB and 4 rounds an extension.
// Reveals: nothing to an honest peer. A server that sends wrong trees passes only by a guess about
//          the places of the LPN noise, which it then knows to be right.
#pragma once

#include <cstring>

#include "active/authenticator.h"
#include "active/block_digests.h"
#include "active/wide_field.h"
#include "ot/softspoken.h"
#include "primitives/ggm.h"
#include "primitives/point_tree.h"

namespace obliq::active {

struct Voles {
  Voles(Role role, size_t count) : macs(count), values(role == Role::kClient ? count : 0) {}

  Buffer<Block> macs;    // at the server, the keys
  Buffer<Block> values;  // the server has none
};

// Gives out each of its VOLEs once, so none can be both a mask and part of an LPN secret.
class VoleSupply {
 public:
  explicit VoleSupply(Voles voles) : voles_(std::move(voles)) {}

  size_t left() const { return voles_.macs.size() - used_; }

  // Fills `target` from `first` on, as far as the supply lasts. Returns how many that took.
  size_t fill(Voles& target, size_t first) {
    const size_t count = std::min(left(), target.macs.size() - first);
    std::copy_n(&voles_.macs[used_], count, &target.macs[first]);
    if (target.values.size() > 0) std::copy_n(&voles_.values[used_], count, &target.values[first]);
    used_ += count;
    return count;
  }

 private:
  Voles voles_;
  size_t used_ = 0;
};

class CheckedVole {
 public:
  CheckedVole(Flight& flight, const ot::Seeds& seeds, Block code_seed)
      : flight_(flight), seeds_(seeds), ots_(seeds, 0), code_seed_(code_seed) {}

  // More than either party sends for that many.
  static size_t traffic_limit(size_t count) {
    const size_t of_base = ot::SoftSpoken::bytes_for({units_for(kBaseAtOnce * kBits), 0});
    const size_t of_extension = kLpn.trees * kTreeBytes;
    return ceil_div(kBase, kBaseAtOnce) * of_base + ceil_div(count, kRows - kBase) * of_extension;
  }

  // An object serves one call.
  Voles make(size_t count) {
    Voles base = from_cots(std::min(count, kBase));
    if (count <= kBase) return base;
    Voles all(seeds_.role, count);
    for (size_t done = 0; done < count;) {
      VoleSupply supply = extend(base, std::min(kLpn.trees, ceil_div(count - done, kLeaves)));
      if (supply.left() < count - done) supply.fill(base, 0);
      done += supply.fill(all, done);
    }
    return all;
  }

 private:
  static constexpr parameters::Lpn kLpn = parameters::kFerretBootstrap;
  static constexpr size_t kBits = parameters::kComputationalBits;
  static constexpr size_t kLeaves = size_t{1} << kLpn.depth;
  static constexpr size_t kRows = kLpn.trees * kLeaves;
  // A base holds the LPN secret, then a noise value for each tree, and last the mask of the check.
  static constexpr size_t kSecret = size_t{1} << kLpn.secret_bits;
  static constexpr size_t kMask = kSecret + kLpn.trees;
  static constexpr size_t kBase = kMask + 1;
  static constexpr size_t kBaseAtOnce = size_t{1} << 14;
  // The sums of a tree's levels, and then that of its leaves under the noise value's key.
  static constexpr size_t kLevelBytes = ggm::message_bytes(kLpn.depth);
  static constexpr size_t kTreeBytes = kLevelBytes + sizeof(Block);

  bool is_client() const { return seeds_.role == Role::kClient; }
  static size_t units_for(size_t cots) { return ceil_div(cots, ot::SoftSpoken::kUnit); }

  ot::Cots draw_cots(size_t count) {
    const size_t units = units_for(count);
    ot::Cots cots(seeds_.role, {units * ot::SoftSpoken::kUnit, 0});
    ots_.produce(flight_, {units, 0}, cots.view());
    return cots;
  }

  static Block element_of(const u8* bits) {
    u64 low = 0;
    u64 high = 0;
    for (unsigned i = 0; i < 64; ++i) {
      low |= u64{bits[i]} << i;
      high |= u64{bits[64 + i]} << i;
    }
    return Block{low, high};
  }

  // COT i of each 128 is multiplied by element i of the field's basis.
  Voles from_cots(size_t count) {
    std::array<Block, kBits / 2> basis{};
    for (size_t bit = 0; bit < basis.size(); ++bit) basis[bit] = Block{u64{1} << bit, 0};
    Voles voles(seeds_.role, count);
    for (size_t first = 0; first < count; first += kBaseAtOnce) {
      const size_t size = std::min(kBaseAtOnce, count - first);
      const ot::Cots cots = draw_cots(size * kBits);
      for (size_t i = 0; i < size; ++i) {
        const Block* own = &(is_client() ? cots.chosen : cots.keys)[i * kBits];
        voles.macs[first + i] = wide::dot(basis.data(), own, basis.size()) ^
                                wide::times_y(wide::dot(basis.data(), own + 64, basis.size()));
        if (is_client()) voles.values[first + i] = element_of(&cots.choices[i * kBits]);
      }
    }
    return voles;
  }

  VoleSupply extend(const Voles& base, size_t trees) {
    Voles rows(seeds_.role, trees * kLeaves);
    if (is_client()) {
      accept_noise(base, trees, rows.macs.data(), rows.values.data());
      add_code_word(base.values, trees, rows.values.data());
    } else {
      offer_noise(base, trees, rows.macs.data());
    }
    add_code_word(base.macs, trees, rows.macs.data());
    ++extensions_;
    return VoleSupply(std::move(rows));
  }

  // Both parties' leaves are equal but for one in each tree, where they differ by noise * delta.
  // The leaves go through a random oracle: the missing one and the sum's mask both contain delta.
  void offer_noise(const Voles& base, size_t trees, Block* keys) {
    const ot::Cots cots = draw_cots(trees * kLpn.depth);
    const Block salt = ots_.next_salt();
    u8* const message = flight_.append(trees * kTreeBytes);
    parallel_for(trees, [&](size_t tree) {
      const Block seed = salt ^ Block{0, tree};
      Block* const leaves = keys + tree * kLeaves;
      u8* const own = message + tree * kTreeBytes;
      ggm::offer(seed, &cots.keys[tree * kLpn.depth], seeds_.delta, kLpn.depth, leaves, own);
      digest_each(seed, kLeaves, leaves, leaves);
      const Block sum = xor_of(leaves, kLeaves) ^ base.macs[kSecret + tree];
      std::memcpy(own + kLevelBytes, &sum, sizeof sum);
    });
    flight_.exchange();

    flight_.expect_bytes(2 * sizeof(Block));
    flight_.exchange();
    const Block challenge = next_block(flight_);
    const Block masked_noise = next_block(flight_);
    const Block sum =
        combine(challenge, keys, trees, [](size_t, const Block*) { return Block{}; })[0];
    const Block mac =
        sum ^ base.macs[kMask] ^ wide::times(masked_noise, wide::multiples_of(seeds_.delta));
    std::memcpy(flight_.append(sizeof(WideDigest)), proof_of(salt, mac).data(), sizeof(WideDigest));
    flight_.exchange();
  }

  void accept_noise(const Voles& base, size_t trees, Block* macs, Block* values) {
    const ot::Cots cots = draw_cots(trees * kLpn.depth);
    const Block salt = ots_.next_salt();
    flight_.expect_bytes(trees * kTreeBytes);
    flight_.exchange();
    const u8* const message = flight_.next(trees * kTreeBytes);
    std::vector<size_t> places(trees);
    parallel_for(trees, [&](size_t tree) {
      const Block seed = salt ^ Block{0, tree};
      Block* const leaves = macs + tree * kLeaves;
      const u8* const own = message + tree * kTreeBytes;
      const size_t first = tree * kLpn.depth;
      const size_t place = places[tree] =
          ggm::accept(seed, &cots.chosen[first], &cots.choices[first], kLpn.depth, own, leaves);
      digest_each(seed, kLeaves, leaves, leaves);
      Block sum;
      std::memcpy(&sum, own + kLevelBytes, sizeof sum);
      leaves[place] ^= xor_of(leaves, kLeaves) ^ sum ^ base.macs[kSecret + tree];
      std::fill_n(values + tree * kLeaves, kLeaves, Block{});
      values[tree * kLeaves + place] = base.values[kSecret + tree];
    });

    // The server shows that it can compute the MAC of a random combination of all the noise.
    const Block challenge = os_random_block();
    const auto [mac, noise] = combine(challenge, macs, trees, [&](size_t tree, const Block* words) {
      const Block factor{words[places[tree]][0], words[kLeaves + places[tree]][0]};
      return wide::times(factor, wide::multiples_of(base.values[kSecret + tree]));
    });
    const std::array request{challenge, noise ^ base.values[kMask]};
    std::memcpy(flight_.append(sizeof request), request.data(), sizeof request);
    flight_.exchange();
    flight_.expect_bytes(sizeof(WideDigest));
    flight_.exchange();
    const WideDigest expected = proof_of(salt, mac ^ base.macs[kMask]);
    if (std::memcmp(expected.data(), flight_.next(sizeof expected), sizeof expected) != 0) {
      throw CheatingError("the check of the VOLE's trees");
    }
  }

  static WideDigest proof_of(Block salt, Block mac) {
    const std::array message{salt, mac};
    return wide_digest(std::as_bytes(std::span(message)));
  }

  // Returns the sum of each leaf times a random factor, and that of beside(tree, words). The low
  // words of a tree's factors come first, each in a block, and then the high ones.
  template <class Beside>
  static std::array<Block, 2> combine(Block challenge, const Block* leaves, size_t trees,
                                      Beside beside) {
    Buffer<Block> sums(2 * trees);
    parallel_for(trees, [&](size_t tree) {
      std::array<Block, 2 * kLeaves> words;
      Prg(challenge, tree).fill(words.data(), sizeof words);
      const Block* const own = leaves + tree * kLeaves;
      sums[tree] = wide::dot(words.data(), own, kLeaves) ^
                   wide::times_y(wide::dot(&words[kLeaves], own, kLeaves));
      sums[trees + tree] = beside(tree, words.data());
    });
    return {xor_of(sums.data(), trees), xor_of(&sums[trees], trees)};
  }

  // The code's entries are uniform in the whole field. With entries of 0 and 1, the 128 bits would
  // be as many binary instances with the same noisy places, which are far easier to decode.
  void add_code_word(const Buffer<Block>& base, size_t trees, Block* rows) const {
    constexpr size_t kTerms = 2 * parameters::kLpnLocality;
    constexpr size_t kRun = 32;
    Buffer<wide::Multiples> secret(kSecret);
    for (size_t i = 0; i < kSecret; ++i) secret[i] = wide::multiples_of(base[i]);
    parallel_for(trees, [&](size_t tree) {
      Prg code(code_seed_, extensions_ * kLpn.trees + tree);
      // The low words of two blocks are an entry, and the high word of the first is its column.
      alignas(64) Block entries[kRun * kTerms];
      alignas(64) Block terms[kRun * kTerms];
      for (size_t first = tree * kLeaves; first < (tree + 1) * kLeaves; first += kRun) {
        code.fill(entries, sizeof entries);
        for (size_t i = 0; i < kRun * kTerms; i += 2) {
          std::memcpy(terms + i, &secret[entries[i][1] % kSecret], sizeof(wide::Multiples));
        }
        for (size_t row = 0; row < kRun; ++row) {
          rows[first + row] ^= wide::dot(entries + row * kTerms, terms + row * kTerms, kTerms);
        }
      }
    });
  }

  Flight& flight_;
  const ot::Seeds& seeds_;
  ot::SoftSpoken ots_;
  Block code_seed_;
  size_t extensions_ = 0;  // each has a code of its own
};

}  // namespace obliq::active
