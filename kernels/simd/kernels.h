// The hand-vectorised loops. kernels.cpp is compiled once for each instruction set, and all
// versions give the same results, so the two parties may have different processors.
#pragma once

#include "base/types.h"

namespace obliq::simd {

inline constexpr size_t kStripes = 8;

struct AesKey {
  Block rounds[11];
};

// For each tree, the sum of its leaves' pads, and the sum of each times its leaf's index.
// Block i of a leaf's pad is its circular_hash under the key seeds[tree] ^ (tweak + i, 0).
struct PadSums {
  static constexpr size_t kStrideUnit = 4;
  static constexpr size_t kMaxLeaves = 128;
  const Block* seeds;
  u64 tweak;
  const Block* leaves;  // [trees][leaves_each]
  size_t trees;
  size_t leaves_each;  // a power of two, from 2 on
  size_t blocks;       // of a pad
  size_t word_bytes;   // the sums wrap in words of 1, 2, 4 or 8 bytes
  size_t stride;       // between the sums of two trees: a multiple of kStrideUnit blocks
  Block* plain;
  Block* weighted;
};

// A prime below 2^30, and the powers of its NTT root in SEAL's bit-reversed order.
struct NttTables {
  u32 prime;
  u32 negated_inverse;   // -1/prime mod 2^32
  u32 word;              // 2^32 mod prime
  size_t lazy_products;  // that can be added to a sum below prime * 2^32 before it overflows
  size_t degree;
  const u32* roots;
  const u32* root_quotients;  // floor(root * 2^32 / prime)
  const u32* inverse_roots;
  const u32* inverse_root_quotients;
};

// The wanted coefficients of a polynomial: `runs` runs of `length`, `stride` apart.
struct Window {
  size_t first;
  size_t stride;
  size_t runs;
  size_t length;
  size_t size() const { return runs * length; }
};

inline constexpr size_t kMaxDegree = 8192;

// Coefficients that multiply_accumulate handles at once.
inline constexpr size_t kChunk = 16;

// One chunk of a matrix of plaintexts times a vector of ciphertexts, in NTT form.
struct ChunkProduct {
  const u32* ciphertexts;  // [inputs][components][kChunk]
  const u32* weights;      // [outputs][inputs], or [outputs][inputs][kChunk]; times 2^32
  bool shared_weights;     // one weight serves the whole chunk
  size_t inputs;
  size_t outputs;
  u32* results;  // component c of output o is at o * output_stride + c * degree
  size_t output_stride;
  size_t components = 2;  // or 1
};

// result += left * right, exact in the low `bits` bits and unspecified above. All are row-major.
template <class Right>
struct Gemm {
  const u64* left;
  const Right* right;
  u64* result;
  size_t rows;
  size_t inner;
  size_t columns;
  size_t stride;  // between the rows of right, and of result
  unsigned bits;
};

// result += left * right, without any wrap. A left value is a limb, from -511 to 512.
struct LimbGemm {
  static constexpr unsigned kLimbBits = 10;
  static constexpr size_t kRowUnit = 4;
  const i16* left;  // its rows are padded with a 0 to an even length
  const i16* right;
  i64* result;  // its rows have no gaps
  size_t rows;  // a multiple of kRowUnit
  size_t inner;
  size_t columns;
  size_t stride;  // between the rows of right
};

// A bit matrix has 128 rows of this many blocks.
inline constexpr size_t kTileBlocks = 16;

struct Kernels {
  AesKey (*expand_key)(Block key);
  // out[i] = AES(counter + i, nonce)
  void (*aes_counter)(const AesKey&, u64 nonce, u64 counter, Block* out, size_t count);
  // out[i] = AES(y) ^ y, for y a linear orthomorphism of in[i]
  void (*circular_hash)(const AesKey&, const Block* in, Block* out, size_t count);
  // out[i] = circular_hash(in[i]) under the key seed ^ (tweak + i, 0). `out` may be `in`.
  void (*tweaked_hash)(Block seed, u64 tweak, const Block* in, Block* out, size_t count);
  // The same of in[i], and of in[i] ^ offset.
  void (*tweaked_hash_pair)(Block seed, u64 tweak, const Block* in, Block offset, Block* plain,
                            Block* shifted, size_t count);
  // The pair, and the hash of other[i] under the same key.
  void (*tweaked_hash_triple)(Block seed, u64 tweak, const Block* in, Block offset, Block* plain,
                              Block* shifted, const Block* other, Block* other_out, size_t count);
  void (*sum_pads)(const PadSums&);
  // out[i] = circular_hash(in[i]), XOR `correction` where in[i] is odd. Unless it is null,
  // siblings[i] = out[i] ^ in[i]. `out` may be `in`.
  void (*corrected_hash)(const AesKey&, const Block* in, Block correction, Block* out,
                         Block* siblings, size_t count);
  // In GF(2^64), for each of the two words: the sum of factors[i][0] * (values[i] & mask).
  Block (*field_dot)(const Block* factors, const Block* values, Block mask, size_t count);
  // For each of `count` rows of kTileBlocks blocks, and each of two rows of keys: adds the sum of
  // the carry-less products of their words to sums[2 * row + key].
  void (*hash_rows)(const Block* rows, const Block* keys, Block* sums, size_t count);
  // Takes each pair of those sums to one block: two elements of GF(2^64).
  void (*reduce_pairs)(const Block* sums, Block* out, size_t count);
  // The BLAKE2b-256 of each column of `count` > 0 rows of kStripes words, as four such rows.
  void (*striped_digests)(const u8* rows, size_t count, u64* digests);
  // Transposes each column of blocks, as a 128 x 128 bit matrix, in place.
  void (*transpose_tile)(Block* tile);

  // out[i] = in[i] * factor modulo the prime, for a factor below it.
  void (*to_residues)(const NttTables&, const i64* in, u32 factor, u32* out, size_t count);
  // Values are below the prime before and after each of these.
  void (*ntt)(const NttTables&, u32* values);
  // `factor` multiplies the result, and includes 1/degree.
  void (*inverse_ntt)(const NttTables&, u32* values, u32 factor);
  // The same within the window. What it leaves outside is unspecified.
  void (*inverse_ntt_window)(const NttTables&, u32* values, u32 factor, const Window&);
  // The NTT of size `rows` down each column; `columns` is a multiple of kChunk.
  void (*ntt_columns)(const NttTables&, u32* values, size_t rows, size_t columns);
  // out = a * b / 2^32
  void (*multiply_pointwise)(const NttTables&, const u32* a, const u32* b, u32* out);
  void (*multiply_accumulate)(const NttTables&, const ChunkProduct&);

  void (*gemm_narrow)(const Gemm<i16>&);
  void (*gemm_wide)(const Gemm<u64>&);
  void (*gemm_limbs)(const LimbGemm&);
};

extern const Kernels portable_kernels, avx2_kernels, avx2_vaes_kernels, avx512_kernels,
    avx512_vaes_kernels;

}  // namespace obliq::simd
