// A stream through a `Tunnel` of runtime/network/tunnel.py.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <string>

#include "base/buffer.h"
#include "bindings/openssl.h"
#include "transport/stream.h"

namespace obliq {

// As OpenSslRecords, through the tunnel's own methods: slower, but it works with any Python.
//
// A thread that has used it takes the GIL when it ends, so whoever joins it must not hold that.
class PythonRecords {
 public:
  explicit PythonRecords(const pybind11::object& tunnel)
      : encrypt_(tunnel.attr("encrypt")), decrypt_(tunnel.attr("decrypt")) {}

  std::span<const u8> encrypt(std::span<const u8> plain) {
    const auto gil = take_gil();
    records_ = call(encrypt_, plain);
    const std::string_view bytes(records_);
    return {reinterpret_cast<const u8*>(bytes.data()), bytes.size()};
  }

  size_t decrypt(std::span<const u8> arrived, std::span<u8> into) {
    const auto gil = take_gil();
    return call(decrypt_, arrived, into).cast<size_t>();
  }

 private:
  // The thread keeps its Python state until it ends, since making one maps a stack.
  static pybind11::gil_scoped_acquire take_gil() {
    thread_local const pybind11::gil_scoped_acquire state;
    thread_local const pybind11::gil_scoped_release between_calls;
    return {};
  }

  template <class... Spans>
  static pybind11::object call(const pybind11::object& method, Spans... spans) {
    try {
      return method(pybind11::memoryview::from_memory(spans.data(), std::ssize(spans))...);
    } catch (const pybind11::error_already_set& error) {
      throw LinkError("the connection to the peer broke: " +
                      std::string(pybind11::str(error.value())));
    }
  }

  pybind11::object encrypt_;
  pybind11::object decrypt_;
  pybind11::bytes records_;
};

// Moves many records at a time: a system call and a packet for each would cost more than the
// cipher. Make and destroy this with the GIL held.
template <class Records>
class TlsStream : public transport::Stream {
 public:
  TlsStream(int socket, pybind11::object tunnel, Records records)
      : socket_(socket), tunnel_(std::move(tunnel)), records_(std::move(records)) {}

  size_t read(std::span<u8> into) override {
    const std::span room(received_.data(), received_.size());
    if (const size_t count = starved_ ? 0 : decrypt(room.first(0), into)) return count;
    const auto arrived = room.first(socket_.read(room));
    return arrived.empty() ? 0 : decrypt(arrived, into);
  }

  // After a 0 this needs the same bytes again, which is what a channel offers.
  size_t write(std::span<const u8> from) override {
    const auto part = from.first(std::min(from.size(), kPartBytes));
    if (unsent_.empty()) unsent_ = records_.encrypt(part);
    unsent_ = unsent_.subspan(socket_.write(unsent_));
    return unsent_.empty() ? part.size() : 0;
  }

  int descriptor() const override { return socket_.descriptor(); }

 private:
  // Small enough for its copies to stay in the cache.
  static constexpr size_t kPartBytes = size_t{1} << 17;

  size_t decrypt(std::span<const u8> arrived, std::span<u8> into) {
    const size_t count = records_.decrypt(arrived, into);
    starved_ = count < into.size();
    return count;
  }

  transport::SocketStream socket_;
  pybind11::object tunnel_;  // owns what the records borrow
  Records records_;
  Bytes received_{kPartBytes};
  // The tunnel has nothing more to give. Never so between phases, when Python may feed it.
  bool starved_ = false;
  std::span<const u8> unsent_;
};

inline std::unique_ptr<transport::Stream> tls_stream(int socket, const pybind11::object& tunnel) {
  const pybind11::object native = tunnel.attr("native");
  if (native.is_none()) {
    return std::make_unique<TlsStream<PythonRecords>>(socket, tunnel, PythonRecords(tunnel));
  }
  return std::make_unique<TlsStream<OpenSslRecords>>(socket, tunnel, native.cast<OpenSslRecords>());
}

}  // namespace obliq
