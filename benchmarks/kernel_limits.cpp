// Each hot kernel against what one core of this machine can do at best. Prints JSON.
//
// A limit is measured too: the kernel's scarcest instruction alone, on registers, or a bare pass
// over memory.
#include <chrono>
#include <cstdio>
#include <cstring>

#include "primitives/random.h"
#include "rlwe/ring.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

using simd::kChunk;
using simd::Level;

// The best of many short trials, since interruptions only ever slow one down.
template <class Body>
double per_second(size_t work, Body body) {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (int trial = 0; trial < 5; ++trial) {
    const auto start = Clock::now();
    std::chrono::duration<double> elapsed{};
    size_t done = 0;
    for (; elapsed < std::chrono::milliseconds(10); elapsed = Clock::now() - start) {
      for (int i = 0; i < 4; ++i, done += work) body();
    }
    best = std::max(best, static_cast<double>(done) / elapsed.count());
  }
  return best;
}

// Twelve independent chains hide each instruction's latency. In assembly, so that no compiler can
// shorten them; `\r` is the chain's register.
constexpr size_t kChains = 12;
constexpr size_t kSteps = 2000;
#define OBLIQ_PEAK(instruction)                                                                  \
  per_second(kChains* kSteps, [] {                                                               \
    for (size_t step = 0; step < kSteps; ++step) {                                               \
      asm volatile(".irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction "\n.endr" ::                 \
                       : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                         "xmm9", "xmm10", "xmm11");                                              \
    }                                                                                            \
    asm volatile("vzeroupper");                                                                  \
  })

double aes_limit() {
  constexpr double kRounds = 10;
  if (simd::level() == Level::kAvx512Vaes) {
    return 4 * OBLIQ_PEAK("vaesenc %%zmm12, %%zmm\\r, %%zmm\\r") / kRounds;
  }
  if (simd::level() == Level::kAvx2Vaes) {
    return 2 * OBLIQ_PEAK("vaesenc %%ymm12, %%ymm\\r, %%ymm\\r") / kRounds;
  }
  return OBLIQ_PEAK("vaesenc %%xmm12, %%xmm\\r, %%xmm\\r") / kRounds;
}

// Products of 32 by 32 bits to 64.
double multiply_limit() {
  if (simd::level() < Level::kAvx512) return 4 * OBLIQ_PEAK("vpmuludq %%ymm12, %%ymm\\r, %%ymm\\r");
  return 8 * OBLIQ_PEAK("vpmuludq %%zmm12, %%zmm\\r, %%zmm\\r");
}

// Without IFMA a 52-bit product takes five of 16 bits.
double wide_multiply_limit() {
  constexpr double kLimbs = 5;
  if (simd::level() < Level::kAvx512)
    return 16 * OBLIQ_PEAK("vpmaddwd %%ymm12, %%ymm\\r, %%ymm\\r") / kLimbs;
  if (simd::level() == Level::kAvx512)
    return 32 * OBLIQ_PEAK("vpmaddwd %%zmm12, %%zmm\\r, %%zmm\\r") / kLimbs;
  return 8 * OBLIQ_PEAK("vpmadd52luq %%zmm12, %%zmm13, %%zmm\\r");
}

double copy_limit(size_t bytes) {
  Bytes memory(2 * bytes, 1);
  return per_second(bytes, [&] {
    std::memcpy(memory.data(), memory.data() + bytes, bytes);
    asm volatile("" : : "r"(memory.data()) : "memory");
  });
}

double read_limit(const Buffer<u32>& memory) {
  return per_second(memory.size() * sizeof(u32), [&] {
    simd::vectorised([in = memory.data(), size = memory.size()] {
      u32 sum = 0;
      for (size_t i = 0; i < size; ++i) sum ^= in[i];
      asm volatile("" : : "r"(sum) : "memory");
    });
  });
}

struct Row {
  const char* kernel;
  const char* unit;
  double rate;
  double limit;
};

void measure_symmetric(std::vector<Row>& rows) {
  constexpr size_t kBlocks = 128 * simd::kTileBlocks;
  constexpr size_t kBytes = kBlocks * sizeof(Block);
  const simd::Kernels& path = simd::kernels();
  const simd::AesKey key = expand_key(os_random_block());
  Buffer<Block> blocks = Prg().draw<Block>(kBlocks);
  Block* data = blocks.data();
  const double limit = aes_limit();
  rows.push_back({"AES, counter mode", "AES blocks",
                  per_second(kBlocks, [&] { path.aes_counter(key, 0, 0, data, kBlocks); }), limit});
  rows.push_back(
      {"OT hash, a key schedule and a block each", "AES blocks",
       per_second(2 * kBlocks, [&] { path.tweaked_hash(key.rounds[0], 0, data, data, kBlocks); }),
       limit});
  rows.push_back({"bit transpose", "bytes copied in cache",
                  per_second(kBytes, [&] { path.transpose_tile(data); }), copy_limit(kBytes)});
}

constexpr size_t kDegreeBits = 12;
constexpr size_t kDegree = size_t{1} << kDegreeBits;
constexpr u32 kPrime = 268369921;

void measure_ntt(std::vector<Row>& rows) {
  // Each butterfly has one product for the quotient, and two low ones at twice the lanes.
  constexpr size_t kProducts = 2 * kDegreeBits * kDegree / 2;
  const auto& tables = rlwe::ntt_tables(kDegree, kPrime);
  Buffer<u32> values(kDegree, 1);
  rows.push_back({"NTT of degree 4096", "32-bit products",
                  per_second(kProducts, [&] { simd::kernels().ntt(tables, values.data()); }),
                  multiply_limit()});
}

void measure_accumulation(std::vector<Row>& rows) {
  constexpr size_t kInputs = 96;
  constexpr size_t kOutputs = 48;
  constexpr size_t kWeights = kInputs * kOutputs * kChunk;
  constexpr size_t kStride = 2 * kDegree + kChunk;
  const auto& tables = rlwe::ntt_tables(kDegree, kPrime);
  const Buffer<u32> ciphertexts(2 * kInputs * kChunk, 1);
  const Buffer<u32> weights(1024 * kWeights, 1);  // 300 MB: more than the caches hold
  Buffer<u32> results(kOutputs * kStride);
  const auto accumulate = [&](size_t first, bool shared) {
    simd::kernels().multiply_accumulate(tables, {ciphertexts.data(), &weights[first], shared,
                                                 kInputs, kOutputs, results.data(), kStride});
  };
  rows.push_back({"multiply-accumulate, a linear layer", "32-bit products",
                  per_second(2 * kWeights, [&] { accumulate(0, true); }), multiply_limit()});
  const double streamed = per_second(weights.size() * sizeof(u32), [&] {
    for (size_t first = 0; first < weights.size(); first += kWeights) accumulate(first, false);
  });
  rows.push_back({"multiply-accumulate, an embedding table", "bytes read from memory", streamed,
                  read_limit(weights)});
}

void measure_gemm(std::vector<Row>& rows) {
  constexpr size_t kRows = 32;
  constexpr size_t kWidth = 768;
  const auto left = Prg().draw<u64>(kRows * kWidth);
  const auto right = Prg().draw<i16>(kWidth * kWidth);
  Words result(kRows * kWidth, 0);
  const simd::Gemm<i16> product{left.data(), right.data(), result.data(), kRows,
                                kWidth,      kWidth,       kWidth,        52};
  rows.push_back(
      {"GEMM, 32 x 768 x 768", "52-bit multiply-adds",
       per_second(kRows * kWidth * kWidth, [&] { simd::kernels().gemm_narrow(product); }),
       wide_multiply_limit()});
}

// In several passes, since the clock rate drifts between a kernel's trials and its limit's.
std::vector<Row> measure_all() {
  std::vector<Row> best;
  for (int pass = 0; pass < 4; ++pass) {
    std::vector<Row> rows;
    measure_symmetric(rows);
    measure_ntt(rows);
    measure_accumulation(rows);
    measure_gemm(rows);
    for (size_t i = 0; i < best.size(); ++i) {
      rows[i].rate = std::max(rows[i].rate, best[i].rate);
      rows[i].limit = std::max(rows[i].limit, best[i].limit);
    }
    best = std::move(rows);
  }
  return best;
}

}  // namespace
}  // namespace obliq

int main() {
  using namespace obliq;
  if (simd::level() == Level::kPortable) {
    std::fputs("Measuring the limits needs a processor with AVX2 and AES-NI.\n", stderr);
    return 1;
  }
  const std::vector<Row> rows = measure_all();
  const char* separator = "[";
  for (const Row& row : rows) {
    std::printf(R"(%s{"kernel": "%s", "unit": "%s", "rate": %.4g, "limit": %.4g})",
                std::exchange(separator, ",\n "), row.kernel, row.unit, row.rate, row.limit);
  }
  std::puts("]");
}
