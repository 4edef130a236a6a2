#include "primitives/plain_modulus.h"

#include <seal/util/numth.h>

#include <map>
#include <mutex>

#include "primitives/random.h"

namespace obliq {
namespace {

u64 largest_prime(unsigned bits, size_t slots) {
  static auto* const mutex = new std::mutex;
  static auto* const known = new std::map<std::pair<unsigned, size_t>, u64>;
  const std::lock_guard lock(*mutex);
  const auto [entry, is_new] = known->try_emplace({bits, slots}, 0);
  const u64 top = u64{1} << bits;
  for (u64 gap = 2 * slots - 1; is_new && entry->second == 0 && gap < top / 2; gap += 2 * slots) {
    if (seal::util::is_prime(seal::Modulus(top - gap))) entry->second = top - gap;
  }
  return entry->second;
}

}  // namespace

PlainModulus PlainModulus::with_slots(unsigned bits, size_t slots) {
  PlainModulus modulus(bits);
  modulus.prime_ = largest_prime(bits, slots);
  if (!modulus.is_prime()) throw PlanError("no prime of so few bits has so many slots");
  modulus.one_ = modulus.factor(1);
  modulus.word_ = modulus.factor(static_cast<u64>((u128{1} << 64) % modulus.prime_));
  return modulus;
}

// A rejected draw is independent of the one that is kept, so the time shows nothing of that.
Words PlainModulus::draw(size_t count) const {
  Prg secret;
  Words values = secret.draw<u64>(count);
  for (size_t i = 0; is_prime() && i < count; ++i) {
    while ((values[i] &= low_mask(bits_)) >= prime_) secret.fill(&values[i], sizeof(u64));
  }
  return values;
}

u64 PlainModulus::power(u64 base, u64 exponent) const {
  u64 result = 1;
  for (; exponent > 0; exponent /= 2, base = reduce(u128{base} * base)) {
    if (exponent % 2 == 1) result = reduce(u128{result} * base);
  }
  return result;
}

}  // namespace obliq
