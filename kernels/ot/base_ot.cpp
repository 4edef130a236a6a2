#include "ot/base_ot.h"

#include <sodium.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace obliq::ot {
namespace {

using Point = std::array<u8, crypto_core_ristretto255_BYTES>;
using Scalar = std::array<u8, crypto_core_ristretto255_SCALARBYTES>;

void require_point(int status) {
  if (status != 0) throw LinkError("the peer sent an invalid key: it is not an obliq party");
}

struct KeyPair {
  Scalar secret{};
  Point point{};
  KeyPair() {
    crypto_core_ristretto255_scalar_random(secret.data());
    require_point(crypto_scalarmult_ristretto255_base(point.data(), secret.data()));
  }
};

Point times(const Scalar& scalar, const Point& point) {
  Point product;
  require_point(crypto_scalarmult_ristretto255(product.data(), scalar.data(), point.data()));
  return product;
}

Block derive_key(size_t index, const Point& sender, const Point& receiver, const Point& shared) {
  const std::array<Point, 4> message{Point{static_cast<u8>(index)}, sender, receiver, shared};
  return digest_of(std::as_bytes(std::span(message)));
}

void put_point(transport::Flight& flight, const Point& point) {
  std::ranges::copy(point, flight.append(point.size()));
  flight.expect_bytes(point.size());
}

Point get_point(transport::Flight& flight) {
  Point point;
  std::memcpy(point.data(), flight.next(point.size()), point.size());
  return point;
}

}  // namespace

BaseOts base_ots(transport::Flight& flight, const std::array<u8, kBaseOts>& choices) {
  require_sodium();
  const KeyPair own;
  put_point(flight, own.point);
  flight.exchange();
  const Point peer = get_point(flight);
  if (peer == own.point) throw LinkError("the peer only echoes: it is not an obliq party");

  BaseOts ots{};
  std::vector<Point> sent{own.point};
  std::vector<Point> received{peer};
  for (size_t i = 0; i < kBaseOts; ++i) {
    const KeyPair blind;
    Point answer;
    require_point(crypto_core_ristretto255_add(answer.data(), blind.point.data(), peer.data()));
    for (size_t byte = 0; byte < answer.size(); ++byte) {
      answer[byte] = blind.point[byte] ^ ((answer[byte] ^ blind.point[byte]) & spread(choices[i]));
    }
    put_point(flight, sent.emplace_back(answer));
    ots.received[i] = derive_key(i, peer, answer, times(blind.secret, peer));
  }
  flight.exchange();

  const Point square = times(own.secret, own.point);
  for (size_t i = 0; i < kBaseOts; ++i) {
    const Point answer = received.emplace_back(get_point(flight));
    const Point if_zero = times(own.secret, answer);
    Point if_one;
    require_point(crypto_core_ristretto255_sub(if_one.data(), if_zero.data(), square.data()));
    ots.sent[i] = {derive_key(i, own.point, answer, if_zero),
                   derive_key(i, own.point, answer, if_one)};
  }
  const auto& [first, second] = std::minmax(sent, received);
  ots.transcript = wide_digest(std::as_bytes(std::span(first)), std::as_bytes(std::span(second)));
  return ots;
}

}  // namespace obliq::ot
