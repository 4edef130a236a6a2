#include "correlations/product_tile.h"

#include <cmath>
#include <map>
#include <set>

namespace obliq {
namespace {

constexpr std::array<size_t, 2> kDegrees{4096, 8192};
constexpr size_t kPrimeBits = 30;

size_t even_part(size_t total, size_t largest) { return ceil_div(total, ceil_div(total, largest)); }

PlainModulus close_prime(unsigned bits, size_t slots, unsigned closeness_bits) {
  const PlainModulus prime = PlainModulus::with_slots(bits, slots);
  const u64 top = u64{1} << bits;
  if (top - prime.value() > top >> closeness_bits) {
    throw PlanError("the modulus is too small for so many slots");
  }
  return prime;
}

class Search {
 public:
  Search(const Products& products, const LinkCost& link) : products_(products), link_(link) {
    for (const Matrices& member : products.members) {
      shapes_[{member.inner, member.columns}] += member.batch;
    }
  }

  std::optional<PricedTile> best(bool with_slots) && {
    // Between 1 and a chunk of rows the encoded weights grow, which only the smallest can afford.
    const bool is_tiny = products_.rows == 2 && products_.members.front().columns == 2;
    for (const size_t degree : kDegrees) {
      for (size_t rows = 1; rows <= degree; rows = std::max(2 * rows, is_tiny ? 2 : simd::kChunk)) {
        if (rows <= products_.span()) continue;
        with_slots ? try_slots(degree, rows) : try_whole_polynomials(degree, rows);
      }
    }
    return best_;
  }

 private:
  void try_whole_polynomials(size_t degree, size_t rows) {
    const Matrices& member = products_.members.front();
    const size_t room = degree / rows;
    for (size_t most = std::min(room, member.inner); most > 0;) {
      const size_t inner = even_part(member.inner, most);
      const size_t columns = even_part(member.columns, room / inner);
      consider({degree, 1, rows, inner, columns, ceil_div(member.inner, inner),
                ceil_div(member.columns, columns)});
      most = inner - 1;
    }
  }

  void try_slots(size_t degree, size_t rows) {
    if (rows >= 2 * (products_.rows + products_.span()) && rows > simd::kChunk) return;
    std::set<size_t> depths;
    std::set<size_t> widths;
    for (const auto& [shape, batch] : shapes_) {
      for (size_t parts = 1; parts <= 4; ++parts) {
        depths.insert(ceil_div(shape.first, parts));
        widths.insert(ceil_div(shape.second, parts));
      }
    }
    for (size_t inner = 1; 2 * rows * inner <= degree; inner *= 2) {
      for (size_t columns = 1; 2 * rows * inner * columns <= degree; columns *= 2) {
        for (const size_t depth : depths) {
          for (const size_t width : widths) {
            if (inner >= 2 * depth || columns >= 2 * width) continue;
            consider({degree, degree / (rows * inner * columns), rows, inner, columns,
                      ceil_div(depth, inner), ceil_div(width, columns)});
          }
        }
      }
    }
  }

  void consider(const Tile& tile) {
    const double price = price_of(tile);
    if (price >= (best_ ? best_->price : INFINITY)) return;
    try {
      const u64 modulus = modulus_for(products_, tile.slots).value();
      if (rlwe::modulus_bits(tile.budget(products_, modulus))) best_ = {tile, price};
    } catch (const PlanError&) {
      return;
    }
  }

  double price_of(const Tile& tile) const {
    const u64 modulus = (u64{1} << products_.bits) - (tile.slots > 1 ? 1 : 0);
    const auto bits = rlwe::modulus_bits(tile.budget(products_, modulus));
    if (!bits) return INFINITY;
    const auto real = [](size_t count) { return static_cast<double>(count); };
    size_t blocks = 0;
    double opened = 0;
    for (const auto& [shape, batch] : shapes_) {
      blocks += tile.blocks_of({batch, shape.first, shape.second});
      const size_t others = products_.has_weights() ? 0 : shape.second;
      opened += real(batch * shape.first) * real(products_.rows + products_.span() + others);
    }
    const double pages = real(ceil_div(blocks, tile.slots));
    const double strips = real(ceil_div(products_.rows, tile.rows - products_.span()));
    const double queriers = real(count_of(products_.queriers));
    const double secrets = products_.has_weights() ? strips : 1;
    const double replies = products_.has_weights() ? pages : pages * strips;
    const double columns =
        real(tile.slots > 1 ? tile.block_columns() : products_.members.front().columns);
    const double carries = pages * real(tile.slots * products_.rows) * columns;

    const double query_words =
        pages * strips * real(tile.inputs * tile.sent(products_)) + secrets * real(tile.degree);
    const double sent_bits = queriers * (query_words * bits->query +
                                         replies * real(tile.outputs * tile.degree) * bits->reply +
                                         opened * products_.bits) +
                             carries * (products_.bits + 1);
    const double work =
        queriers * pages * strips * real(tile.work(products_, ceil_div(bits->query, kPrimeBits)));
    return link_.byte * sent_bits / 8 + link_.ot * carries +
           link_.work * LinkCost::kMultiplicationWork * work;
  }

  const Products& products_;
  const LinkCost& link_;
  std::map<std::pair<size_t, size_t>, size_t> shapes_;  // the matrices of each inner and columns
  std::optional<PricedTile> best_;
};

}  // namespace

// In slots every coefficient of a right factor is as large as the prime.
rlwe::NoiseBudget Tile::budget(const Products& products, u64 modulus) const {
  const bool is_narrow = slots == 1 && products.has_weights();
  const auto bits = static_cast<int>(is_narrow ? products.weight_bits : products.bits);
  return {degree, modulus, std::ldexp(0.5, bits),
          products.shifts.size() * block_inner() * columns * slots, true};
}

size_t Tile::work(const Products& products, size_t primes) const {
  // For each coefficient: an NTT with the passes around it, and the stages of a slot transform.
  constexpr size_t kTransform = 48;
  constexpr size_t kSlotTransform = 128;
  // A weight that serves one product alone waits for the memory.
  constexpr size_t kUnsharedProduct = 5;
  const size_t terms = inputs * products.shifts.size();
  const size_t pairs = terms * outputs * primes;
  size_t each = pairs * (rows < simd::kChunk ? kUnsharedProduct : 1) +
                kTransform * (2 * inputs * primes + outputs * (primes + 2)) + 8 * terms * primes;
  if (!products.has_weights()) {
    each += pairs + kTransform * (pairs / rows + outputs * (2 * primes + 2));
  }
  if (slots > 1) {
    each += kSlotTransform * (inputs + 2 * outputs / inner);
    each += products.has_weights() ? 0 : kSlotTransform * inputs * outputs / rows;
  }
  return each * degree;
}

std::optional<PricedTile> cheapest_tile(const Products& products, bool with_slots,
                                        const LinkCost& link) {
  return Search(products, link).best(with_slots);
}

PlainModulus modulus_for(const Products& products, size_t slots) {
  if (products.is_cached && slots == 1) throw PlanError("cached factors need a tile with slots");
  if (products.is_cached) return prime_of_caches(products.bits);
  if (slots == 1) return PlainModulus(products.bits);
  if (products.weight_bits > products.bits) throw PlanError("the modulus is below the weights");
  return close_prime(products.bits, slots, products.closeness_bits());
}

PlainModulus prime_of_caches(unsigned bits) {
  return close_prime(bits, kDegrees.back(), Products::kSharedClosenessBits);
}

}  // namespace obliq
