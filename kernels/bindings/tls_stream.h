// A stream through a `Tunnel` of runtime/tunnel.py, so that the build needs no TLS library.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <string>

#include "base/buffer.h"
#include "transport/stream.h"

namespace obliq {

// Python's ssl module only turns bytes into bytes. They move here, many records at a time: a
// system call and a packet for each record would cost twice as much as the cipher.
//
// Make and destroy this with the GIL held. A thread that has used it takes the GIL when it ends,
// so whoever joins that thread must not hold it.
class TlsStream : public transport::Stream {
 public:
  TlsStream(int socket, const pybind11::object& tunnel)
      : socket_(socket), encrypt_(tunnel.attr("encrypt")), decrypt_(tunnel.attr("decrypt")) {}

  size_t read(std::span<u8> into) override {
    const std::span room(received_.data(), received_.size());
    if (const size_t count = starved_ ? 0 : decrypt(room.first(0), into)) return count;
    const auto arrived = room.first(socket_.read(room));
    return arrived.empty() ? 0 : decrypt(arrived, into);
  }

  // After a 0 this needs the same bytes again, which is what a channel offers.
  size_t write(std::span<const u8> from) override {
    const auto part = from.first(std::min(from.size(), kPartBytes));
    if (unsent_.empty()) {
      const auto gil = take_gil();
      records_ = call(encrypt_, view(part));
      const std::string_view bytes(records_);
      unsent_ = {reinterpret_cast<const u8*>(bytes.data()), bytes.size()};
    }
    unsent_ = unsent_.subspan(socket_.write(unsent_));
    return unsent_.empty() ? part.size() : 0;
  }

  int descriptor() const override { return socket_.descriptor(); }

 private:
  // Small enough for its copies to stay in the cache.
  static constexpr size_t kPartBytes = size_t{1} << 18;

  // The thread keeps its Python state until it ends, since making one maps a stack.
  static pybind11::gil_scoped_acquire take_gil() {
    thread_local const pybind11::gil_scoped_acquire state;
    thread_local const pybind11::gil_scoped_release between_calls;
    return {};
  }

  size_t decrypt(std::span<const u8> arrived, std::span<u8> into) {
    const auto gil = take_gil();
    const auto count = call(decrypt_, view(arrived), view(into)).cast<size_t>();
    starved_ = count < into.size();
    return count;
  }

  template <class Byte>
  static pybind11::memoryview view(std::span<Byte> bytes) {
    return pybind11::memoryview::from_memory(bytes.data(), std::ssize(bytes));
  }

  template <class... Views>
  static pybind11::object call(const pybind11::object& method, const Views&... views) {
    try {
      return method(views...);
    } catch (const pybind11::error_already_set& error) {
      throw LinkError("the connection to the peer broke: " +
                      std::string(pybind11::str(error.value())));
    }
  }

  transport::SocketStream socket_;
  pybind11::object encrypt_;
  pybind11::object decrypt_;
  Bytes received_{kPartBytes};
  // The tunnel has nothing more to give. Never so between phases, when Python may feed it.
  bool starved_ = false;
  pybind11::bytes records_;
  std::span<const u8> unsent_;  // of those
};

}  // namespace obliq
