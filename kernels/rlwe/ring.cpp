#include "rlwe/ring.h"

#include <seal/context.h>
#include <seal/modulus.h>

#include <bit>
#include <cmath>
#include <map>
#include <mutex>

#include "base/parameters.h"
#include "rlwe/modular.h"
#include "rlwe/sampling.h"
#include "simd/dispatch.h"

namespace obliq::rlwe {
namespace {

constexpr unsigned kLargestPrimeBits = 30;
constexpr unsigned kSmallestPrimeBits = 20;  // NTT primes are scarce below this
// Primes lie below the power of two that names their size, which can cost more bits. This near to
// the limit, the primes themselves decide.
constexpr unsigned kSpareBits = 2;
// A reply reaches primes of its own through 64-bit fractions, whose error must stay far below its
// rounding.
constexpr unsigned kMostOwnReplyBits = 56;

unsigned most_bits(size_t degree) {
  const auto* limit =
      std::ranges::find(parameters::kRlweLimits, degree, &parameters::RlweLimit::degree);
  return limit == parameters::kRlweLimits.end() ? 0 : limit->modulus_bits;
}

template <class Key, class Value>
class Memo {
 public:
  template <class Make>
  const Value& get(const Key& key, Make make) {
    const std::lock_guard lock(mutex_);
    auto found = values_.find(key);
    if (found == values_.end()) found = values_.emplace(key, make()).first;
    return found->second;
  }

