// What the compiler has to know of the kernels: their limits, failure bounds and instructions.
#include "protocols/limits.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "active/memory.h"
#include "correlations/bucket_tables.h"
#include "correlations/carry.h"
#include "correlations/lpn_vole.h"
#include "correlations/one_hot.h"
#include "correlations/product_tile.h"
#include "executor/schedule.h"
#include "primitives/failure_bounds.h"
#include "protocols/key_table.h"
#include "protocols/scatter.h"
#include "rlwe/selection.h"

namespace py = pybind11;

namespace obliq {
namespace {

void bind_sizes(py::module_ sizes) {
  const std::map<const char*, size_t> all{
      {"MAX_RING", limits::kRing},
      {"MAX_MATRIX_RING", Products::kMaxBits},
      {"PRIME_CLOSENESS_BITS", Products::kClosenessBits},
      {"SHARED_PRIME_CLOSENESS_BITS", Products::kSharedClosenessBits},
      {"MAX_REGISTER_SIZE", Register::kMaxSize},
      {"NARROW_WEIGHT_BITS", limits::kNarrowWeightBits},
      {"MAX_TABLE_BITS", OneHot::kMaxBits},
      {"MAX_SPLINE_DEGREE", limits::kSplineDegree},
      {"MAX_BLOCK_BITS", Carry::kMaxBits},
      {"MAX_JOINED_BLOCKS", limits::kJoinedBlocks},
      {"LPN_ROW_STEP", LpnVole::kRowStep},
      {"FABLE_SLOTS", limits::kFableSlots},
      {"MAX_SHARED_IDS", limits::kSharedIds},
      {"MAX_SHARED_ROWS", size_t{1} << limits::kSharedIdBits},
      {"MAX_SHARED_BUCKETS", limits::kSharedBuckets},
      {"SELECTION_SLOTS", rlwe::Selection::kDegree},
      {"MAX_DIGIT_BITS", rlwe::Selection::kMaxBits},
      {"KEY_LIMBS", kKeyLimbs},
      {"KEY_SLOTS", KeyLayout::kDegree},
      {"KEY_SLAB", KeyLayout::kSlab},
      {"KEY_TAG_SLOTS", parameters::kTagSlots},
      {"MAX_KEY_CELLS", limits::kKeyCells},
      {"MEMORY_KEY_WORDS", limits::kMemoryKeyWords},
      {"MAX_SCATTERED_ROWS", kMaxScatteredRows},
      {"MAX_CHECKED_ACCESSES", active::Accesses::kMaxCount},
      {"MAX_CHECKED_ROWS", size_t{1} << active::Accesses::kMaxIndexBits},
      {"EXCHANGE_OVERHEAD_BYTES", transport::kExchangeOverhead},
  };
  for (const auto& [name, value] : all) sizes.attr(name) = value;
}

void bind_failure_bounds(py::module_ bounds) {
  bounds.attr("OF_A_QUERY") = parameters::kQueryFailure;
  bounds.attr("OF_A_TAG") = parameters::kTagFailure;
  bounds.attr("OF_A_KEY") = parameters::kOverflowPerKey;
  bounds.def("distinct_homes", &failure::distinct_homes);
  bounds.def("parted_homes", &failure::parted_homes);
  bounds.def("largest_load", &failure::largest_load);
  bounds.def("overflow", [](u32 ids, u32 rows, u32 buckets, u32 positions) {
    return Hashing{Cipher::Kind{}, rows, ids, buckets, std::min(ids, 3U), positions}.overflow();
  });
  bounds.def("sparse_overflow", [](u32 ids, u32 rows, u32 buckets, u32 positions) {
    return Hashing{Cipher::Kind{}, rows, 0, buckets, std::min(ids, 3U), positions}.overflow();
  });
  bounds.def("dependent_keys", [](size_t keys, size_t buckets, size_t partitions, size_t cells) {
    return KeyLayout{0, buckets, partitions, cells}.failure(keys);
  });
}

// Gives the sizes of the tile and its price, or None.
py::object priced_tile(const std::vector<std::array<size_t, 3>>& members, size_t rows,
                       unsigned bits, unsigned weight_bits, bool both_query,
                       const std::vector<size_t>& shifts, bool slots, bool cached, bool few_bytes) {
  Products products{{}, rows, bits, weight_bits, {true, both_query}, shifts, cached};
  for (const auto& [batch, inner, columns] : members) {
    require(batch > 0 && inner > 0 && columns > 0, "a matrix is empty");
    products.members.push_back({batch, inner, columns});
  }
  require(
      !members.empty() && !shifts.empty() && rows > 0 && bits >= 1 && bits <= Products::kMaxBits,
      "these products have no tile");
  const auto found = cheapest_tile(products, slots, link_cost(few_bytes));
  if (!found) return py::none();
  const Tile& tile = found->tile;
  return py::make_tuple(py::make_tuple(tile.degree, tile.slots, tile.rows, tile.inner, tile.columns,
                                       tile.inputs, tile.outputs),
                        found->price);
}

void bind_costs(py::module_ costs) {
  py::class_<LinkCost>(costs, "LinkCost")
      .def_readonly("byte", &LinkCost::byte)
      .def_readonly("round", &LinkCost::round)
      .def_readonly("work", &LinkCost::work)
      .def_readonly("ot", &LinkCost::ot);
  costs.def(
      "of_link", [](bool few_bytes) { return link_cost(few_bytes); }, py::kw_only(),
      py::arg("few_bytes"));
  costs.def("cheapest_tile", &priced_tile, py::arg("members"), py::kw_only(), py::arg("rows"),
            py::arg("bits"), py::arg("weight_bits"), py::arg("both_query"), py::arg("shifts"),
            py::arg("slots"), py::arg("cached") = false, py::arg("few_bytes"));
}

}  // namespace

void bind_limits(py::module_& module) {
  bind_sizes(module.def_submodule("limits"));
  bind_costs(module.def_submodule("costs"));
  bind_failure_bounds(module.def_submodule("failure"));
  std::map<std::string, std::vector<std::string>> attributes;
  for (const auto& [name, definition] : instruction_set()) attributes[name] = definition.attributes;
  module.attr("INSTRUCTIONS") = attributes;
}

}  // namespace obliq
