#include "primitives/matrix.h"

#include <algorithm>

#include "base/threads.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

void gemm(const simd::Gemm<i16>& product) { simd::kernels().gemm_narrow(product); }
void gemm(const simd::Gemm<u64>& product) { simd::kernels().gemm_wide(product); }

}  // namespace

template <class Right>
void multiply_add(const MatrixShape& shape, const u64* left, const Right* right, u64* result) {
  constexpr size_t kRows = 64;
  constexpr size_t kColumns = 384;
  constexpr size_t kWorkPerTask = size_t{1} << 20;
  const size_t row_tiles = ceil_div(shape.rows, kRows);
  const size_t column_tiles = ceil_div(shape.columns, kColumns);
  const size_t tiles = shape.batch * row_tiles * column_tiles;
  const size_t per_task = ceil_div(
      kWorkPerTask, std::min(kRows, shape.rows) * shape.inner * std::min(kColumns, shape.columns));
  parallel_for(ceil_div(tiles, per_task), [&](size_t task) {
    for (size_t tile = task * per_task; tile < std::min(tiles, (task + 1) * per_task); ++tile) {
      const size_t matrix = tile / (row_tiles * column_tiles);
      const size_t row = tile / column_tiles % row_tiles * kRows;
      const size_t column = tile % column_tiles * kColumns;
      gemm(simd::Gemm<Right>{left + (matrix * shape.rows + row) * shape.inner,
                             right + matrix * shape.inner * shape.columns + column,
                             result + (matrix * shape.rows + row) * shape.columns + column,
                             std::min(kRows, shape.rows - row), shape.inner,
                             std::min(kColumns, shape.columns - column), shape.columns,
                             shape.ring});
    }
  });
}

template void multiply_add(const MatrixShape&, const u64*, const i16*, u64*);
template void multiply_add(const MatrixShape&, const u64*, const u64*, u64*);

}  // namespace obliq
