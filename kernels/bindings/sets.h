// The encoded set of `obliq psi`. It is a header, since each file of bindings compiles slowly.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "protocols/set_table.h"

namespace obliq {

inline void bind_sets(pybind11::module_ sets) {
  namespace py = pybind11;
  using Shorts = py::array_t<i16, py::array::c_style>;
  sets.attr("PRIME") = SetLayout::kPrime;
  sets.attr("SLOTS") = SetLayout::kSlots;
  sets.attr("TAGS") = SetLayout::kTags;
  sets.attr("ENTRY_BITS") = SetLayout::kEntryBits;

  const auto make = [](size_t capacity, size_t groups, size_t ways, size_t cells, size_t columns) {
    const SetLayout layout{capacity, groups, ways, cells, columns};
    layout.validate();
    return layout;
  };
  const auto ciphertext_bytes = [](const SetLayout& self) {
    const rlwe::Layout product = self.product();
    return std::pair(product.query_bytes() / product.inputs, product.moduli.reply_bytes());
  };
  const auto encode = [](const SetLayout& self, const Shorts& keys, const Shorts& rows,
                         const std::optional<Shorts>& changed, Shorts table,
                         const py::function& progress) {
    const auto view = [](const Shorts& array) {
      return std::span(array.data(), static_cast<size_t>(array.size()));
    };
    const std::span all_keys = view(keys);
    const std::span all_rows = view(rows);
    const auto some_keys = changed ? std::optional(view(*changed)) : std::nullopt;
    const std::span cells(table.mutable_data(), view(table).size());
    const py::gil_scoped_release release;
    return self.encode(all_keys, all_rows, some_keys, cells, [&](double fraction) {
      const py::gil_scoped_acquire acquire;
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      progress(fraction);
    });
  };
  py::class_<SetLayout>(sets, "Layout")
      .def(py::init(make))
      .def_property_readonly("size", &SetLayout::size)
      .def_property_readonly("failure", &SetLayout::failure)
      .def_property_readonly("ciphertext_bytes", ciphertext_bytes)
      .def("encode", encode, py::arg("keys"), py::arg("rows"), py::arg("changed"),
           py::arg("table").noconvert(), py::arg("progress"));
}

}  // namespace obliq
