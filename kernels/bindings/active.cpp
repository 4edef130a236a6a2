// Dual execution's part of the Python module. core/_kernels.pyi describes it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "active/circuit.h"
#include "active/memory.h"

PYBIND11_MAKE_OPAQUE(obliq::active::Wires)

namespace py = pybind11;

namespace obliq {
namespace {

using active::Authenticator;
using active::Party;
using active::Wires;
using Released = py::call_guard<py::gil_scoped_release>;

// An array or a table, and the party whose steps use it.
template <class Entries>
struct Held {
  Party& party;
  std::unique_ptr<Entries> entries;

  template <class Body>
  auto step(Body body) {
    return party.step([&] { return entries->most_bytes(); },
                      [&](Authenticator& /*authenticator*/) { return body(*entries); });
  }
  Wires read(const Wires& address) {
    return step([&](Entries& held) { return held.read(address); });
  }
};
using HeldArray = Held<active::Array>;
using HeldTable = Held<active::Table>;

// A step in which the peer sends this many bytes, besides what this many input bits take.
template <class Body>
auto step(Party& party, size_t bytes, size_t bits, Body body) {
  if (bits > active::kMaxWires) throw PlanError("a step takes at most 4,194,304 bits; split it");
  return party.step([=] { return bytes + Authenticator::most_bytes(bits); }, body);
}

Role role_of(bool server) { return server ? Role::kServer : Role::kClient; }

active::Bits bits_of(std::string_view packed, size_t count) {
  if (packed.size() != packed_bytes(count, 1)) {
    throw PlanError(std::to_string(count) + " bits do not fill " + std::to_string(packed.size()) +
                    " bytes");
  }
  active::Bits bits;
  active::append_bits(bits, packed.data(), count);
  return bits;
}

// The class of a party, with what every one has.
template <class AnyParty>
py::class_<AnyParty> bind_party(py::module_& module, const char* name) {
  return py::class_<AnyParty>(module, name)
      .def(py::init([](int socket, bool server, double timeout) {
             if (!(timeout > 0)) throw std::invalid_argument("the timeout must be positive");
             return std::make_unique<AnyParty>(std::make_unique<transport::SocketStream>(socket),
                                               role_of(server), transport::Seconds(timeout));
           }),
           py::arg("fd"), py::kw_only(), py::arg("server"), py::arg("timeout"))
      .def(
          "setup",
          [](AnyParty& self) {
            self.setup();
            return self.take_traffic();
          },
          Released());
}

void bind_wires(py::module_& module) {
  py::class_<Wires>(module, "Wires")
      .def("__len__", [](const Wires& self) { return self.size(); })
      .def("__getitem__",
           [](const Wires& self, const py::slice& slice) {
             py::ssize_t start = 0;
             py::ssize_t stop = 0;
             py::ssize_t stride = 0;
             py::ssize_t count = 0;
             if (!slice.compute(std::ssize(self), &start, &stop, &stride, &count)) {
               throw py::error_already_set();
             }
             Wires part;
             for (py::ssize_t i = 0; i < count; ++i) part.push_back(self[start + i * stride]);
             return part;
           })
      .def("__add__", [](const Wires& low, const Wires& high) { return active::joined(low, high); })
      .def("__xor__", [](const Wires& a, const Wires& b) {
        if (a.size() != b.size()) throw PlanError("an XOR takes as many wires on each side");
        return active::added(a, b);
      });
  py::class_<active::Circuit>(module, "Circuit")
      .def(py::init<size_t, const std::vector<u32>&, const std::vector<u32>&>())
      .def_property_readonly("ands", &active::Circuit::ands);
}

void bind_arrays(py::module_& module) {
  using active::Array;
  using active::Table;
  py::class_<HeldArray>(module, "CheckedArray")
      .def(py::init([](Party& party, unsigned index_bits, size_t bits, size_t period) {
             const py::gil_scoped_release released;
             return HeldArray{party, step(party, 0, 0, [&](Authenticator& authenticator) {
                                return Array::create(authenticator, index_bits, bits, period);
                              })};
           }),
           py::keep_alive<1, 2>())
      .def(
          "store",
          [](HeldArray& self, size_t first, const Wires& entries) {
            self.step([&](Array& array) { array.store(first, entries); });
          },
          Released())
      .def(
          "load",
          [](HeldArray& self, size_t first, size_t count) {
            return self.step([&](Array& array) { return array.load(first, count); });
          },
          Released())
      .def("read", &HeldArray::read, Released())
      .def(
          "write_back",
          [](HeldArray& self, const Wires& value) {
            self.step([&](Array& array) { array.write_back(value); });
          },
          Released());
  py::class_<HeldTable>(module, "CheckedTable")
      .def(py::init([](Party& party, bool of_server, std::string_view entries, unsigned index_bits,
                       size_t bits) {
             const py::gil_scoped_release released;
             const std::span bytes(reinterpret_cast<const u8*>(entries.data()), entries.size());
             const auto make = [&](Authenticator& authenticator) {
               return std::make_unique<Table>(authenticator, role_of(of_server), bytes, index_bits,
                                              bits);
             };
             const size_t sent = Table::bytes_for(index_bits, bits) + Table::most_bytes();
             return HeldTable{party, step(party, sent, 0, make)};
           }),
           py::keep_alive<1, 2>())
      .def("read", &HeldTable::read, Released());
}

void bind_steps(py::class_<Party> party) {
  party.def("take_traffic", &Party::take_traffic, Released())
      .def(
          "constant",
          [](Party& self, std::string_view packed, size_t count) {
            return step(self, 0, count, [&](Authenticator& authenticator) {
              return authenticator.constant(bits_of(packed, count));
            });
          },
          Released())
      .def(
          "input",
          [](Party& self, bool of_server, std::string_view packed, size_t count) {
            const Role owner = role_of(of_server);
            return step(self, 0, count, [&](Authenticator& authenticator) {
              return authenticator.input_of(
                  owner, bits_of(packed, owner == self.role() ? count : 0), count);
            });
          },
          Released())
      .def(
          "evaluate",
          [](Party& self, const active::Circuit& circuit, const Wires& inputs) {
            return step(self, circuit.ands() * active::kAndBytes, 0,
                        [&](Authenticator& own) { return circuit.evaluate(own, inputs); });
          },
          Released())
      .def(
          "reveal",
          [](Party& self, const Wires& wires) {
            return step(self, 0, wires.size(),
                        [&](Authenticator& authenticator) { return authenticator.reveal(wires); });
          },
          Released());
}

}  // namespace

void bind_active_memory(py::module_& module) {
  py::register_exception<active::CheatingError>(module, "CheatingError", PyExc_RuntimeError);
  bind_wires(module);
  bind_steps(bind_party<Party>(module, "ActiveParty"));
  bind_arrays(module);
  bind_party<active::MemoryParty>(module, "ActiveMemory")
      .def(
          "run",
          [](active::MemoryParty& self, std::vector<u64> offsets, std::vector<u64> values,
             unsigned index_bits, unsigned bits, size_t period) {
            auto read = self.run({std::move(offsets), std::move(values), index_bits, bits, period});
            return std::pair(std::move(read), self.take_traffic());
          },
          py::arg("offsets"), py::arg("values"), py::kw_only(), py::arg("index_bits"),
          py::arg("bits"), py::arg("period"), Released());
}

}  // namespace obliq
