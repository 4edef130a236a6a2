// Our RLWE against SEAL's, and what a querier can learn from a reply.
#include <seal/decryptor.h>
#include <seal/evaluator.h>
#include <seal/util/ntt.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <numbers>
#include <set>

#include "base/parameters.h"
#include "correlations/matrix_packing.h"
#include "rlwe/modular.h"
#include "rlwe/polynomials.h"
#include "rlwe/product.h"
#include "rlwe/sampling.h"
#include "rlwe/standing.h"
#include "simd/packing.h"
#include "support.h"

namespace obliq::test {
namespace {

using rlwe::Layout;
using Residues = std::vector<u64>;
using Polynomial = std::vector<Residues>;  // one entry for each prime
using Wire = std::vector<u8>;

constexpr u128 kOne = u128{1} << 64;  // as a fraction

seal::util::NTTTables seal_tables(size_t degree, u64 prime) {
  return {std::countr_zero(degree), prime};
}

Residues seal_ntt(Residues values, u64 prime) {
  seal::util::ntt_negacyclic_harvey(values.data(), seal_tables(values.size(), prime));
  return values;
}

Residues seal_inverse_ntt(Residues values, u64 prime) {
  seal::util::inverse_ntt_negacyclic_harvey(values.data(), seal_tables(values.size(), prime));
  return values;
}

Residues reduced(const std::vector<i64>& values, u64 modulus) {
  Residues residues;
  const auto m = static_cast<i64>(modulus);
  for (const i64 value : values) residues.push_back((value % m + m) % m);
  return residues;
}

// Of `prime_count` primes. Advances `in`.
Polynomial read_polynomial(const u8*& in, const rlwe::Moduli& moduli, size_t prime_count) {
  Polynomial polynomial;
  for (const u32 prime : std::span(moduli.primes).first(prime_count)) {
    std::vector<u32> values(moduli.degree);
    simd::unpack(in, values.size(), std::bit_width(prime), values.data());
    in += packed_bytes(values.size(), std::bit_width(prime));
    polynomial.emplace_back(values.begin(), values.end());
  }
  return polynomial;
}

void append_residues(Wire& wire, const std::vector<u32>& values, u32 prime) {
  const size_t start = wire.size();
  wire.resize(start + packed_bytes(values.size(), std::bit_width(prime)));
  simd::pack(values.data(), values.size(), std::bit_width(prime), &wire[start]);
}

// The c1 that a key's seed stands for, in NTT form. Stream 0 is the key's own.
Polynomial seeded_polynomial(const Wire& key, u64 stream, const rlwe::Moduli& moduli) {
  Block seed{};
  std::memcpy(&seed, key.data(), sizeof seed);
  Prg prg(seed, stream);
  Polynomial polynomial;
  for (const u32 prime : moduli.primes) {
    std::vector<u32> values(moduli.degree);
    rlwe::sample_uniform(prg, prime, values.data(), values.size());
    polynomial.emplace_back(values.begin(), values.end());
  }
  return polynomial;
}

// The coefficients of a * b, for `a` in NTT form.
Residues seal_product(const Residues& a, const std::vector<i64>& b, u64 prime) {
  Residues product = seal_ntt(reduced(b, prime), prime);
  for (size_t i = 0; i < product.size(); ++i) product[i] = product[i] * a[i] % prime;
  return seal_inverse_ntt(product, prime);
}

bool balanced_ternary(const std::vector<i64>& values) {
  const double third = static_cast<double>(values.size()) / 3;
  return std::ranges::all_of(values, [](i64 value) { return std::abs(value) <= 1; }) &&
         plausible(std::ranges::count(values, 1), third) &&
         plausible(std::ranges::count(values, -1), third);
}

constexpr size_t kDegree = 4096;
constexpr unsigned kRing = 24;
constexpr i64 kLargestWeight = -32768;

Layout full_layout(size_t inputs, size_t outputs) {
  const auto moduli = rlwe::Moduli::choose({kDegree, u64{1} << kRing, 32768, inputs * kDegree});
  return {moduli, inputs, outputs, 1, kDegree, kDegree, {0, kDegree, 1, kDegree}};
}

TEST_CASE("a value times its inverse is 1") {
  for (const u32 prime : {3U, 786433U, 1073479681U}) {
    for (const u64 value : {u64{1}, u64{2}, u64{prime} - 1, u64{prime} + 1, u64{1} << 56}) {
      const u32 inverse = rlwe::inverse_mod(value, prime);
      CHECK(inverse < prime);
      CHECK(rlwe::product_mod(value, inverse, prime) == 1);
    }
  }
}

rlwe::EncodedMatrix constant_matrix(const Layout& layout, i64 weight) {
  return {layout,
          [&](size_t, size_t, i64* out) { std::fill_n(out, layout.moduli.degree, weight); }};
}

// A querier and its messages. Input i encrypts `message(i)`.
struct Query {
  explicit Query(const Layout& own_layout, u64 own_mask = low_mask(kRing))
      : layout(own_layout), mask(own_mask), key(layout.key_bytes()), querier(layout, key.data()) {
    const u64 factor = rlwe::Querier::message_factor(layout.moduli);
    ciphertexts.resize(layout.query_bytes());
    querier.write_query(
        [&](size_t input, i64* out) {
          for (const u64 value : message(input)) *out++ = sign_extend(value * factor, kRing);
        },
        ciphertexts.data());
  }

