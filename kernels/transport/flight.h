// The messages of one round on one lane: put what goes out, say what is expected, exchange, and
// get what came in the same order. Sizes come from the plan, never from the peer.
#pragma once

#include <functional>

#include "simd/packing.h"
#include "transport/channel.h"

namespace obliq::transport {

class Flight {
 public:
  Flight(Channel& channel, size_t lane) : channel_(channel), lane_(lane) {}
  // Its messages travel inside those of `carrier`. `wait` returns once that has made its exchange,
  // and the flights that waited before this one have taken their parts.
  Flight(Flight& carrier, std::function<void()> wait)
      : channel_(carrier.channel_),
        lane_(carrier.lane_),
        carrier_(&carrier),
        wait_(std::move(wait)) {}

  // Valid until the next append or put.
  u8* append(size_t bytes);
  void expect_bytes(size_t bytes) { expected_ += bytes; }
  // A thread that holds a core lends it out while it waits for the peer.
  void exchange();
  // Valid until the next exchange.
  const u8* next(size_t bytes);

  template <class T>
  void put(const T* values, size_t count, unsigned bits) {
    simd::pack(values, count, bits, append(packed_bytes(count, bits)));
  }
  void expect(size_t count, unsigned bits) { expect_bytes(packed_bytes(count, bits)); }
  template <class T = u64>
  Buffer<T> get(size_t count, unsigned bits) {
    Buffer<T> values(count);
    simd::unpack(next(packed_bytes(count, bits)), count, bits, values.data());
    return values;
  }

  // For a message that both parties send.
  template <class T>
  void swap(const T* values, size_t count, unsigned bits) {
    put(values, count, bits);
    expect(count, bits);
  }

 private:
  Channel& channel_;
  size_t lane_;
  Flight* carrier_ = nullptr;
  std::function<void()> wait_;
  Bytes outgoing_{kHeaderBytes};
  size_t written_ = kHeaderBytes;
  size_t expected_ = 0;
  Bytes incoming_;
  size_t consumed_ = 0;
};

}  // namespace obliq::transport
