// The actively secure memory's part of the Python module. core/_kernels.pyi describes it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "active/memory.h"

namespace py = pybind11;

namespace obliq {

void bind_active_memory(py::module_& module) {
  using active::MemoryParty;
  using Released = py::call_guard<py::gil_scoped_release>;
  py::register_exception<active::CheatingError>(module, "CheatingError", PyExc_RuntimeError);
  py::class_<MemoryParty>(module, "ActiveMemory")
      .def(py::init([](int socket, bool server, double timeout) {
             if (!(timeout > 0)) throw std::invalid_argument("the timeout must be positive");
             return std::make_unique<MemoryParty>(std::make_unique<transport::SocketStream>(socket),
                                                  server ? Role::kServer : Role::kClient,
                                                  std::chrono::duration<double>(timeout));
           }),
           py::arg("fd"), py::kw_only(), py::arg("server"), py::arg("timeout"))
      .def(
          "setup",
          [](MemoryParty& self) {
            self.setup();
            return self.traffic();
          },
          Released())
      .def(
          "run",
          [](MemoryParty& self, std::vector<u64> offsets, std::vector<u64> values,
             unsigned index_bits, unsigned bits, size_t period) {
            auto read = self.run({std::move(offsets), std::move(values), index_bits, bits, period});
            return std::pair(std::move(read), self.traffic());
          },
          py::arg("offsets"), py::arg("values"), py::kw_only(), py::arg("index_bits"),
          py::arg("bits"), py::arg("period"), Released());
}

}  // namespace obliq
