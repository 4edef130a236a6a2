// A stream over a connection of Python's ssl module, so that the build needs no TLS library.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <string>

#include "transport/stream.h"

namespace obliq {

// Make and destroy this with the GIL held. The socket must not block while a phase runs.
//
// It calls the native object behind the SSLSocket. The socket's own methods are Python code, for
// which each call from a foreign thread maps and unmaps a stack: that costs more than the cipher.
class TlsStream : public transport::Stream {
 public:
  explicit TlsStream(const pybind11::object& socket)
      : socket_(socket),
        read_(socket.attr("_sslobj").attr("read")),
        write_(socket.attr("_sslobj").attr("write")),
        would_block_(pybind11::make_tuple(ssl("SSLWantReadError"), ssl("SSLWantWriteError"))),
        descriptor_(socket.attr("fileno")().cast<int>()) {}

  size_t read(std::span<u8> into) override {
    const pybind11::gil_scoped_acquire acquire;
    size_t filled = 0;
    while (filled < into.size()) {  // OpenSSL gives one record a call
      const auto rest = first_part(into.subspan(filled));
      const size_t count = call(read_, pybind11::make_tuple(rest.size(), view(rest)));
      if (count == 0) break;
      filled += count;
    }
    return filled;
  }

  // After a 0, OpenSSL needs the same bytes again, which is what a channel offers.
  size_t write(std::span<const u8> from) override {
    const pybind11::gil_scoped_acquire acquire;
    return call(write_, pybind11::make_tuple(view(first_part(from))));
  }

  int descriptor() const override { return descriptor_; }

 private:
  // A write shows its progress only when it is whole, and must do so within the timeout.
  static constexpr size_t kPartBytes = size_t{1} << 18;

  template <class Byte>
  static std::span<Byte> first_part(std::span<Byte> bytes) {
    return bytes.first(std::min(bytes.size(), kPartBytes));
  }

  template <class Byte>
  static pybind11::memoryview view(std::span<Byte> bytes) {
    return pybind11::memoryview::from_memory(bytes.data(), std::ssize(bytes));
  }

  static pybind11::object ssl(const char* name) {
    return pybind11::module_::import("ssl").attr(name);
  }

  // The bytes moved, or 0 if it would block. That is too frequent for a C++ exception.
  size_t call(const pybind11::object& method, const pybind11::tuple& arguments) const {
    PyObject* result = PyObject_CallObject(method.ptr(), arguments.ptr());
    if (result != nullptr) {
      const auto count = pybind11::reinterpret_steal<pybind11::object>(result).cast<size_t>();
      if (count == 0) throw LinkError("the peer closed the connection");
      return count;
    }
    if (PyErr_ExceptionMatches(would_block_.ptr()) != 0) {
      PyErr_Clear();
      return 0;
    }
    const pybind11::error_already_set error;
    throw LinkError("the connection to the peer broke: " +
                    std::string(pybind11::str(error.value())));
  }

  pybind11::object socket_;  // the native object refers to it only weakly
  pybind11::object read_;
  pybind11::object write_;
  pybind11::object would_block_;
  int descriptor_;
};

}  // namespace obliq
