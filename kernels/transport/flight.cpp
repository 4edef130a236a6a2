#include "transport/flight.h"

#include "base/core.h"

namespace obliq::transport {

u8* Flight::append(size_t bytes) {
  if (written_ + bytes > outgoing_.size()) {
    Bytes larger(std::max(written_ + bytes, 2 * outgoing_.size()));
    std::copy_n(outgoing_.data(), written_, larger.data());
    outgoing_ = std::move(larger);
  }
  written_ += bytes;
  return outgoing_.data() + written_ - bytes;
}

void Flight::exchange() {
  if (consumed_ != incoming_.size()) throw std::logic_error("a protocol left a message unread");
  if (carrier_ != nullptr) {
    const size_t bytes = std::exchange(written_, kHeaderBytes) - kHeaderBytes;
    std::copy_n(outgoing_.data() + kHeaderBytes, bytes, carrier_->append(bytes));
    const size_t expected = std::exchange(expected_, 0);
    carrier_->expect_bytes(expected);
    wait_();
    incoming_ = Bytes::copy_of(carrier_->next(expected), expected);
    consumed_ = 0;
    return;
  }
  incoming_ = {};
  consumed_ = 0;
  Core* core = Core::of_this_thread();
  if (core != nullptr) core->lend();
  incoming_ = channel_.exchange(lane_, {outgoing_.data(), written_}, expected_);
  outgoing_ = Bytes(kHeaderBytes);
  written_ = kHeaderBytes;
  expected_ = 0;
  if (core == nullptr) return;
  core->reclaim();
  channel_.throw_if_failed();  // or each lane in the queue for a core would still do its step
}

const u8* Flight::next(size_t bytes) {
  if (bytes > incoming_.size() - consumed_)
    throw std::logic_error("a protocol read past a message");
  consumed_ += bytes;
  return incoming_.data() + consumed_ - bytes;
}

}  // namespace obliq::transport
