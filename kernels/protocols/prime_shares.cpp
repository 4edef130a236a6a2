#include "protocols/prime_shares.h"

namespace obliq {

Scaling::Scaling(const PlainModulus& prime, unsigned ring)
    : prime_(prime), ring_(ring), reciprocal_(~u128{0} / prime.value()) {}

// The client rounds a tie up and the server down, so that shares of 0 stay shares of 0.
u64 Scaling::entered(Role role, u64 share) const {
  const u64 half = (u64{1} << 63) - static_cast<u64>(role);
  return prime_.fold(static_cast<u64>((u128{share << (64 - ring_)} * prime_.value() + half) >> 64));
}

// The product is the share over the prime, as a fraction of 128 bits. The prime is odd, so there
// are no ties, and shares of 0 stay shares of 0.
u64 Scaling::left(u64 share) const {
  return static_cast<u64>((share * reciprocal_ + (u128{1} << (127 - ring_))) >> (128 - ring_));
}

Words Scaling::enter(Role role, const Words& shares) const {
  const Scaling own = *this;
  Words result(shares.size());
  for (size_t i = 0; i < shares.size(); ++i) result[i] = own.entered(role, shares[i]);
  return result;
}

void Scaling::leave(Words& shares) const {
  const Scaling own = *this;
  for (size_t i = 0; i < shares.size(); ++i) shares[i] = own.left(shares[i]);
}

Words Scaling::enter_values(size_t instruction, const Words& values) const {
  const Scaling own = *this;
  Words result(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const u64 first = simulated_share(instruction, i);
    result[i] = own.prime_.add(own.entered(Role::kClient, first),
                               own.entered(Role::kServer, values[i] - first));
  }
  return result;
}

void Scaling::leave_values(size_t instruction, Words& values) const {
  const Scaling own = *this;
  for (size_t i = 0; i < values.size(); ++i) {
    const u64 first = own.prime_.fold(simulated_share(instruction, i) >> (64 - prime_.bits()));
    values[i] = own.left(first) + own.left(own.prime_.subtract(values[i], first));
  }
}

Words residues_of(const Words& values, size_t bits, const PlainModulus& prime) {
  Words residues(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    residues[i] = prime.from_signed(sign_extend(values[i], bits));
  }
  return residues;
}

// With the offset the top bit of the sum is 0, so it wraps if either share's top bit is set.
ExactEntry::ExactEntry(Frame& frame, const Words& shares, unsigned bits, const PlainModulus& prime)
    : frame_(frame),
      bits_(bits),
      prime_(prime),
      raised_(shares.size()),
      wrap_(frame.stock.take<ModularOr>()) {
  const u64 offset = frame.is_client() ? u64{1} << (bits - 2) : 0;
  Bytes tops(shares.size());
  for (size_t i = 0; i < shares.size(); ++i) {
    raised_[i] = (shares[i] + offset) & low_mask(bits);
    tops[i] = static_cast<u8>(raised_[i] >> (bits - 1));
  }
  wrap_.send(*frame.flight, std::move(tops));
}

Words ExactEntry::finish() && {
  const PlainModulus prime = prime_;
  const Words wraps = std::move(wrap_).finish(*frame_.flight);
  const PlainModulus::Factor turn = prime.factor(u64{1} << bits_);
  const u64 offset = frame_.is_client() ? u64{1} << (bits_ - 2) : 0;
  for (size_t i = 0; i < raised_.size(); ++i) {
    raised_[i] =
        prime.subtract(prime.fold(raised_[i]), prime.add(prime.multiply(wraps[i], turn), offset));
  }
  return std::move(raised_);
}

// With the offset the sum is below p / 2, so it wraps if either share is above that.
ExactExit::ExactExit(Frame& frame, Words shares, const PlainModulus& prime)
    : frame_(frame),
      prime_(prime),
      raised_(std::move(shares)),
      wrap_(frame.stock.take<SharedOr>()) {
  const u64 offset = frame.is_client() ? prime.value() / 4 : 0;
  Words room(raised_.size());
  for (size_t i = 0; i < raised_.size(); ++i) {
    raised_[i] = prime.add(raised_[i], offset);
    room[i] = prime.value() / 2 - raised_[i];
  }
  wrap_.send(*frame.flight, room.data(), 63);
}

Words ExactExit::finish() && {
  const Words wraps = std::move(wrap_).finish(*frame_.flight);
  const u64 prime = prime_.value();
  const u64 offset = frame_.is_client() ? prime / 4 : 0;
  for (size_t i = 0; i < raised_.size(); ++i) raised_[i] -= wraps[i] * prime + offset;
  return std::move(raised_);
}

}  // namespace obliq
