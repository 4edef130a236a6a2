// Every vector kernel, on every instruction set, against a known answer or its plain definition.
#include <bit>
#include <cstring>
#include <set>

#include "primitives/buckets.h"
#include "primitives/ggm.h"
#include "primitives/matrix.h"
#include "primitives/secret_placement.h"
#include "rlwe/modular.h"
#include "rlwe/ring.h"
#include "simd/packing.h"
#include "support.h"

namespace obliq::test {
namespace {

using simd::kChunk;
using simd::kernels;

Block from_hex(const std::string& digits) {
  std::array<u8, sizeof(Block)> bytes{};
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<u8>(std::stoi(digits.substr(2 * i, 2), nullptr, 16));
  }
  return std::bit_cast<Block>(bytes);
}

Block aes(const simd::AesKey& key, Block in, const simd::Kernels& path = simd::portable_kernels) {
  Block out{};
  path.aes_counter(key, in[1], in[0], &out, 1);
  return out;
}

Buffer<Block> random_blocks(size_t count, u64 seed) {
  return Prg(Block{seed, 1}).draw<Block>(count);
}

TEST_CASE("AES gives the examples of FIPS 197") {
  on_each_instruction_set([] {
    CHECK(same(aes(expand_key(from_hex("2b7e151628aed2a6abf7158809cf4f3c")),
                   from_hex("3243f6a8885a308d313198a2e0370734"), kernels()),
               from_hex("3925841d02dc09fbdc118597196a0b32")));
    CHECK(same(aes(expand_key(from_hex("000102030405060708090a0b0c0d0e0f")),
                   from_hex("00112233445566778899aabbccddeeff"), kernels()),
               from_hex("69c4e0d86a7b0430d8cdb78070b4c55a")));
  });
}

Block hash_under(Block key, Block in) {
  const Block mixed{in[1], in[0] ^ in[1]};
  return aes(simd::portable_kernels.expand_key(key), mixed) ^ mixed;
}

TEST_CASE("the counter mode and the hashes follow their definitions") {
  const Block seed{0x123456789, 2};
  const simd::AesKey key = expand_key(seed);
  const Block offset{3, 4};
  constexpr u64 kNonce = 5;
  constexpr u64 kFirst = ~u64{0} - 20;
  on_each_instruction_set([&] {
    for (const size_t count : {1, 7, 8, 31, 32, 33, 100}) {
      const auto in = random_blocks(count, count);
      Buffer<Block> stream(count);
      Buffer<Block> circular(count);
      Buffer<Block> tweaked(count);
      Buffer<Block> shifted(count);
      auto plain = Buffer<Block>::copy_of(in.data(), count);
      kernels().aes_counter(key, kNonce, kFirst, stream.data(), count);
      kernels().circular_hash(key, in.data(), circular.data(), count);
      kernels().tweaked_hash(seed, kFirst, in.data(), tweaked.data(), count);
      kernels().tweaked_hash_pair(seed, kFirst, plain.data(), offset, plain.data(), shifted.data(),
                                  count);
      const auto other = random_blocks(count, 0);
      std::array triple{Buffer<Block>::copy_of(in.data(), count), Buffer<Block>(count),
                        Buffer<Block>::copy_of(other.data(), count)};
      kernels().tweaked_hash_triple(seed, kFirst, triple[0].data(), offset, triple[0].data(),
                                    triple[1].data(), triple[2].data(), triple[2].data(), count);
      for (size_t i = 0; i < count; ++i) {
        const Block own_key = seed ^ Block{kFirst + i, 0};
        REQUIRE(same(stream[i], aes(key, Block{kFirst + i, kNonce})));
        REQUIRE(same(circular[i], hash_under(seed, in[i])));
        REQUIRE(same(tweaked[i], hash_under(own_key, in[i])));
        REQUIRE(same(plain[i], tweaked[i]));
        REQUIRE(same(shifted[i], hash_under(own_key, in[i] ^ offset)));
        REQUIRE(same(triple[0][i], plain[i]));
        REQUIRE(same(triple[1][i], shifted[i]));
        REQUIRE(same(triple[2][i], hash_under(own_key, other[i])));
      }
    }
  });
}

TEST_CASE_TEMPLATE("the sums of pads are those of each leaf's pad", Word, u8, u16, u32, u64) {
  using Lanes = std::array<Word, sizeof(Block) / sizeof(Word)>;
  constexpr size_t kTrees = 11;  // their short pads fill several batches of keys
  const auto seeds = random_blocks(kTrees, 1);
  const auto leaves = random_blocks(kTrees * simd::PadSums::kMaxLeaves, 2);
  on_each_instruction_set([&] {
    for (const auto& [blocks, each] :
         {std::pair<size_t, size_t>{1, 128}, {4, 2}, {5, 8}, {45, 4}}) {
      const size_t stride = round_up(blocks, simd::PadSums::kStrideUnit);
      Buffer<Block> plain(kTrees * stride);
      Buffer<Block> weighted(kTrees * stride);
      kernels().sum_pads({seeds.data(), ggm::kFirstPadTweak, leaves.data(), kTrees, each, blocks,
                          sizeof(Word), stride, plain.data(), weighted.data()});
      for (size_t cell = 0; cell < kTrees * blocks; ++cell) {
        const size_t tree = cell / blocks;
        Buffer<Block> pads(each);
        ggm::pads(seeds[tree], &leaves[tree * each], each, cell % blocks, pads.data());
        Lanes sum{};
        Lanes moment{};
        for (size_t leaf = 0; leaf < each; ++leaf) {
          for (size_t lane = 0; lane < sum.size(); ++lane) {
            sum[lane] += std::bit_cast<Lanes>(pads[leaf])[lane];
            moment[lane] += leaf * std::bit_cast<Lanes>(pads[leaf])[lane];
          }
        }
        REQUIRE(std::bit_cast<Lanes>(plain[tree * stride + cell % blocks]) == sum);
        REQUIRE(std::bit_cast<Lanes>(weighted[tree * stride + cell % blocks]) == moment);
      }
    }
  });
}

TEST_CASE("a generator never gives the same bytes twice") {
  std::set<u64> seen;
  for (const u64 stream : {0, 1}) {
    Prg prg(Block{1, 2}, stream);
    for (const size_t count : {1, 1, 3, 2, 5}) {
      const Words words = prg.draw<u64>(count);
      for (size_t i = 0; i < count; ++i) CHECK(seen.insert(words[i]).second);
    }
    CHECK(seen.insert(Prg().draw<u64>(1)[0]).second);
  }
}

TEST_CASE("the transpose moves every bit") {
  constexpr size_t kSize = 128 * simd::kTileBlocks;
  const auto before = random_blocks(kSize, 0);
  const auto bit = [](const Buffer<Block>& tile, size_t square, size_t row, size_t column) {
    return (tile[row * simd::kTileBlocks + square][column / 64] >> (column % 64)) & 1;
  };
  on_each_instruction_set([&] {
    auto after = Buffer<Block>::copy_of(before.data(), kSize);
    kernels().transpose_tile(after.data());
    u64 wrong = 0;
    for (size_t i = 0; i < 128 * kSize; ++i) {
      wrong +=
          bit(after, i >> 14, i >> 7 & 127, i & 127) ^ bit(before, i >> 14, i & 127, i >> 7 & 127);
    }
    CHECK(wrong == 0);
  });
}

template <class T>
void check_packing(size_t count, unsigned bits) {
  CAPTURE(count);
  CAPTURE(bits);
  const auto values = random_values<T>(count, bits);
  auto low = values;
  for (T& value : low) value &= static_cast<T>(low_mask(bits));
  std::vector<u8> reference;
  on_each_instruction_set([&] {
    std::vector<u8> packed(packed_bytes(count, bits), 0xff);
    if (reference.empty()) {
      // Equal bytes then also show that neither the high bits nor old memory leave.
      reference.resize(packed.size());
      simd::pack(low.data(), count, bits, reference.data());
    }
    simd::pack(values.data(), count, bits, packed.data());
    std::vector<T> unpacked(count);
    simd::unpack(packed.data(), count, bits, unpacked.data());
    CHECK((packed == reference && unpacked == low));
  });
}

TEST_CASE_TEMPLATE("packing keeps exactly the low bits", T, u8, u16, u32, u64) {
  for (unsigned bits = 0; bits <= 8 * sizeof(T); ++bits) {
    for (const size_t count : {1, 512, 1101}) check_packing<T>(count, bits);
  }
}

TEST_CASE_TEMPLATE("the matrix product is exact in its ring", Right, i16, u64) {
  for (const MatrixShape& shape : {MatrixShape{1, 1, 1, 1, 64}, MatrixShape{2, 7, 130, 45, 52},
                                   MatrixShape{1, 66, 3, 390, 53}, MatrixShape{3, 5, 99, 1, 20},
                                   MatrixShape{2, 1, 401, 801, 52}, MatrixShape{2, 1, 7, 17, 26}}) {
    const size_t rows = shape.batch * shape.rows;
    const auto left = random_values<u64>(rows * shape.inner, 1);
    const auto right = random_values<Right>(shape.batch * shape.inner * shape.columns, 2);
    const auto start = random_values<u64>(rows * shape.columns, 3);
    auto expected = start;
    for (size_t i = 0; i < expected.size(); ++i) {
      const size_t row = i / shape.columns;
      const size_t first = row / shape.rows * shape.inner * shape.columns + i % shape.columns;
      for (size_t k = 0; k < shape.inner; ++k) {
        expected[i] += left[row * shape.inner + k] * right[first + k * shape.columns];
      }
    }
    on_each_instruction_set([&] {
      auto result = start;
      multiply_add(shape, left.data(), right.data(), result.data());
      CHECK(std::ranges::equal(
          result, expected, [&](u64 a, u64 b) { return ((a ^ b) & low_mask(shape.ring)) == 0; }));
    });
  }
}

TEST_CASE("no sum of limbs overflows, in any ring") {
  constexpr size_t kInner = 257;
  const std::array<i16, 2> weights{INT16_MIN, INT16_MAX};
  const std::array<u64, 4> values{~u64{0}, 0x8000800080008000, 0x7fff7fff7fff7fff,
                                  random_values<u64>(1, 4)[0]};
  std::vector<u64> left;
  std::vector<i16> right;
  for (const u64 value : values) left.insert(left.end(), kInner, value);
  for (size_t k = 0; k < kInner; ++k) right.insert(right.end(), weights.begin(), weights.end());
  on_each_instruction_set([&] {
    for (unsigned ring = 1; ring <= 64; ++ring) {
      std::array<u64, 8> result{};
      multiply_add({1, 4, kInner, 2, ring}, left.data(), right.data(), result.data());
      for (size_t i = 0; i < result.size(); ++i) {
        CHECK(((result[i] - kInner * values[i / 2] * weights[i % 2]) & low_mask(ring)) == 0);
      }
    }
  });
}

TEST_CASE_TEMPLATE("a product of one row is exact at the ends of its range", Right, i16, u64) {
  constexpr size_t kInner = 4099;
  constexpr size_t kColumns = 16;
  for (const unsigned bits : {26, 27, 40, 52}) {
    const auto modulus = PlainModulus::with_slots(bits, 4096);
    const u64 prime = modulus.value();
    const i64 largest = std::is_same_v<Right, i16> ? INT16_MAX : static_cast<i64>(prime / 2);
    std::vector<Right> right(kInner * kColumns, static_cast<Right>(largest));
    for (size_t i = 0; i < right.size(); i += 2) right[i] = static_cast<Right>(~largest);
    for (const u64 value : {prime - 1, prime / 2, prime / 2 + 1, (u64{1} << 25) - 1}) {
      const std::vector<u64> left(kInner, value);
      std::vector<u64> expected(kColumns);
      for (size_t i = 0; i < kColumns; ++i) {
        const u64 weight = modulus.from_signed(i % 2 == 0 ? ~largest : largest);
        expected[i] = static_cast<u64>((u128{value} * weight * kInner + 1) % prime);
      }
      on_each_instruction_set([&] {
        std::vector<u64> result(kColumns, 1);
        multiply_add({1, 1, kInner, kColumns, bits}, modulus, left.data(), right.data(),
                     result.data());
        CHECK(result == expected);
      });
    }
  }
}

// The largest prime below 2^30 that has these roots: it is the first to overflow a lazy sum.
constexpr u32 kPrime = 1073692673;
constexpr size_t kDegree = 2048;

u32 over_word(u64 value) {
  return rlwe::product_mod(value, rlwe::inverse_mod(u64{1} << 32, kPrime), kPrime);
}

TEST_CASE("the pointwise product divides by the word") {
  auto a = random_residues(kDegree, kPrime, 1);
  auto b = random_residues(kDegree, kPrime, 2);
  a[0] = b[0] = kPrime - 1;
  std::vector<u32> expected(kDegree);
  for (size_t i = 0; i < kDegree; ++i) expected[i] = over_word(u64{a[i]} * b[i]);
  on_each_instruction_set([&] {
    std::vector<u32> product(kDegree);
    kernels().multiply_pointwise(rlwe::ntt_tables(kDegree, kPrime), a.data(), b.data(),
                                 product.data());
    CHECK(product == expected);
  });
}

void check_accumulation(bool shared, bool largest) {
  constexpr size_t kInputs = 100;
  constexpr size_t kOutputs = 7;
  const size_t lanes = shared ? 1 : kChunk;
  auto ciphertexts = random_residues(kInputs * 2 * kChunk, kPrime, 1);
  auto weights = random_residues(kOutputs * kInputs * lanes, kPrime, 2);
  if (largest) {
    std::ranges::fill(ciphertexts, kPrime - 1);
    std::ranges::fill(weights, kPrime - 1);
  }
  std::vector<u32> expected(kOutputs * 2 * kDegree);
  for (size_t output = 0; output < kOutputs; ++output) {
    for (size_t cell = 0; cell < 2 * kChunk; ++cell) {
      u64 sum = 0;
      for (size_t i = 0; i < kInputs; ++i) {
        sum += rlwe::product_mod(ciphertexts[2 * i * kChunk + cell],
                                 weights[(output * kInputs + i) * lanes + cell % lanes], kPrime);
      }
      expected[(2 * output + cell / kChunk) * kDegree + cell % kChunk] = over_word(sum);
    }
  }
  on_each_instruction_set([&] {
    std::vector<u32> results(expected.size());
    kernels().multiply_accumulate(rlwe::ntt_tables(kDegree, kPrime),
                                  {ciphertexts.data(), weights.data(), shared, kInputs, kOutputs,
                                   results.data(), 2 * kDegree});
    CHECK(results == expected);
  });
}

TEST_CASE("delayed reduction never overflows") {
  for (const bool shared : {false, true}) {
    for (const bool largest : {false, true}) check_accumulation(shared, largest);
  }
}

TEST_CASE("a punctured tree has every leaf but one") {
  constexpr unsigned kDepth = 5;
  constexpr size_t kLeaves = size_t{1} << kDepth;
  const Block seed{1, 2};
  const Block offset{5, 6};
  Buffer<Block> leaves(kLeaves);
  Buffer<Block> left_sums(kDepth);
  ggm::expand(seed, Block{3, 4}, offset, kDepth, leaves.data(), left_sums.data());
  for (size_t missing = 0; missing < kLeaves; ++missing) {
    std::array<u8, kDepth> sides{};
    Buffer<Block> sums(kDepth);
    for (unsigned level = 0; level < kDepth; ++level) {
      sides[level] = ~missing >> level & 1;
      sums[level] = left_sums[level] ^ (offset & spread(sides[level]));
    }
    Buffer<Block> rebuilt(kLeaves);
    REQUIRE(ggm::reconstruct(seed, sums.data(), sides.data(), kDepth, rebuilt.data()) == missing);
    rebuilt[missing] ^= offset;
    CHECK(std::memcmp(rebuilt.data(), leaves.data(), kLeaves * sizeof(Block)) == 0);
  }
}

TEST_CASE("each level of a tree, and each block of its pads, hashes under a key of its own") {
  const Block seed{0x500, 2};
  const Block first{3, 4};
  std::array<Block, 8> leaves{};
  std::array<Block, 3> sums{};
  ggm::expand(seed, first, Block{5, 6}, sums.size(), leaves.data(), sums.data());
  CHECK(same(leaves[0], hash_under(Block{0x502, 2}, hash_under(Block{0x501, 2}, first))));
  for (const u64 number : {0, 1}) {
    Block pad{};
    ggm::pads(seed, leaves.data(), 1, number, &pad);
    CHECK(same(pad, hash_under(Block{0x500 + ggm::kMaxDepth + number, 2}, leaves[0])));
  }
}

// Each row's buckets, as a set of bits.
bool halls_condition_holds(const std::vector<u32>& homes) {
  for (u32 subset = 1; subset < 1U << homes.size(); ++subset) {
    u32 reached = 0;
    for (size_t i = 0; i < homes.size(); ++i) reached |= homes[i] * (subset >> i & 1);
    if (std::popcount(reached) < std::popcount(subset)) return false;
  }
  return true;
}

TEST_CASE("ids are placed exactly when Hall's condition holds") {
  constexpr size_t kRows = 2000;
  constexpr size_t kCount = 8;
  const Buckets buckets(kRows, kCount);
  std::vector<u32> homes(kRows);
  for (size_t bucket = 0; bucket < kCount; ++bucket) {
    for (const u32 row : buckets.rows_in(bucket)) homes[row] |= 1U << bucket;
  }
  REQUIRE(std::ranges::all_of(homes, [](u32 set) { return std::popcount(set) == 3; }));
  std::set<bool> outcomes;
  for (size_t first = 0; first < kRows; first += kCount) {
    std::vector<size_t> wanted;
    for (size_t row = first; row < first + kCount; ++row) wanted.push_back(row);
    const auto served = buckets.place(wanted);
    const auto own = std::span(homes).subspan(first, kCount);
    REQUIRE(served.has_value() == halls_condition_holds({own.begin(), own.end()}));
    outcomes.insert(served.has_value());
    if (!served) continue;
    REQUIRE(std::ranges::is_permutation(*served, wanted));
    for (size_t i = 0; i < kCount; ++i) REQUIRE((homes[(*served)[i]] >> i & 1) == 1);
  }
  CHECK(outcomes.size() == 2);
}

TEST_CASE("the placement in fixed time succeeds exactly when the plain one does") {
  constexpr size_t kRows = 24;
  constexpr u32 kCount = 8;
  const Buckets buckets(kRows, kCount);
  std::set<bool> outcomes;
  for (size_t trial = 0; trial < 2000; ++trial) {
    std::vector<size_t> rows;
    std::vector<Block> keys;
    std::vector<Homes> homes;
    for (const u32 drawn : random_values<u32>(1 + trial % 12, trial)) {
      keys.push_back(Block{rows.emplace_back(drawn % kRows), 0});
      homes.push_back(buckets.homes_of(rows.back()));
    }
    const auto [places, complete] = place_secretly(keys, homes, kCount);
    REQUIRE(complete == buckets.place(rows).has_value());
    outcomes.insert(complete);
    for (size_t i = 0; complete && i < rows.size(); ++i) {
      REQUIRE(std::ranges::count(homes[i], places[i]) == 1);
      for (size_t j = 0; j < i; ++j) REQUIRE((places[i] == places[j]) == (rows[i] == rows[j]));
    }
  }
  CHECK(outcomes.size() == 2);
}

}  // namespace
}  // namespace obliq::test
