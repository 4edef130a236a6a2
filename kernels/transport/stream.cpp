#include "transport/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <string>
#include <system_error>

namespace obliq::transport {
namespace {

size_t bytes_moved(ssize_t result) {
  if (result >= 0) return static_cast<size_t>(result);
  if (errno == EAGAIN || errno == EINTR) return 0;
  throw LinkError("the connection to the peer broke: " + std::generic_category().message(errno));
}

}  // namespace

SocketStream::SocketStream(int socket) : socket_(socket) {
  const int enabled = 1;  // fails harmlessly on a socket that is not TCP
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled);
}

size_t SocketStream::read(std::span<u8> into) {
  const ssize_t result = recv(socket_, into.data(), into.size(), MSG_DONTWAIT);
  if (result == 0) throw LinkError("the peer closed the connection");
  return bytes_moved(result);
}

size_t SocketStream::write(std::span<const u8> from) {
  return bytes_moved(send(socket_, from.data(), from.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
}

}  // namespace obliq::transport
