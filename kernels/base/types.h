// The vocabulary that every layer shares.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace obliq {

using std::size_t;
using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i16 = std::int16_t;
using i64 = std::int64_t;
using u128 = unsigned __int128;
using Block = u64 __attribute__((vector_size(16)));

enum class Role : u8 { kClient, kServer };
inline constexpr std::array kRoles{Role::kClient, Role::kServer};

constexpr Role peer_of(Role role) { return role == Role::kClient ? Role::kServer : Role::kClient; }

template <class T>
struct PerRole {
  T client{};
  T server{};
  T& operator[](Role role) { return role == Role::kClient ? client : server; }
  const T& operator[](Role role) const { return role == Role::kClient ? client : server; }
  bool operator==(const PerRole&) const = default;
};

// A malformed plan, or weights or inputs that do not fit it.
struct PlanError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// The peer is gone, silent or sent something malformed.
struct LinkError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

constexpr u64 low_mask(unsigned bits) { return bits >= 64 ? ~u64{0} : (u64{1} << bits) - 1; }
constexpr size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
constexpr size_t round_up(size_t a, size_t b) { return ceil_div(a, b) * b; }
constexpr size_t packed_bytes(size_t count, unsigned bits) { return ceil_div(count * bits, 8); }

// All ones if the lowest bit is set. Protocols select with masks, never with branches.
constexpr u64 spread(u64 bit) { return u64{0} - (bit & 1); }
constexpr u64 negate_if(u64 bit, u64 value) { return (value ^ spread(bit)) - spread(bit); }
constexpr i64 sign_extend(u64 value, unsigned bits) {
  return static_cast<i64>(value << (64 - bits)) >> (64 - bits);
}

}  // namespace obliq