  Residues message(size_t input) const {
    Residues values = random_values<u64>(kDegree, input);
    for (u64& value : values) value &= mask;
    return values;
  }

  // The reply, and the evaluator's fractions.
  std::pair<Wire, Words> answer(const rlwe::EncodedMatrix& matrix) const {
    Wire reply(layout.reply_bytes());
    Words kept =
        rlwe::Evaluator(layout, key.data()).answer(matrix, ciphertexts.data(), reply.data());
    return {reply, std::move(kept)};
  }

  // A reply of c1 = q / 4 or so decrypts to a quarter of the secret.
  std::vector<i64> secret() const {
    const auto kept = std::span(layout.moduli.primes).first(layout.moduli.kept);
    u128 modulus = 1;
    for (const u32 prime : kept) modulus *= prime;
    Wire reply;
    for (size_t i = 0; i < layout.outputs * kept.size(); ++i) {
      const u32 prime = kept[i % kept.size()];
      append_residues(reply, std::vector(kDegree, static_cast<u32>(modulus / 4 % prime)), prime);
    }
    return quarters(querier.read_reply(reply.data()).data(), kDegree);
  }

  static std::vector<i64> quarters(const u64* fractions, size_t count) {
    std::vector<i64> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = static_cast<i64>(fractions[i] + kOne / 8) >> 62;
    return values;
  }

