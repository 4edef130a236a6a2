// A byte stream that never blocks.
#pragma once

#include <span>

#include "base/types.h"

namespace obliq::transport {

class Stream {
 public:
  virtual ~Stream() = default;
  // Each returns the bytes moved, or 0 if it would block. Throws LinkError if the peer is gone.
  virtual size_t read(std::span<u8> into) = 0;
  virtual size_t write(std::span<const u8> from) = 0;
  // What to poll when either returned 0.
  virtual int descriptor() const = 0;
};

// Borrows a connected stream socket.
class SocketStream : public Stream {
 public:
  explicit SocketStream(int socket);
  size_t read(std::span<u8> into) override;
  size_t write(std::span<const u8> from) override;
  int descriptor() const override { return socket_; }

 private:
  int socket_;
};

}  // namespace obliq::transport
