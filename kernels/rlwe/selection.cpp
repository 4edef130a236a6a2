#include "rlwe/selection.h"

#include <cmath>

#include "base/parameters.h"
#include "base/threads.h"
#include "simd/packing.h"

namespace obliq::rlwe {
namespace {

constexpr size_t kDegree = Selection::kDegree;

bool is_prime(u32 odd) {
  for (u32 divisor = 3; divisor * divisor <= odd; divisor += 2) {
    if (odd % divisor == 0) return false;
  }
  return true;
}

// The smallest one is far from the ciphertext primes, which lie just below powers of two.
u32 slot_prime(unsigned bits) {
  u32 candidate = (u32{2} << std::max(bits, 16U)) + 1;
  while (!is_prime(candidate)) candidate += 2 * kDegree;
  return candidate;
}

// A modulus for weights that are 2^margin too large leaves that much room for flooding.
Layout choose_layout(const Selection::Shape& shape, size_t replies) {
  const u32 prime = slot_prime(shape.bits);
  const auto margin =
      parameters::kStatisticalBits + std::bit_width(4 * shape.alike * replies * kDegree - 1);
  const NoiseBudget budget{kDegree, prime, std::ldexp(prime / 2.0, static_cast<int>(margin)),
                           kDegree * shape.steps};
  if (!modulus_bits(budget)) throw PlanError("a table is too large for secure RLWE parameters");
  return {Moduli::choose(budget), shape.steps, 1, 1, kDegree, kDegree, {0, kDegree, 1, kDegree}};
}

// Of the power of two between an eighth and a quarter of a plaintext step.
unsigned flood_exponent(const Moduli& moduli) {
  double step = 1 / static_cast<double>(moduli.plain_modulus);
  for (const u32 prime : moduli.primes) step *= prime;
  return static_cast<unsigned>(std::ilogb(step / 4));
}

}  // namespace

Selection::Selection(const Shape& shape)
    : shape_(shape),
      groups_(ceil_div(shape.lanes, kDegree / shape.width)),
      slices_(ceil_div(shape.values, shape.width)),
      layout_(choose_layout(shape, groups_ * slices_)),
      slots_(layout_.moduli),
      flood_bits_(flood_exponent(layout_.moduli)) {}

Selection::Tile Selection::tile(size_t index) const {
  const size_t lanes = kDegree / shape_.width;
  const size_t first_lane = index / slices_ * lanes;
  const size_t first_value = index % slices_ * shape_.width;
  return {first_lane, std::min(lanes, shape_.lanes - first_lane), first_value,
          std::min(shape_.width, shape_.values - first_value)};
}

Querier Selection::ask(std::span<const u32> steps, u8* request) const {
  Querier querier(layout_, request);
  for (size_t group = 0; group < groups_; ++group) {
    const Tile own = tile(group * slices_);
    Buffer<u32> wanted(kDegree, ~u32{0});
    for (size_t lane = 0; lane < own.lanes; ++lane) {
      std::fill_n(&wanted[lane * shape_.width], shape_.width, steps[own.first_lane + lane]);
    }
    const auto fill = [&](size_t step, i64* out) {
      Buffer<u32> chosen(kDegree);
      simd::for_each(kDegree, [step, in = wanted.data(), slot = chosen.data()](size_t i) {
        slot[i] = static_cast<u32>(in[i] == step);
      });
      slots_.to_message(chosen.data(), out);
    };
    querier.write_query(fill, request + layout_.key_bytes() + group * layout_.query_bytes());
  }
  return querier;
}

Words Selection::decrypt(const Querier& querier, const u8* reply, size_t index) const {
  const u8* ciphertext = reply + index * ciphertext_bytes();
  Words fractions = querier.read_reply(ciphertext);
  Words c0(kDegree);
  simd::unpack(ciphertext + layout_.reply_bytes(), kDegree, fraction_bits(), c0.data());
  for (size_t i = 0; i < kDegree; ++i) fractions[i] += (2 * c0[i] + 1) << (63 - fraction_bits());
  return fractions;
}

Buffer<u32> Selection::read(const Querier& querier, const u8* reply) const {
  Buffer<u32> values(shape_.lanes * shape_.values);
  parallel_for(groups_ * slices_, [&](size_t index) {
    const Words fractions = decrypt(querier, reply, index);
    Buffer<u32> plain(kDegree);
    for (size_t i = 0; i < kDegree; ++i) {
      const u128 scaled = u128{fractions[i]} * prime() + (u64{1} << 63);
      plain[i] = reduce_once(static_cast<u32>(scaled >> 64), prime());
    }
    slots_.from_coefficients(plain.data());
    const Tile own = tile(index);
    for (size_t lane = 0; lane < own.lanes; ++lane) {
      std::copy_n(&plain[lane * shape_.width], own.values,
                  &values[(own.first_lane + lane) * shape_.values + own.first_value]);
    }
  });
  return values;
}

// A number of flood_bits + 1 random bits, less 2^flood_bits, by Horner's rule over 32-bit digits.
Buffer<u32> Selection::flood() const {
  const size_t digit_count = flood_bits_ / 32 + 1;
  const unsigned top_bit = flood_bits_ % 32;
  const auto digits = Prg().draw<u32>(digit_count * kDegree);
  Buffer<u32> residues(moduli().primes.size() * kDegree);
  Buffer<i64> sums(kDegree);
  u32* out = residues.data();
  for (const u32 prime : moduli().primes) {
    const auto& tables = ntt_tables(kDegree, prime);
    for (size_t digit = 0; digit < digit_count; ++digit) {
      simd::for_each(kDegree, [=, in = &digits[digit * kDegree], sum = sums.data()](size_t i) {
        sum[i] = digit == 0 ? static_cast<i64>(in[i] & low_mask(top_bit + 1)) - (i64{1} << top_bit)
                            : i64{out[i]} << 32 | in[i];
      });
      simd::kernels().to_residues(tables, sums.data(), 1, out, kDegree);
    }
    out += kDegree;
  }
  return residues;
}

// Slots that the tile leaves free hold 0, whatever the table.
Buffer<u32> Selection::flooded_mask(const Tile& tile, const Buffer<u32>& masks) const {
  Buffer<u32> plain(kDegree, 0);
  for (size_t lane = 0; lane < tile.lanes; ++lane) {
    std::copy_n(&masks[(tile.first_lane + lane) * shape_.values + tile.first_value], tile.values,
                &plain[lane * shape_.width]);
  }
  Buffer<i64> message(kDegree);
  slots_.to_message(plain.data(), message.data());
  Buffer<u32> encoded(kDegree);
  Buffer<u32> sum = flood();
  u32* out = sum.data();
  for (const u32 modulus : moduli().primes) {
    const auto& tables = ntt_tables(kDegree, modulus);
    simd::kernels().to_residues(tables, message.data(), inverse_mod(prime(), modulus),
                                encoded.data(), kDegree);
    add_to(out, encoded.data(), kDegree, modulus);
    simd::kernels().ntt(tables, out);
    out += kDegree;
  }
  return sum;
}

void Selection::answer(const u8* request, const Fill& fill, const Buffer<u32>& masks,
                       u8* reply) const {
  Evaluator evaluator(layout_, request);
  for (size_t group = 0; group < groups_; ++group) {
    const Buffer<u32> query =
        evaluator.read_query(request + layout_.key_bytes() + group * layout_.query_bytes());
    parallel_for(slices_, [&](size_t slice) {
      const size_t index = group * slices_ + slice;
      const Tile own = tile(index);
      const EncodedMatrix plaintexts(layout_, [&](size_t /*output*/, size_t step, i64* out) {
        Buffer<u32> plain(kDegree, 0);
        fill(own, step, plain.data());
        slots_.to_weights(plain.data(), out);
      });
      u8* ciphertext = reply + index * ciphertext_bytes();
      Words c0 = evaluator.answer(plaintexts, query, ciphertext, flooded_mask(own, masks).data());
      for (size_t i = 0; i < kDegree; ++i) c0[i] >>= 64 - fraction_bits();
      simd::pack(c0.data(), kDegree, fraction_bits(), ciphertext + layout_.reply_bytes());
    });
  }
}

}  // namespace obliq::rlwe
