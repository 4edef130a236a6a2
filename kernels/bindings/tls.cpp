// TLS's part of the Python module. core/_kernels.pyi describes it.
#include "transport/tls.h"

#include <pybind11/pybind11.h>

namespace py = pybind11;

namespace obliq {
namespace {

using transport::TlsContext;
using transport::TlsRecords;

std::span<const u8> span_of(const py::bytes& bytes) {
  const std::string_view view(bytes);
  return {reinterpret_cast<const u8*>(view.data()), view.size()};
}

py::bytes bytes_of(std::span<const u8> span) {
  return {reinterpret_cast<const char*>(span.data()), span.size()};
}

}  // namespace

void bind_tls(py::module_& module) {
  // Callers treat a failure of TLS as they would one of Python's own ssl module.
  const auto error = py::register_exception<transport::TlsError>(
      module, "TlsError", py::module_::import("ssl").attr("SSLError"));
  py::register_exception<transport::CertificateError>(module, "CertificateError", error);
  module.attr("RECORDS_PER_KEY") = TlsRecords::kRecordsPerKey;

  py::class_<TlsContext>(module, "TlsContext")
      .def(py::init([](bool server) { return TlsContext(server ? Role::kServer : Role::kClient); }),
           py::kw_only(), py::arg("server"))
      .def("trust_file", &TlsContext::trust_file)
      .def("trust_folder", &TlsContext::trust_folder)
      .def("identify", &TlsContext::identify);

  py::class_<TlsRecords, std::shared_ptr<TlsRecords>>(module, "TlsRecords")
      .def(py::init<const TlsContext&, const std::string&, u64>())
      .def("handshake",
           [](TlsRecords& self, const py::bytes& arrived) {
             const auto records = span_of(arrived);
             const py::gil_scoped_release release;
             return self.handshake(records);
           })
      .def("outgoing", [](TlsRecords& self) { return bytes_of(self.outgoing()); })
      .def("encrypt", [](TlsRecords& self,
                         const py::bytes& plain) { return bytes_of(self.encrypt(span_of(plain))); })
      .def("decrypt",
           [](TlsRecords& self, const py::bytes& arrived, size_t limit) {
             std::vector<u8> plain(limit);
             return bytes_of(std::span(plain).first(self.decrypt(span_of(arrived), plain)));
           })
      .def_property_readonly("pending", &TlsRecords::pending)
      .def_property_readonly("cipher", &TlsRecords::cipher)
      .def_property_readonly("peer_certificate", [](const TlsRecords& self) -> py::object {
        const auto encoded = self.peer_certificate();
        return encoded ? py::bytes(*encoded) : py::object(py::none());
      });
}

}  // namespace obliq
