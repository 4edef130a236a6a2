#include "correlations/matrix_packing.h"

#include <bit>

#include "base/threads.h"
#include "primitives/random.h"
#include "simd/dispatch.h"

namespace obliq {
namespace {

// Keeps the sums over a hostile plan's tiles far from overflow.
constexpr size_t kMostPolynomials = size_t{1} << 28;
constexpr u128 kMostPairs = u128{1} << 36;

const Tile& checked(const Tile& tile, const Products& products) {
  const auto within = [](size_t value, size_t most) { return value >= 1 && value <= most; };
  const size_t degree = tile.degree;
  bool fits = (degree == 4096 || degree == 8192) && within(tile.slots, degree) &&
              within(tile.rows, degree) && within(tile.inner, degree) &&
              within(tile.columns, degree) && within(tile.inputs, kMostPolynomials) &&
              within(tile.outputs, kMostPolynomials) && std::has_single_bit(tile.rows) &&
              tile.rows > products.span();
  const size_t used = tile.slots * tile.rows * tile.inner * tile.columns;
  fits = fits && (tile.slots > 1 ? used == degree : used <= degree) &&
         u128{tile.inputs} * tile.outputs * products.shifts.size() <= kMostPairs;
  if (!fits) throw PlanError("its tile does not fit a polynomial");
  return tile;
}

Tile whole_polynomials(const Products& products, const LinkCost& link) {
  const auto cheapest = cheapest_tile(products, false, link);
  if (!cheapest) throw PlanError("a matrix product is too wide for secure RLWE parameters");
  return cheapest->tile;
}

// Of the `width` places from `first` on, those that are below `end`.
size_t clipped(size_t first, size_t width, size_t end) {
  return std::min(width, end - std::min(end, first));
}

}  // namespace

MatrixPacking::MatrixPacking(const Products& products, const LinkCost& link)
    : MatrixPacking(products, whole_polynomials(products, link)) {}

MatrixPacking::MatrixPacking(Products products, const Tile& tile)
    : products_(std::move(products)),
      tile_(checked(tile, products_)),
      modulus_(modulus_for(products_, tile.slots)),
      transform_(modulus_, tile.slots) {
  for (const Matrices& member : products_.members) {
    first_blocks_.push_back(first_blocks_.back() + tile.blocks_of(member));
    used_columns_ = std::max(used_columns_, std::min(member.columns, tile.block_columns()));
  }
  if (u128{pages()} * strips() * tile.inputs * tile.outputs * products_.shifts.size() >
      kMostPairs) {
    throw PlanError("its products are too large");
  }
  const rlwe::NoiseBudget budget = tile.budget(products_, modulus_.value());
  if (!rlwe::modulus_bits(budget)) throw PlanError("its tile has no secure RLWE parameters");
  const size_t span = products_.span();
  layout_ = {.moduli = rlwe::Moduli::choose(budget),
             .inputs = tile.inputs,
             .outputs = tile.outputs,
             .spacing = tile.rows,
             .filled = tile.filled(products_),
             .sent = tile.sent(products_),
             .window = {(tile.inner - 1) * tile.rows + span, tile.inner * tile.rows,
                        tile.slots * tile.columns, rows_of(0)},
             .powers = products_.shifts};
  for (size_t& power : layout_.powers) power = span - power;
  message_factor_ = rlwe::Querier::message_factor(layout_.moduli);
  if (modulus_.is_prime()) {
    // Both factors leave the slot transform too large by the number of slots.
    const u64 inverse = modulus_.power(tile.slots * tile.slots, modulus_.value() - 2);
    message_factor_ = modulus_.reduce(u128{message_factor_} * inverse);
  }
}

size_t MatrixPacking::left_size(size_t member) const {
  const Matrices& own = products_.members[member];
  return own.batch * (products_.rows + products_.span()) * own.inner;
}

size_t MatrixPacking::right_size(size_t member) const {
  const Matrices& own = products_.members[member];
  return own.batch * products_.shifts.size() * own.inner * own.columns;
}

size_t MatrixPacking::result_size(size_t member) const {
  const Matrices& own = products_.members[member];
  return own.batch * products_.rows * own.columns;
}

std::vector<MatrixPacking::Block> MatrixPacking::blocks_of(size_t page) const {
  std::vector<Block> found;
  for (size_t block = page * tile_.slots; block < std::min(blocks(), (page + 1) * tile_.slots);
       ++block) {
    const auto member = static_cast<size_t>(std::ranges::upper_bound(first_blocks_, block) -
                                            first_blocks_.begin() - 1);
    const Matrices& own = products_.members[member];
    const size_t across = ceil_div(own.columns, tile_.block_columns());
    const size_t down = ceil_div(own.inner, tile_.block_inner());
    const size_t place = block - first_blocks_[member];
    found.push_back({member, place / (across * down), place / across % down * tile_.block_inner(),
                     place % across * tile_.block_columns()});
  }
  return found;
}

rlwe::EncodedMatrix MatrixPacking::encode(size_t page, std::span<const RightFactor> rights) const {
  // What is left of a member's matrix from a block's first entry on.
  struct Corner {
    RightFactor right;
    size_t first;
    size_t inner;
    size_t columns;
    size_t row_stride;
    size_t tap_stride;
  };
  const size_t taps = products_.shifts.size();
  std::vector<Corner> corners;
  for (const Block& block : blocks_of(page)) {
    const auto [batch, inner, columns] = products_.members[block.member];
    const size_t row = block.matrix * taps * inner + block.first_inner;
    corners.push_back({rights[block.member], row * columns + block.first_column,
                       inner - block.first_inner, columns - block.first_column, columns,
                       inner * columns});
  }
  const unsigned bits = products_.has_weights() ? products_.weight_bits
                        : modulus_.is_prime()   ? 64
                                                : products_.bits;
  const auto fill = [&](size_t output, size_t term, i64* out) {
    const Tile tile = tile_;
    const size_t row = term / taps * tile.inner;
    const size_t tap = term % taps;
    const size_t column = output * tile.columns;
    for (const Corner corner : corners) {
      const size_t rows = clipped(row, tile.inner, corner.inner);
      const size_t columns = clipped(column, tile.columns, corner.columns);
      const size_t first =
          corner.first + tap * corner.tap_stride + row * corner.row_stride + column;
      for (size_t c = 0; c < columns; ++c) {
        i64* last = out + (c + 1) * tile.inner - 1;
        for (size_t k = 0, at = first + c; k < rows; ++k, at += corner.row_stride) {
          *(last - k) = corner.right.narrow != nullptr ? corner.right.narrow[at]
                                                       : sign_extend(corner.right.wide[at], bits);
        }
      }
      out += tile.inner * tile.columns;
    }
  };
  if (!modulus_.is_prime()) return {layout_, fill};
  return {layout_, fill, [&](i64* values, size_t polynomials) {
            const PlainModulus modulus = modulus_;
            const size_t width = tile_.inner * tile_.columns * polynomials;
            const size_t count = tile_.slots * width;
            auto* residues = reinterpret_cast<u64*>(values);
            simd::for_each(count, [=](size_t i) { residues[i] = modulus.from_signed(values[i]); });
            transform_.to_coefficients(residues, width, width);
            simd::for_each(count, [=](size_t i) { values[i] = modulus.centred(residues[i]); });
          }};
}

// Coefficients that come from slots depend on each other. Lifting them at random makes their
// rounding errors independent, as the noise bound assumes.
void MatrixPacking::to_message(i64* coefficients) const {
  auto* residues = reinterpret_cast<u64*>(coefficients);
  if (!modulus_.is_prime()) {
    for (size_t i = 0; i < layout_.filled; ++i) {
      coefficients[i] = sign_extend(residues[i] * message_factor_, products_.bits);
    }
    return;
  }
  const PlainModulus modulus = modulus_;
  const PlainModulus::Factor factor = modulus.factor(message_factor_);
  transform_.to_coefficients(residues, tile_.rows * tile_.inner, tile_.degree / tile_.slots);
  const Words dice = Prg().draw<u64>(tile_.degree);
  for (size_t i = 0, degree = tile_.degree; i < degree; ++i) {
    const u64 value = modulus.multiply(residues[i], factor);
    const auto die = static_cast<u64>((u128{dice[i]} * modulus.value()) >> 64);
    residues[i] = value - (modulus.value() & spread((die - value) >> 63));
  }
}

void MatrixPacking::write_query(rlwe::Querier& querier, size_t page, size_t strip,
                                std::span<const Words> lefts, u8* query) const {
  const std::vector<Block> blocks = blocks_of(page);
  const size_t rows = rows_of(strip) + products_.span();
  querier.write_query(
      [&](size_t input, i64* coefficients) {
        for (size_t slot = 0; slot < blocks.size(); ++slot) {
          const Block& block = blocks[slot];
          const size_t width = products_.members[block.member].inner;
          const size_t first = block.first_inner + input * tile_.inner;
          const size_t inner = clipped(first, tile_.inner, width);
          const size_t top =
              block.matrix * (products_.rows + products_.span()) + strip * strip_rows();
          i64* out = coefficients + slot * (tile_.degree / tile_.slots);
          for (size_t row = 0; inner > 0 && row < rows; ++row) {
            const u64* values = &lefts[block.member][(top + row) * width + first];
            for (size_t k = 0; k < inner; ++k)
              out[k * tile_.rows + row] = static_cast<i64>(values[k]);
          }
        }
        to_message(coefficients);
      },
      query);
}

void MatrixPacking::add_fractions(size_t strip, const Words& fractions, u64* sums) const {
  const size_t rows = rows_of(strip);
  const size_t length = layout_.window.length;
  for (size_t column = 0; column < used_columns_; ++column) {
    const u64* output = &fractions[column / tile_.columns * layout_.window.size()];
    for (size_t slot = 0; slot < tile_.slots; ++slot, sums += rows) {
      const u64* in = output + (slot * tile_.columns + column % tile_.columns) * length;
      for (size_t row = 0; row < rows; ++row) sums[row] += in[row];
    }
  }
}

void MatrixPacking::decode(size_t strip, u64* coefficients) const {
  if (!modulus_.is_prime()) return;
  const size_t rows = rows_of(strip);
  parallel_for(used_columns_, [&](size_t column) {
    transform_.to_slots(coefficients + column * tile_.slots * rows, rows, rows);
  });
}

void MatrixPacking::add_results(size_t page, size_t strip, const u64* decoded,
                                std::span<Words> results) const {
  constexpr size_t kColumnsInALine = 8;
  const PlainModulus modulus = modulus_;
  const std::vector<Block> blocks = blocks_of(page);
  const size_t rows = rows_of(strip);
  const size_t stride = tile_.slots * rows;
  for (size_t first = 0; first < used_columns_; first += kColumnsInALine) {
    for (size_t slot = 0; slot < blocks.size(); ++slot) {
      const Block& block = blocks[slot];
      const size_t width = products_.members[block.member].columns;
      const size_t columns = clipped(block.first_column + first,
                                     std::min(kColumnsInALine, used_columns_ - first), width);
      const size_t top = block.matrix * products_.rows + strip * strip_rows();
      for (size_t row = 0; columns > 0 && row < rows; ++row) {
        const u64* in = decoded + first * stride + slot * rows + row;
        u64* out = &results[block.member][(top + row) * width + block.first_column + first];
        for (size_t c = 0; c < columns; ++c) out[c] = modulus.add(out[c], in[c * stride]);
      }
    }
  }
}

}  // namespace obliq
