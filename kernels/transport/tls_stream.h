// A stream through a TLS connection whose handshake is complete.
#pragma once

#include <algorithm>

#include "base/buffer.h"
#include "transport/stream.h"
#include "transport/tls.h"

namespace obliq::transport {

// Moves many records at a time: a system call and a packet for each would cost more than the
// cipher.
class TlsStream : public Stream {
 public:
  TlsStream(int socket, std::shared_ptr<TlsRecords> records)
      : socket_(socket), records_(std::move(records)) {}

  size_t read(std::span<u8> into) override {
    const std::span room(received_.data(), received_.size());
    if (const size_t count = starved_ ? 0 : decrypt(room.first(0), into)) return count;
    const auto arrived = room.first(socket_.read(room));
    return arrived.empty() ? 0 : decrypt(arrived, into);
  }

  // After a 0 this needs the same bytes again, which is what a channel offers.
  size_t write(std::span<const u8> from) override {
    const auto part = from.first(std::min(from.size(), kPartBytes));
    if (unsent_.empty()) unsent_ = on_link([&] { return records_->encrypt(part); });
    unsent_ = unsent_.subspan(socket_.write(unsent_));
    return unsent_.empty() ? part.size() : 0;
  }

  int descriptor() const override { return socket_.descriptor(); }

 private:
  // Small enough for its copies to stay in the cache.
  static constexpr size_t kPartBytes = size_t{1} << 17;

  template <class Call>
  static auto on_link(Call call) -> decltype(call()) {
    try {
      return call();
    } catch (const TlsError& error) {
      throw LinkError(std::string("the connection to the peer broke: ") + error.what());
    }
  }

  size_t decrypt(std::span<const u8> arrived, std::span<u8> into) {
    const size_t count = on_link([&] { return records_->decrypt(arrived, into); });
    starved_ = count < into.size();
    return count;
  }

  SocketStream socket_;
  std::shared_ptr<TlsRecords> records_;
  Bytes received_{kPartBytes};
  // The records have nothing more to give. Never so between phases, when Python may feed them.
  bool starved_ = false;
  std::span<const u8> unsent_;
};

}  // namespace obliq::transport
