#include "correlations/base_vole.h"

#include "base/threads.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

constexpr unsigned kDigitBits = 8;
constexpr size_t kLeaves = size_t{1} << kDigitBits;

}  // namespace

BaseVole::BaseVole(const Scalars& scalars, size_t size)
    : scalars_(scalars),
      size_(size),
      digits_(ceil_div(std::min(scalars.bits, scalars.modulus.bits()), kDigitBits)),
      trees_(tree_count(), kDigitBits) {}

// The first tree defines the vector. Modulo a power of two, a digit's weight drops the top bits.
unsigned BaseVole::correction_bits(size_t tree) const {
  const Modulus modulus = scalars_.modulus;
  if (tree == 0) return 0;
  return modulus.bits() - (modulus.is_prime() ? 0 : kDigitBits * (tree % digits_));
}

size_t BaseVole::offer_bytes() const {
  size_t bytes = tree_count() * trees_.tree_bytes();
  for (size_t tree = 0; tree < tree_count(); ++tree) {
    bytes += packed_bytes(size_, correction_bits(tree));
  }
  return bytes;
}

void BaseVole::choose(Lane& lane, size_t first_ot, const u64* scalars) {
  for (size_t tree = 0; tree < tree_count(); ++tree) {
    chosen_.push_back((scalars[tree / digits_] >> (kDigitBits * (tree % digits_))) % kLeaves);
  }
  trees_.choose(lane, first_ot, chosen_.data());
}

// From the last leaf down, so that the weighted sum is the sum of the partial sums.
BaseVole::Sums BaseVole::sum_streams(size_t tree, Block* leaves) const {
  const Block seed = trees_.seed(tree);
  ggm::pads(seed, leaves, kLeaves, 0, leaves);
  Sums sums{Words(size_, 0), Words(size_, 0)};
  Words stream(size_);
  for (size_t leaf = kLeaves; leaf-- > 0;) {
    Prg(leaves[leaf], seed[1], seed[0]).fill(stream.data(), size_ * sizeof(u64));
    simd::for_each(size_, [modulus = scalars_.modulus, in = stream.data(),
                           plain = sums.plain.data(), weighted = sums.weighted.data()](size_t i) {
      weighted[i] = modulus.add(weighted[i], plain[i]);
      plain[i] = modulus.add(plain[i], modulus.reduce(in[i]));
    });
  }
  return sums;
}

void BaseVole::add_digit(Vole& vole, size_t tree, const Words& values) const {
  const Modulus modulus = scalars_.modulus;
  if (tree % digits_ == 0) vole.shares.emplace_back(size_, 0);
  const u64 weight = u64{1} << (kDigitBits * (tree % digits_));
  Words& share = vole.shares.back();
  for (size_t i = 0; i < size_; ++i) {
    share[i] = modulus.add(share[i], modulus.multiply(weight, values[i]));
  }
}

Vole BaseVole::offer(Lane& lane, size_t first_ot) {
  const Modulus modulus = scalars_.modulus;
  trees_.read_choices(lane, first_ot);
  std::vector<Sums> sums(tree_count());
  u8* messages = lane.flight.append(tree_count() * trees_.tree_bytes());
  parallel_for(tree_count(), [&](size_t tree) {
    Buffer<Block> leaves(kLeaves);
    trees_.offer(lane.ots, tree, messages + tree * trees_.tree_bytes(), leaves.data());
    sums[tree] = sum_streams(tree, leaves.data());
  });
  Vole vole{Words::copy_of(sums[0].plain.data(), size_), {}};
  for (size_t tree = 0; tree < tree_count(); ++tree) {
    Words& correction = sums[tree].plain;
    for (size_t i = 0; i < size_; ++i) {
      correction[i] = modulus.least(modulus.subtract(vole.vector[i], correction[i]));
    }
    lane.flight.put(correction.data(), size_, correction_bits(tree));
    add_digit(vole, tree, sums[tree].weighted);
  }
  return vole;
}

Vole BaseVole::accept(Lane& lane) const {
  const Modulus modulus = scalars_.modulus;
  std::vector<Sums> sums(tree_count());
  const u8* messages = lane.flight.next(tree_count() * trees_.tree_bytes());
  parallel_for(tree_count(), [&](size_t tree) {
    Buffer<Block> leaves(kLeaves);
    trees_.accept(lane.ots, tree, messages + tree * trees_.tree_bytes(), leaves.data());
    sums[tree] = sum_streams(tree, leaves.data());
  });
  Vole vole;
  for (size_t tree = 0; tree < tree_count(); ++tree) {
    Words values = lane.flight.get(size_, correction_bits(tree));
    for (size_t i = 0; i < size_; ++i) {
      const u64 vector = modulus.add(sums[tree].plain[i], values[i]);
      values[i] = modulus.subtract(modulus.multiply(chosen_[tree], vector), sums[tree].weighted[i]);
    }
    add_digit(vole, tree, values);
  }
  return vole;
}

}  // namespace obliq
