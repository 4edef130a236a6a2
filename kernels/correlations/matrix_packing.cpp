#include "correlations/matrix_packing.h"

#include <cmath>

namespace obliq {
namespace {

// This many modular multiply-adds take as long as one byte of ciphertext does, all told.
constexpr double multiplications_per_byte(bool few_bytes) { return few_bytes ? 3000 : 150; }

struct Tile {
  rlwe::NoiseBudget budget;
  size_t rows;
  size_t inner;
  size_t columns;

  size_t filled(const MatrixShape& shape) const {
    return (inner - 1) * rows + std::min(rows, shape.rows);
  }
  // With one column, the wanted coefficients depend only on those that carry the message.
  size_t sent(const MatrixShape& shape) const {
    return columns == 1 ? filled(shape) : budget.degree;
  }
};

size_t even_part(size_t total, size_t largest) { return ceil_div(total, ceil_div(total, largest)); }

double cost_of(const MatrixShape& shape, const Tile& tile, bool few_bytes) {
  const auto bits = rlwe::modulus_bits(tile.budget);
  if (!bits) return INFINITY;
  const auto inputs = static_cast<double>(ceil_div(shape.inner, tile.inner));
  const auto outputs = static_cast<double>(ceil_div(shape.columns, tile.columns));
  const auto degree = static_cast<double>(tile.budget.degree);
  // An input's NTTs take their time however little of it is sent.
  const auto sent = static_cast<double>(tile.sent(shape));
  const double input_size = sent + (degree - sent) / (few_bytes ? 64 : 4);
  const double bytes = (inputs * input_size * bits->query + outputs * degree * bits->reply) / 8;
  const double multiplications = 2 * inputs * outputs * degree * std::ceil(bits->query / 28.0);
  return static_cast<double>(ceil_div(shape.rows, tile.rows)) *
         (bytes + multiplications / multiplications_per_byte(few_bytes));
}

Tile best_tile(const MatrixShape& shape, unsigned weight_bits, bool few_bytes) {
  Tile best{};
  double least = INFINITY;
  // Between 1 and a chunk of rows the encoded weights grow, which only the smallest can afford.
  const size_t next_rows = shape.rows == 2 && shape.columns == 2 ? 2 : simd::kChunk;
  for (const size_t degree : {4096, 8192}) {
    for (size_t rows = 1; rows <= degree; rows = std::max(2 * rows, next_rows)) {
      const size_t room = degree / rows;
      for (size_t most = std::min(room, shape.inner); most > 0;) {
        const size_t inner = even_part(shape.inner, most);
        const size_t columns = even_part(shape.columns, room / inner);
        const Tile tile{{degree, u64{1} << shape.ring,
                         std::ldexp(0.5, static_cast<int>(weight_bits)), shape.inner * columns},
                        rows,
                        inner,
                        columns};
        if (const double cost = cost_of(shape, tile, few_bytes); cost < least) {
          least = cost;
          best = tile;
        }
        most = inner - 1;
      }
    }
  }
  if (std::isinf(least)) throw PlanError("a matrix product is too wide for secure RLWE parameters");
  return best;
}

}  // namespace

MatrixPacking::MatrixPacking(const MatrixShape& shape, unsigned weight_bits, bool few_bytes)
    : shape_(shape), weight_bits_(weight_bits) {
  const Tile tile = best_tile(shape, weight_bits, few_bytes);
  tile_rows_ = tile.rows;
  tile_inner_ = tile.inner;
  tile_columns_ = tile.columns;
  layout_ = {.moduli = rlwe::Moduli::choose(tile.budget),
             .inputs = ceil_div(shape.inner, tile.inner),
             .outputs = ceil_div(shape.columns, tile.columns),
             .spacing = tile.rows,
             .filled = tile.filled(shape),
             .sent = tile.sent(shape),
             .window = {(tile.inner - 1) * tile.rows, tile.inner * tile.rows, tile.columns,
                        std::min(tile.rows, shape.rows)}};
}

template <class Weight>
rlwe::EncodedMatrix MatrixPacking::encode(const Weight* weights) const {
  return {layout_, [&](size_t output, size_t input, i64* coefficients) {
            const size_t inner = std::min(tile_inner_, shape_.inner - input * tile_inner_);
            const size_t columns = std::min(tile_columns_, shape_.columns - output * tile_columns_);
            for (size_t k = 0; k < inner; ++k) {
              const Weight* row =
                  weights + (input * tile_inner_ + k) * shape_.columns + output * tile_columns_;
              for (size_t c = 0; c < columns; ++c) {
                coefficients[(c + 1) * tile_inner_ - 1 - k] =
                    sign_extend(static_cast<u64>(row[c]), weight_bits_);
              }
            }
          }};
}

template rlwe::EncodedMatrix MatrixPacking::encode(const i16*) const;
template rlwe::EncodedMatrix MatrixPacking::encode(const u64*) const;

void MatrixPacking::write_query(rlwe::Querier& querier, size_t unit, const u64* left,
                                u8* query) const {
  const size_t rows = first_row(unit + 1) - first_row(unit);
  const u64 factor = rlwe::Querier::message_factor(layout_.moduli);
  const u64* block = left + first_row(unit) * shape_.inner;
  querier.write_query(
      [&](size_t input, i64* coefficients) {
        const size_t inner = std::min(tile_inner_, shape_.inner - input * tile_inner_);
        for (size_t row = 0; row < rows; ++row) {
          const u64* values = block + row * shape_.inner + input * tile_inner_;
          for (size_t k = 0; k < inner; ++k) {
            coefficients[k * tile_rows_ + row] = sign_extend(values[k] * factor, shape_.ring);
          }
        }
      },
      query);
}

void MatrixPacking::add_fractions(size_t unit, const Words& fractions, u64* result) const {
  const size_t rows = first_row(unit + 1) - first_row(unit);
  const size_t columns = shape_.columns;
  const size_t stride = layout_.window.length;
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column) {
      result[row * columns + column] += fractions[column * stride + row];
    }
  }
}

}  // namespace obliq
