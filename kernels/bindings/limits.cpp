// What the compiler has to know of the kernels: their limits, failure bounds and instructions.
#include "protocols/limits.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "active/memory.h"
#include "correlations/bucket_tables.h"
#include "correlations/lpn_vole.h"
#include "correlations/matrix_packing.h"
#include "correlations/one_hot.h"
#include "executor/schedule.h"
#include "primitives/failure_bounds.h"
#include "protocols/key_table.h"
#include "rlwe/selection.h"

namespace py = pybind11;

namespace obliq {
namespace {

void bind_sizes(py::module_ sizes) {
  const std::map<const char*, size_t> all{
      {"MAX_RING", limits::kRing},
      {"MAX_MATRIX_RING", MatrixPacking::kMaxRing},
      {"MAX_REGISTER_SIZE", Register::kMaxSize},
      {"NARROW_WEIGHT_BITS", limits::kNarrowWeightBits},
      {"MAX_TABLE_BITS", OneHot::kMaxBits},
      {"MAX_SPLINE_DEGREE", limits::kSplineDegree},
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
  bounds.def("dependent_keys", [](size_t keys, size_t buckets, size_t partitions, size_t cells) {
    return KeyLayout{0, buckets, partitions, cells}.failure(keys);
  });
}

}  // namespace

void bind_limits(py::module_& module) {
  bind_sizes(module.def_submodule("limits"));
  bind_failure_bounds(module.def_submodule("failure"));
  std::map<std::string, std::vector<std::string>> attributes;
  for (const auto& [name, definition] : instruction_set()) attributes[name] = definition.attributes;
  module.attr("INSTRUCTIONS") = attributes;
}

}  // namespace obliq
