#include "primitives/ciphers.h"

#include <bit>
#include <cstring>
#include <string_view>

#include "base/parameters.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

class Aes : public Cipher {
 public:
  Aes() : Cipher(10, 16, 8, make_sbox()) {}

  u128 mix(unsigned round, u128 state) const override {
    const auto columns = std::bit_cast<std::array<u32, 4>>(state);
    std::array<u32, 4> mixed{};
    for (size_t column = 0; column < 4; ++column) {
      u32 shifted = 0;
      for (size_t row = 0; row < 4; ++row) {
        shifted |= columns[(column + row) % 4] & (u32{0xff} << (8 * row));
      }
      mixed[column] = round + 1 == rounds ? shifted : mix_column(shifted);
    }
    return std::bit_cast<u128>(mixed);
  }

  std::vector<u128> round_keys(Block key) const override {
    std::vector<u128> keys(rounds + 1);
    std::memcpy(keys.data(), expand_key(key).rounds, sizeof(simd::AesKey));
    return keys;
  }

  // The vector kernel for arbitrary blocks is a hash. It maps (x, x) to AES(x, 0) ^ (x, 0).
  void encrypt(std::span<const u128> keys, std::span<const u64> numbers,
               std::span<u128> out) const override {
    simd::AesKey key{};
    std::memcpy(&key, keys.data(), sizeof key);
    Buffer<Block> blocks(numbers.size());
    for (size_t i = 0; i < numbers.size(); ++i) blocks[i] = Block{numbers[i], numbers[i]};
    simd::kernels().circular_hash(key, blocks.data(), blocks.data(), blocks.size());
    for (size_t i = 0; i < numbers.size(); ++i)
      out[i] = std::bit_cast<u128>(blocks[i]) ^ numbers[i];
  }

 private:
  // The key schedule's first step shows the S-box of the key's last bytes.
  static std::vector<u8> make_sbox() {
    std::vector<u8> table(256);
    for (u64 x = 0; x < table.size(); ++x) {
      table[x] = static_cast<u8>(expand_key(Block{0, x << 48}).rounds[1][0] >> 8);
    }
    return table;
  }

  static u32 mix_column(u32 column) {
    const u32 pairs = column ^ std::rotr(column, 8);
    const u32 doubled = ((pairs & 0x7f7f7f7f) << 1) ^ (((pairs >> 7) & 0x01010101) * 0x1b);
    return column ^ pairs ^ std::rotr(pairs, 16) ^ doubled;
  }
};

// The matrices and constants are uniform, as the design asks, from a stream that a text seeds.
class LowMc : public Cipher {
 public:
  LowMc() : Cipher(parameters::kLowMcRounds, parameters::kLowMcBoxes, 3, make_sbox()) {
    constexpr std::string_view kSeed = "LowMC for obliq";
    Prg stream(digest_of(std::as_bytes(std::span(kSeed))));
    for (unsigned round = 0; round <= rounds; ++round) {
      key_matrices_.push_back(invertible_matrix(stream));
      constants_.push_back(round == 0 ? 0 : stream.draw<u128>(1)[0]);
      if (round > 0) layers_.push_back(tabulate(invertible_matrix(stream)));
    }
  }

  u128 mix(unsigned round, u128 state) const override {
    const Block* sums = layers_[round].data();
    Block result{};
    for (const u8 byte : std::bit_cast<std::array<u8, 16>>(state)) {
      result ^= sums[byte];
      sums += 256;
    }
    return std::bit_cast<u128>(result);
  }

  std::vector<u128> round_keys(Block key) const override {
    std::vector<u128> keys = constants_;
    for (size_t round = 0; round < keys.size(); ++round) {
      for (size_t bit = 0; bit < 128; ++bit) {
        keys[round] ^= key_matrices_[round][bit] * ((key[bit / 64] >> (bit % 64)) & 1);
      }
    }
    return keys;
  }

  // Round by round, so that one round's table stays in the cache.
  void encrypt(std::span<const u128> keys, std::span<const u64> numbers,
               std::span<u128> out) const override {
    for (size_t i = 0; i < numbers.size(); ++i) out[i] = keys[0] ^ numbers[i];
    for (unsigned round = 0; round < rounds; ++round) {
      for (u128& state : out) state = substitute(state);
      for (u128& state : out) state = LowMc::mix(round, state) ^ keys[round + 1];
    }
  }

 private:
  using Matrix = std::array<u128, 128>;  // of columns

  // All S-boxes at once: (a, b, c) becomes (a + bc, a + b + ac, a + b + c + ab).
  static u128 substitute(u128 state) {
    constexpr u128 kLowest = ((u128{1} << (3 * parameters::kLowMcBoxes)) - 1) / 7;
    const u128 a = (state >> 2) & kLowest;
    const u128 b = (state >> 1) & kLowest;
    const u128 c = state & kLowest;
    return state ^ ((b & c) << 2) ^ ((a & ~c) << 1) ^ (a | b);
  }

  static std::vector<u8> make_sbox() {
    std::vector<u8> table(8);
    for (size_t x = 0; x < table.size(); ++x) table[x] = static_cast<u8>(substitute(x));
    return table;
  }

  static bool is_invertible(Matrix matrix) {
    for (size_t column = 0; column < matrix.size(); ++column) {
      const u128 pivot = matrix[column] & (0 - matrix[column]);
      if (pivot == 0) return false;
      for (size_t later = column + 1; later < matrix.size(); ++later) {
        if ((matrix[later] & pivot) != 0) matrix[later] ^= matrix[column];
      }
    }
    return true;
  }

  static Matrix invertible_matrix(Prg& stream) {
    Matrix matrix{};
    while (!is_invertible(matrix)) stream.fill(matrix.data(), sizeof matrix);
    return matrix;
  }

  // For each byte of the state, the sum of the columns that each of its values picks.
  static Buffer<Block> tabulate(const Matrix& matrix) {
    Buffer<Block> sums(size_t{16} * 256, Block{});
    for (size_t column = 0; column < matrix.size(); ++column) {
      Block* table = &sums[column / 8 * 256];
      const size_t known = size_t{1} << (column % 8);
      for (size_t i = 0; i < known; ++i) {
        table[known + i] = table[i] ^ std::bit_cast<Block>(matrix[column]);
      }
    }
    return sums;
  }

  std::vector<Matrix> key_matrices_;
  std::vector<u128> constants_;
  std::vector<Buffer<Block>> layers_;
};

}  // namespace

const Cipher& Cipher::of(Kind kind) {
  if (kind == Kind::kAes) {
    static const auto* aes = new Aes;
    return *aes;
  }
  static const auto* low_mc = new LowMc;
  return *low_mc;
}

}  // namespace obliq
