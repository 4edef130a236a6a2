// Compiled once for each instruction set, with OBLIQ_KERNELS naming the table.
#include "simd/kernels.h"

#include "simd/aes.h"
#include "simd/binary_field.h"
#include "simd/gemm.h"
#include "simd/hashes.h"
#include "simd/narrow_gemm.h"
#include "simd/ntt.h"
#include "simd/point_function.h"
#include "simd/striped_digest.h"

namespace obliq::simd {

const Kernels OBLIQ_KERNELS{
    .expand_key = expand_key,
    .aes_counter = aes_counter,
    .circular_hash = circular_hash,
    .tweaked_hash = tweaked_hash,
    .tweaked_hash_pair = tweaked_hash_pair,
    .tweaked_hash_triple = tweaked_hash_triple,
    .sum_pads = sum_pads,
    .corrected_hash = corrected_hash,
    .field_dot = field_dot,
    .hash_rows = hash_rows,
    .reduce_pairs = reduce_pairs,
    .striped_digests = striped_digests,
    .transpose_tile = transpose_tile,
    .to_residues = to_residues,
    .ntt = ntt,
    .inverse_ntt = inverse_ntt,
    .inverse_ntt_window = inverse_ntt_window,
    .ntt_columns = ntt_columns,
    .multiply_pointwise = multiply_pointwise,
    .multiply_accumulate = multiply_accumulate,
    .gemm_narrow = gemm_narrow,
    .gemm_wide = gemm<u64>,
    .gemm_limbs = gemm_limbs,
};

}  // namespace obliq::simd