 private:
  std::mutex mutex_;
  std::map<Key, Value> values_;
};

// A triple sums four independent noises, so twice one's bound must stay below a quarter step. The
// rest is for the 25 units by which 64-bit fractions err, and the finest steps need more of it.
double needed_bits(const NoiseBudget& budget, double variance, double bias = 0) {
  const double steps = budget.plain_modulus <= u64{1} << 52 ? 8.25 : 16;
  return std::log2(steps * (parameters::kNoiseDeviations * std::sqrt(variance) + bias) *
                   static_cast<double>(budget.plain_modulus));
}

// Each weight meets fresh noise and the encoding's rounding; then come u * e and e * s. For an even
// plain modulus t that rounding has the mean -1 / 2t, which adds up over weights of one sign.
double query_bits(const NoiseBudget& budget) {
  constexpr double kFresh = parameters::kNoiseCoins / 2.0;
  const double weights = static_cast<double>(budget.terms) * budget.weight_bound;
  const double mean =
      budget.plain_modulus % 2 == 0 ? 0.5 / static_cast<double>(budget.plain_modulus) : 0;
  return needed_bits(budget,
                     (kFresh + 0.25) * weights * budget.weight_bound +
                         2 * kFresh * static_cast<double>(budget.degree),
                     mean * weights);
}

// Each coefficient's rounding meets the secret.
double reply_bits(const NoiseBudget& budget) {
  return needed_bits(budget, static_cast<double>(budget.degree) / 12);
}

void split_into_primes(unsigned bits, std::vector<int>& sizes) {
  const size_t count = ceil_div(bits, kLargestPrimeBits);
  for (size_t i = 0; i < count; ++i) {
    sizes.push_back(static_cast<int>(std::max<size_t>((bits + i) / count, kSmallestPrimeBits)));
  }
}

double log_product(std::span<const u32> primes) {
  double bits = 0;
  for (const u32 prime : primes) bits += std::log2(prime);
  return bits;
}

unsigned total_bits(unsigned bits) {
  return std::max<unsigned>(bits, ceil_div(bits, kLargestPrimeBits) * kSmallestPrimeBits);
}

struct Tables {
  std::array<std::vector<u32>, 4> storage;
  simd::NttTables view;
};

// The smallest root of X^degree + 1, as in SEAL, whose own tables take a millisecond each.
u32 smallest_root(size_t degree, u32 prime) {
  if (degree > simd::kMaxDegree || prime % (2 * degree) != 1) {
    throw std::logic_error("there is no NTT of this degree for this prime");
  }
  u32 base = 2;
  while (power_mod(base, prime / 2, prime) == 1) ++base;
  u32 root = power_mod(base, prime / (2 * degree), prime);
  const Factor next(u64{root} * root, prime);
  u32 smallest = root;
  for (size_t i = 1; i < degree; ++i) smallest = std::min(smallest, root = next(root));
  return smallest;
}

Tables make_tables(size_t degree, u32 prime) {
  Tables tables{};
  auto& [roots, quotients, inverses, inverse_quotients] = tables.storage;
  for (auto& table : tables.storage) table.reserve(degree);
  const u32 root = smallest_root(degree, prime);
  roots.push_back(1);
  for (size_t known = 1; known < degree; known *= 2) {
    const Factor step(power_mod(root, degree / (2 * known), prime), prime);
    for (size_t i = 0; i < known; ++i) roots.push_back(step(roots[i]));
  }
  for (size_t i = 0; i < degree; ++i) {
    // In bit-reversed order, a root's inverse is minus its mirror image in the same level.
    inverses.push_back(i == 0 ? 1 : prime - roots[3 * std::bit_floor(i) - 1 - i]);
    quotients.push_back(Factor(roots[i], prime).quotient());
    inverse_quotients.push_back(Factor(inverses[i], prime).quotient());
  }
  u32 inverse = prime;
  for (int step = 0; step < 4; ++step) inverse *= 2 - prime * inverse;
  tables.view = {prime,
                 0 - inverse,
                 static_cast<u32>((u64{1} << 32) % prime),
                 (u64{0} - (u64{prime} << 32)) / (u64{prime} * prime),
                 degree,
                 roots.data(),
                 quotients.data(),
                 inverses.data(),
                 inverse_quotients.data()};
  return tables;
}

const std::vector<u32>& primes_of(size_t degree, const std::vector<int>& sizes) {
  static auto* memo = new Memo<std::pair<size_t, std::vector<int>>, std::vector<u32>>;
  return memo->get({degree, sizes}, [&] {
    std::vector<u32> values;
    for (const auto& prime : seal::CoeffModulus::Create(degree, sizes)) {
      values.push_back(static_cast<u32>(prime.value()));
    }
    return values;
  });
}

std::vector<u32> primes_above(size_t degree, double bits) {
  for (auto total = static_cast<unsigned>(std::ceil(bits));; ++total) {
    std::vector<int> sizes;
    split_into_primes(total, sizes);
    if (const auto& primes = primes_of(degree, sizes); log_product(primes) >= bits) return primes;
  }
}

// The first primes of about these sizes whose products are large enough for the noise.
Moduli find_primes(const NoiseBudget& budget, ModulusBits bits) {
  if (bits.own_reply_primes) {
    return {budget.degree, budget.plain_modulus, primes_above(budget.degree, query_bits(budget)), 0,
            primes_above(budget.degree, reply_bits(budget))};
  }
  unsigned reply = bits.reply;
  unsigned dropped = bits.query - bits.reply;
  for (;;) {
    std::vector<int> sizes;
    split_into_primes(reply, sizes);
    const size_t kept = sizes.size();
    split_into_primes(dropped, sizes);
    const auto& primes = primes_of(budget.degree, sizes);
    if (log_product(std::span(primes).first(kept)) < reply_bits(budget)) {
      ++reply;
    } else if (log_product(primes) < query_bits(budget)) {
      ++dropped;
    } else {
      return {budget.degree, budget.plain_modulus, primes, kept};
    }
  }
}

bool within_limit(const Moduli& moduli) {
  return log_product(moduli.primes) < most_bits(moduli.degree);
}

// CKKS is SEAL's scheme that has a ring and no plain modulus.
bool seal_accepts(const Moduli& moduli) {
  static auto* memo = new Memo<std::pair<size_t, std::vector<u32>>, bool>;
  return memo->get({moduli.degree, moduli.primes}, [&] {
    seal::EncryptionParameters ring(seal::scheme_type::ckks);
    ring.set_poly_modulus_degree(moduli.degree);
    ring.set_coeff_modulus({moduli.primes.begin(), moduli.primes.end()});
    return seal::SEALContext(ring, false, seal::sec_level_type::tc128).parameters_set();
  });
}

}  // namespace

std::optional<ModulusBits> modulus_bits(const NoiseBudget& budget) {
  const unsigned reply = total_bits(static_cast<unsigned>(std::ceil(reply_bits(budget))));
  const auto product = static_cast<unsigned>(std::ceil(query_bits(budget)));
  const bool own = budget.own_reply_primes && reply < kMostOwnReplyBits;
  const ModulusBits bits{
      own ? total_bits(product) : reply + total_bits(std::max(product, reply + 1) - reply), reply,
      own};
  const unsigned limit = most_bits(budget.degree);
  if (bits.query > limit) return std::nullopt;
  if (bits.query + kSpareBits > limit && !within_limit(find_primes(budget, bits)))
    return std::nullopt;
  return bits;
}

Moduli Moduli::choose(const NoiseBudget& budget) {
  const auto bits = modulus_bits(budget);
  if (!bits) throw std::logic_error("no secure modulus fits this product");
  Moduli moduli = find_primes(budget, *bits);
  if (!within_limit(moduli) || !seal_accepts(moduli)) {
    throw PlanError("a product has no secure RLWE parameters");
  }
  return moduli;
}

size_t Moduli::bytes(size_t count, size_t prime_count) const {
  size_t total = 0;
  for (size_t i = 0; i < prime_count; ++i) total += packed_bytes(count, std::bit_width(primes[i]));
  return total;
}

size_t Moduli::reply_bytes() const {
  size_t total = 0;
  for (const u32 prime : reply_primes()) total += packed_bytes(degree, std::bit_width(prime));
  return total;
}

const simd::NttTables& ntt_tables(size_t degree, u32 prime) {
  static auto* memo = new Memo<std::pair<size_t, u32>, Tables>;
  return memo->get({degree, prime}, [&] { return make_tables(degree, prime); }).view;
}

void add_to(u32* sum, const u32* term, size_t count, u32 prime) {
  simd::for_each(count, [=](size_t i) { sum[i] = reduce_once(sum[i] + term[i], prime); });
}

void small_to_ntt(const Buffer<std::int32_t>& coefficients, u32 prime, u32* out) {
  simd::for_each(coefficients.size(), [=, in = coefficients.data()](size_t i) {
    out[i] = reduce_once(static_cast<u32>(in[i]) + prime, prime);
  });
  simd::kernels().ntt(ntt_tables(coefficients.size(), prime), out);
}

Buffer<u32> secret_key(const Moduli& moduli) {
  const size_t degree = moduli.degree;
  if (!within_limit(moduli)) {
    throw PlanError("the RLWE modulus is too large to be secure at this degree");
  }
  Prg secret;
  const auto ternary = sample_ternary(secret, degree);
  Buffer<u32> key((moduli.primes.size() + moduli.own_reply_primes.size()) * degree);
  u32* out = key.data();
  for (const auto* primes : {&moduli.primes, &moduli.own_reply_primes}) {
    for (const u32 prime : *primes) small_to_ntt(ternary, prime, std::exchange(out, out + degree));
  }
  return key;
}

}  // namespace obliq::rlwe