  const Layout& layout;
  u64 mask;
  Wire key;
  rlwe::Querier querier;
  Wire ciphertexts;
};

TEST_CASE("the NTT is SEAL's") {
  for (const auto& [degree, bits] : {std::pair(2048, 18), {4096, 25}, {8192, 30}}) {
    const auto prime = static_cast<u32>(seal::CoeffModulus::Create(degree, {bits})[0].value());
    const auto& tables = rlwe::ntt_tables(degree, prime);
    for (const auto& values : {random_residues(degree, prime, 1), std::vector(degree, prime - 1)}) {
      const Residues expected = seal_ntt({values.begin(), values.end()}, prime);
      on_each_instruction_set([&] {
        auto ours = values;
        simd::kernels().ntt(tables, ours.data());
        CHECK(std::ranges::equal(ours, expected));
        simd::kernels().inverse_ntt(tables, ours.data(), rlwe::inverse_mod(ours.size(), prime));
        CHECK(ours == values);
      });
    }
  }
}

TEST_CASE("any signed value times a factor has its residue") {
  auto values = random_values<i64>(99, 5);
  values.insert(values.end(), {INT64_MIN, INT64_MAX, -1, 0, 1, i64{1} << 32, 0xffffffff});
  for (const u32 prime : {12289U, 786433U, 1073692673U}) {
    for (const u32 factor : {0U, 1U, prime / 3, prime - 1}) {
      Residues expected = reduced(values, prime);
      for (u64& residue : expected) residue = residue * factor % prime;
      on_each_instruction_set([&] {
        std::vector<u32> ours(values.size());
        simd::kernels().to_residues(rlwe::ntt_tables(2048, prime), values.data(), factor,
                                    ours.data(), ours.size());
        CHECK(std::ranges::equal(ours, expected));
      });
    }
  }
}

TEST_CASE("an inverse NTT is right in every window") {
  constexpr u32 kPrime = 1073692673;
  const auto values = random_residues(kDegree, kPrime, 3);
  const Residues expected = seal_inverse_ntt({values.begin(), values.end()}, kPrime);
  for (const simd::Window window : {simd::Window{0, 0, 1, 1},
                                    {kDegree - 1, 0, 1, 1},
                                    {1534, 1536, 2, 2},
                                    {480, 512, 8, 32},
                                    {15, 41, 99, 3},
                                    {7, 0, 1, 2050}}) {
    CAPTURE(window.first);
    on_each_instruction_set([&] {
      auto ours = values;
      simd::kernels().inverse_ntt_window(rlwe::ntt_tables(kDegree, kPrime), ours.data(),
                                         rlwe::inverse_mod(kDegree, kPrime), window);
      for (size_t run = 0; run < window.runs; ++run) {
        const size_t first = window.first + run * window.stride;
        CHECK(std::ranges::equal(std::span(ours).subspan(first, window.length),
                                 std::span(expected).subspan(first, window.length)));
      }
    });
  }
}

TEST_CASE("a short NTT gives the distinct values of a sparse polynomial's") {
  constexpr size_t kRows = 128;
  constexpr size_t kSpacing = kDegree / kRows;
  constexpr u32 kPrime = 1073692673;
  const auto columns = random_residues(kRows * simd::kChunk, kPrime, 2);
  on_each_instruction_set([&] {
    auto ours = columns;
    simd::kernels().ntt_columns(rlwe::ntt_tables(kDegree, kPrime), ours.data(), kRows,
                                simd::kChunk);
    for (const size_t column : {size_t{0}, simd::kChunk - 1}) {
      Residues sparse(kDegree);
      Residues repeated(kDegree);
      for (size_t i = 0; i < kDegree; ++i) {
        sparse[i] = i % kSpacing == 0 ? columns[i / kSpacing * simd::kChunk + column] : 0;
        repeated[i] = ours[i / kSpacing * simd::kChunk + column];
      }
      CHECK(seal_ntt(sparse, kPrime) == repeated);
    }
  });
}

// SEAL keeps its last prime for keys alone, so it is given one more than we use.
seal::SEALContext bfv_context(const rlwe::Moduli& moduli) {
  std::vector<seal::Modulus> primes(moduli.primes.begin(), moduli.primes.end());
  primes.push_back(seal::CoeffModulus::Create(moduli.degree, {40})[0]);
  seal::EncryptionParameters settings(seal::scheme_type::bfv);
  settings.set_poly_modulus_degree(moduli.degree);
  settings.set_coeff_modulus(primes);
  settings.set_plain_modulus(moduli.plain_modulus);
  return {settings, false, seal::sec_level_type::none};
}

seal::SecretKey seal_key(const seal::SEALContext& context, const std::vector<i64>& secret) {
  const auto& primes = context.key_context_data()->parms().coeff_modulus();
  seal::SecretKey key;
  key.data().resize(primes.size() * kDegree);
  for (size_t i = 0; i < primes.size(); ++i) {
    const u64 prime = primes[i].value();
    std::ranges::copy(seal_ntt(reduced(secret, prime), prime), key.data().data() + i * kDegree);
  }
  key.parms_id() = context.key_parms_id();
  return key;
}

seal::Ciphertext seal_ciphertext(const seal::SEALContext& context, const Query& query,
                                 size_t input) {
  const rlwe::Moduli& moduli = query.layout.moduli;
  const u8* in = &query.ciphertexts[input * query.ciphertexts.size() / query.layout.inputs];
  const Polynomial c0 = read_polynomial(in, moduli, moduli.primes.size());
  const Polynomial c1 = seeded_polynomial(query.key, 1 + input, moduli);
  seal::Ciphertext ciphertext(context);
  ciphertext.resize(2);
  for (size_t i = 0; i < moduli.primes.size(); ++i) {
    std::ranges::copy(seal_inverse_ntt(c0[i], moduli.primes[i]), ciphertext.data(0) + i * kDegree);
    std::ranges::copy(seal_inverse_ntt(c1[i], moduli.primes[i]), ciphertext.data(1) + i * kDegree);
  }
  return ciphertext;
}

TEST_CASE("SEAL decrypts our queries, and its product is what our shares add up to") {
  const Layout layout = full_layout(2, 1);
  const auto weights = [](size_t input) {
    const auto narrow = random_values<i16>(kDegree, 7 + input);
    return std::vector<i64>(narrow.begin(), narrow.end());
  };
  const Query query(layout);
  const seal::SEALContext context = bfv_context(layout.moduli);
  const seal::Evaluator evaluator(context);
  seal::Decryptor decryptor(context, seal_key(context, query.secret()));
  const auto decrypt = [&](const seal::Ciphertext& ciphertext) {
    seal::Plaintext plain;
    decryptor.decrypt(ciphertext, plain);
    plain.resize(kDegree);
    return Residues(plain.data(), plain.data() + kDegree);
  };

  std::vector<seal::Ciphertext> terms;
  for (size_t input = 0; input < layout.inputs; ++input) {
    terms.push_back(seal_ciphertext(context, query, input));
    CHECK(decrypt(terms.back()) == query.message(input));
    seal::Plaintext factor(kDegree);
    std::ranges::copy(reduced(weights(input), layout.moduli.plain_modulus), factor.data());
    evaluator.multiply_plain_inplace(terms.back(), factor);
  }
  evaluator.add_inplace(terms[0], terms[1]);
  const Residues expected = decrypt(terms[0]);

  on_each_instruction_set([&] {
    const auto [reply, kept] = query.answer(
        {layout, [&](size_t, size_t input, i64* out) { std::ranges::copy(weights(input), out); }});
    const Words read = query.querier.read_reply(reply.data());
    Residues rounded(kDegree);
    for (size_t i = 0; i < kDegree; ++i) {
      rounded[i] = (read[i] + kept[i] + (u64{1} << (63 - kRing))) >> (64 - kRing);
    }
    CHECK(rounded == expected);
  });
}

TEST_CASE("with the largest weights the noise stays below a quarter of a step") {
  const Layout layout = full_layout(3, 2);
  const Query query(layout);
  const auto [reply, kept] = query.answer(constant_matrix(layout, kLargestWeight));
  const Words read = query.querier.read_reply(reply.data());
  i64 largest = 0;
  for (size_t i = 0; i < read.size(); ++i) {
    largest = std::max(largest, std::abs(sign_extend(read[i] + kept[i], 64 - kRing)));
  }
  CHECK(largest < i64{1} << (62 - kRing));
}

TEST_CASE("a query has a fresh ternary secret, and fresh noise of the stated width") {
  const Layout layout = full_layout(4, 1);
  const Query query(layout, 0);
  const std::vector<i64> secret = query.secret();
  CHECK(balanced_ternary(secret));
  CHECK(secret != Query(layout).secret());

  const u64 prime = layout.moduli.primes[0];
  std::set<Residues> noises;
  std::vector<size_t> counts(2 * parameters::kNoiseCoins + 1);
  for (size_t stream = 0; stream <= layout.inputs; ++stream) {
    const u8* in = stream == 0
                       ? &query.key[sizeof(Block)]
                       : &query.ciphertexts[(stream - 1) * layout.query_bytes() / layout.inputs];
    const Residues c0 = seal_inverse_ntt(read_polynomial(in, layout.moduli, 1)[0], prime);
    Residues heads =
        seal_product(seeded_polynomial(query.key, stream, layout.moduli)[0], secret, prime);
    for (size_t i = 0; i < kDegree; ++i) {
      heads[i] = (heads[i] + c0[i] + parameters::kNoiseCoins) % prime;
      ++counts.at(heads[i]);
    }
    CHECK(noises.insert(heads).second);
  }
  const size_t coins = counts.size() - 1;
  double expected =
      std::ldexp(static_cast<double>(noises.size() * kDegree), -static_cast<int>(coins));
  for (size_t heads = 0; heads <= coins; ++heads) {
    CHECK(plausible(counts[heads], expected));
    expected *= static_cast<double>(coins - heads) / static_cast<double>(heads + 1);
  }
}

TEST_CASE("a secret's coefficients are uniform, alone and in pairs") {
  constexpr size_t kKeys = 64;
  const rlwe::Moduli moduli = full_layout(1, 1).moduli;
  const u64 prime = moduli.primes[0];
  for (const size_t distance : {size_t{1}, size_t{4}, kDegree / 2}) {
    std::array<size_t, 9> counts{};
    for (size_t i = 0; i < kKeys; ++i) {
      const auto key = rlwe::secret_key(moduli);
      const Residues secret = seal_inverse_ntt({key.data(), key.data() + kDegree}, prime);
      const auto digit = [&](size_t at) { return (secret[at] + 1) % prime; };
      for (size_t at = 0; at < kDegree; ++at) {
        if ((at & distance) == 0) ++counts.at(3 * digit(at) + digit(at + distance));
      }
    }
    for (const size_t count : counts) CHECK(plausible(count, kKeys * kDegree / 18.0));
  }
}

// A fixed seed, or a generator that outlives one key, would give both the same.
TEST_CASE("a forked process draws a secret of its own") {
  const rlwe::Moduli moduli = full_layout(1, 1).moduli;
  const size_t bytes = rlwe::secret_key(moduli).size() * sizeof(u32);
  void* theirs = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(theirs != MAP_FAILED);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  const auto key = rlwe::secret_key(moduli);
  if (child == 0) {
    std::memcpy(theirs, key.data(), bytes);
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(std::memcmp(theirs, key.data(), bytes) != 0);
  munmap(theirs, bytes);
}

// The coefficients of all outputs, modulo the first prime. In NTT form even noise looks uniform.
Residues coefficients_of(const Wire& reply, const Layout& layout) {
  Residues all;
  const u8* in = reply.data();
  for (size_t output = 0; output < layout.outputs; ++output) {
    const Polynomial c1 = read_polynomial(in, layout.moduli, layout.moduli.kept);
    const Residues part = seal_inverse_ntt(c1[0], layout.moduli.primes[0]);
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

TEST_CASE("a reply, and what it decrypts to, are uniform for zero and for extreme weights") {
  const Layout layout = full_layout(2, 4);
  const u64 prime = layout.moduli.primes[0];
  const Query query(layout);
  for (const i64 weight : {i64{0}, kLargestWeight}) {
    CAPTURE(weight);
    const rlwe::EncodedMatrix matrix = constant_matrix(layout, weight);
    const Wire reply = query.answer(matrix).first;
    const Residues c1 = coefficients_of(reply, layout);
    CHECK(evenly_spread(c1, prime));

    // The querier could compute the plain product's c1 for a guess of the weights, and compare.
    Residues difference = coefficients_of(query.answer(matrix).first, layout);
    for (size_t i = 0; i < c1.size(); ++i) difference[i] = (difference[i] + prime - c1[i]) % prime;
    CHECK(evenly_spread(difference, prime));

    const Words read = query.querier.read_reply(reply.data());
    Residues fractions(read.data(), read.data() + read.size());
    CHECK(evenly_spread(fractions, kOne));
    for (u64& fraction : fractions) fraction <<= kRing;  // where the noise would show
    CHECK(evenly_spread(fractions, kOne));
  }
}

// The modulus switch hides a lack of noise from statistics. So the test recovers each blinding
// factor u, through a key whose c0 is q / 4, and compares the reply with u * c1 rounded. With a
// small prime to drop, the noise tips that rounding often enough to count.
TEST_CASE("each output is blinded by a fresh ternary factor and by noise") {
  constexpr size_t kSize = 2048;
  constexpr u32 kKept = 1073692673;
  constexpr u32 kDropped = 12289;
  const Layout layout{
      {kSize, 2, {kKept, kDropped}, 1}, 1, 512, 1, kSize, kSize, {0, kSize, 1, kSize}};
  Wire key = random_values<u8>(sizeof(Block), 1);
  for (const u32 prime : layout.moduli.primes) {
    append_residues(key, std::vector<u32>(kSize, u64{kKept} * kDropped / 4 % prime), prime);
  }
  Wire reply(layout.reply_bytes());
  const Words kept =
      rlwe::Evaluator(layout, key.data())
          .answer(constant_matrix(layout, 0), Wire(layout.query_bytes()).data(), reply.data());

  const Polynomial c1 = seeded_polynomial(key, 0, layout.moduli);
  const Residues sent = coefficients_of(reply, layout);
  const u64 divide = rlwe::inverse_mod(kDropped, kKept);
  std::set<std::vector<i64>> factors;
  size_t tipped = 0;
  for (size_t output = 0; output < layout.outputs; ++output) {
    const auto factor = Query::quarters(&kept[output * kSize], kSize);
    REQUIRE(balanced_ternary(factor));
    REQUIRE(factors.insert(factor).second);
    const Residues high = seal_product(c1[0], factor, kKept);
    const Residues low = seal_product(c1[1], factor, kDropped);
    for (size_t i = 0; i < kSize; ++i) {
      const u64 remainder = low[i] > kDropped / 2 ? kKept + low[i] - kDropped : low[i];
      tipped += (high[i] + kKept - remainder) * divide % kKept != sent[output * kSize + i];
    }
  }
  const double mean_noise = std::sqrt(parameters::kNoiseCoins / std::numbers::pi);
  CHECK(plausible(tipped, static_cast<double>(sent.size()) * mean_noise / kDropped));
}

Layout layout_with_own_reply_primes(size_t inputs, size_t outputs) {
  Layout layout = full_layout(inputs, outputs);
  layout.moduli = rlwe::Moduli::choose({kDegree, u64{1} << kRing, 32768, inputs * kDegree, true});
  REQUIRE(layout.moduli.kept == 0);
  return layout;
}

TEST_CASE("a standing reply is uniform, and shows no more of the weights to any later query") {
  const Layout layout = layout_with_own_reply_primes(2, 4);
  for (const i64 weight : {i64{0}, kLargestWeight}) {
    CAPTURE(weight);
    const rlwe::StandingProduct product(layout, 1,
                                        [&](size_t) { return constant_matrix(layout, weight); });
    std::set<Wire> zeros;
    for (int query = 0; query < 4; ++query) {
      Wire zero(layout.zero_bytes());
      Wire ciphertexts(layout.query_bytes());
      rlwe::Querier querier(layout, product.reply().seed, zero.data());
      querier.write_query([](size_t, i64*) {}, ciphertexts.data());
      CHECK(zeros.insert(zero).second);

      const Words read = querier.read_reply(product.reply().pages.data());
      const Words kept =
          product.evaluate(layout, 0, product.read_zero(zero.data()), ciphertexts.data());
      Residues fractions(read.data(), read.data() + read.size());
      for (size_t i = 0; i < fractions.size(); ++i) {
        constexpr u64 kQuarter = kOne >> (kRing + 2);
        REQUIRE(fractions[i] + kept[i] + kQuarter < 2 * kQuarter);
      }
      CHECK(evenly_spread(fractions, kOne));
      for (u64& fraction : fractions) fraction <<= kRing;  // where the noise would show
      CHECK(evenly_spread(fractions, kOne));
    }
  }
}

// With equal primes the switch changes nothing, so what is left of c1 = 0 is the noise.
TEST_CASE("a reply with primes of its own has fresh noise") {
  constexpr u32 kPrime = 1073692673;
  const rlwe::Moduli moduli{kDegree, 2, {kPrime}, 0, {kPrime}};
  std::set<Wire> replies;
  for (int repeat = 0; repeat < 2; ++repeat) {
    Buffer<u32> c1(kDegree, 0);
    Wire reply(moduli.reply_bytes());
    rlwe::write_reply(moduli, c1.data(), kDegree, reply.data());
    CHECK(replies.insert(reply).second);
    const u8* in = reply.data();
    double energy = 0;
    for (const u64 value : seal_inverse_ntt(read_polynomial(in, moduli, 1)[0], kPrime)) {
      energy += std::pow(static_cast<double>(std::min(value, kPrime - value)), 2);
    }
    CHECK(energy / kDegree == doctest::Approx(parameters::kNoiseCoins / 2.0).epsilon(0.2));
  }
}

TEST_CASE("each output of a standing reply has a ternary factor of its own") {
  const Layout layout = layout_with_own_reply_primes(1, 8);
  const rlwe::StandingProduct product(layout, 2,
                                      [&](size_t) { return constant_matrix(layout, 0); });
  // An encryption of zero whose c0 is q / 4 makes the evaluator's share a quarter of the factor.
  u128 modulus = 1;
  for (const u32 prime : layout.moduli.primes) modulus *= prime;
  Wire zero;
  for (const u32 prime : layout.moduli.primes) {
    append_residues(zero, std::vector(kDegree, static_cast<u32>(modulus / 4 % prime)), prime);
  }
  std::set<std::vector<i64>> factors;
  for (size_t page = 0; page < 2; ++page) {
    const Words kept = product.evaluate(layout, page, product.read_zero(zero.data()),
                                        Wire(layout.query_bytes()).data());
    for (size_t output = 0; output < layout.outputs; ++output) {
      const auto factor = Query::quarters(&kept[output * kDegree], kDegree);
      REQUIRE(balanced_ternary(factor));
      REQUIRE(factors.insert(factor).second);
    }
  }
}

TEST_CASE("a secret never meets one public polynomial twice") {
  const Layout layout = layout_with_own_reply_primes(1, 1);
  Wire zero(layout.zero_bytes());
  Wire query(layout.query_bytes());
  rlwe::Querier querier(layout, Block{}, zero.data());
  querier.skip_to(3);
  querier.write_query([](size_t, i64*) {}, query.data());
  CHECK_THROWS_AS(querier.skip_to(3), std::logic_error);
  querier.skip_to(4);
}

TEST_CASE("a coefficient outside its modulus is refused") {
  const Layout layout = full_layout(1, 1);
  const Query query(layout);
  const Wire ones(layout.key_bytes(), 0xff);
  Wire reply(layout.reply_bytes());
  CHECK_THROWS_AS(rlwe::Evaluator(layout, ones.data()), LinkError);
  CHECK_THROWS_AS(query.querier.read_reply(ones.data()), LinkError);
  rlwe::Evaluator evaluator(layout, query.key.data());
  CHECK_THROWS_AS(evaluator.answer(constant_matrix(layout, 1), ones.data(), reply.data()),
                  LinkError);
}

TEST_CASE("no key is made for a modulus beyond the limit") {
  rlwe::Moduli moduli = full_layout(1, 1).moduli;
  moduli.primes.resize(8, moduli.primes.front());
  CHECK_THROWS_AS(rlwe::secret_key(moduli), PlanError);
}

TEST_CASE("every ring gets moduli within the 128-bit limits of the guidelines") {
  const std::map<size_t, double> limits{{2048, 53}, {4096, 106}, {8192, 214}};
  for (unsigned ring = 1; ring <= Products::kMaxBits; ++ring) {
    for (const size_t inner : {1, 64, 3072, 1 << 16}) {
      for (const unsigned weight_bits : {16U, ring}) {
        const MatrixPacking packing({{{1, inner, 768}}, 32, ring, weight_bits}, kFastLink);
        const rlwe::Moduli& moduli = packing.layout().moduli;
        double bits = 0;
        for (const u32 prime : moduli.primes) bits += std::log2(prime);
        REQUIRE(bits <= limits.at(moduli.degree));
        REQUIRE(moduli.kept < moduli.primes.size());  // the noise is added in the switch
      }
    }
  }
}

}  // namespace
}  // namespace obliq::test
