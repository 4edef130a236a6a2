// TLS 1.3 from OpenSSL, apart from any socket: the caller carries the records both ways.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"

struct ssl_ctx_st;
struct ssl_st;

namespace obliq::transport {

// The message is OpenSSL's reason.
struct TlsError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The peer's certificate failed a check, which the message names.
struct CertificateError : TlsError {
  using TlsError::TlsError;
};

// One party's settings. Complete them before the first connection, after which threads may share
// them. A client always checks its server. Each method throws TlsError.
class TlsContext {
 public:
  explicit TlsContext(Role role);

  // Takes a PEM file of authorities. A server then requires a certificate from each client.
  void trust_file(const std::string& path);
  // Takes a folder of authorities under their hashed names.
  void trust_folder(const std::string& path);
  void identify(const std::string& chain_path, const std::string& key_path);

 private:
  friend class TlsRecords;

  Role role_;
  std::shared_ptr<ssl_ctx_st> context_;
};

// One connection. One thread at a time may use it. Each method throws TlsError.
class TlsRecords {
 public:
  // RFC 8446 allows 2^24.5 records under one AES-GCM key.
  static constexpr u64 kRecordsPerKey = u64{1} << 23;

  // A client names the host or the IP address that the server must prove to be.
  TlsRecords(const TlsContext& context, const std::string& server_name, u64 records_per_key);

  // Returns whether the handshake is complete. Send `outgoing` afterwards, even after an error.
  bool handshake(std::span<const u8> arrived);
  // The records that wait to be sent. Valid until the next call.
  std::span<const u8> outgoing();
  // Returns `outgoing`, which ends with the records of `plain`.
  std::span<const u8> encrypt(std::span<const u8> plain);
  // Returns the bytes filled, which are all unless more must arrive first.
  size_t decrypt(std::span<const u8> arrived, std::span<u8> into);

  // Whether bytes have arrived that `decrypt` has not given out.
  bool pending() const;
  // In DER.
  std::optional<std::string> peer_certificate() const;
  std::string cipher() const;

 private:
  void accept(std::span<const u8> arrived);

  std::shared_ptr<ssl_st> ssl_;
  u64 records_per_key_;
  u64 records_sent_ = 0;
  std::vector<u8> records_;
};

}  // namespace obliq::transport
