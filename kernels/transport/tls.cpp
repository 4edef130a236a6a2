#include "transport/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <system_error>

namespace obliq::transport {
namespace {

// Keys of at least 112 bits' strength in certificates, so no RSA below 2048 bits and no SHA-1.
constexpr int kLeastSecurityLevel = 2;

// The oldest error is the cause. The queue belongs to the thread, and must be empty for its next
// connection.
[[noreturn]] void fail(const char* otherwise = "unknown error") {
  const auto code = ERR_get_error();
  ERR_clear_error();
  if (ERR_GET_LIB(code) == ERR_LIB_SYS) {
    throw TlsError(std::generic_category().message(ERR_GET_REASON(code)));
  }
  const char* reason = code == 0 ? nullptr : ERR_reason_error_string(code);
  throw TlsError(reason != nullptr ? reason : otherwise);
}

void check(i64 result) {
  if (result != 1) fail();
}

// Keeps the ciphers that OpenSSL's settings allow, and puts the fastest first if it is among them.
void prefer_aes_128(SSL_CTX* context) {
  std::string suites;
  const auto* ciphers = SSL_CTX_get_ciphers(context);
  for (int i = 0; i < sk_SSL_CIPHER_num(ciphers); ++i) {
    const SSL_CIPHER* cipher = sk_SSL_CIPHER_value(ciphers, i);
    if (SSL_CIPHER_get_kx_nid(cipher) != NID_kx_any) continue;  // It is not one of TLS 1.3.
    const bool fastest = SSL_CIPHER_get_id(cipher) == TLS1_3_CK_AES_128_GCM_SHA256;
    suites.insert(fastest ? 0 : suites.size(), std::string(SSL_CIPHER_get_name(cipher)) + ":");
  }
  check(SSL_CTX_set_ciphersuites(context, suites.c_str()));
}

void expect_server(SSL* ssl, const std::string& name) {
  // OpenSSL would check no name for an empty one, and any subdomain for a leading dot.
  if (name.empty() || name.front() == '.' || name.find('\0') != std::string::npos) {
    throw TlsError("the server's name is not valid");
  }
  X509_VERIFY_PARAM* checks = SSL_get0_param(ssl);
  if (X509_VERIFY_PARAM_set1_ip_asc(checks, name.c_str()) == 1) return;
  ERR_clear_error();
  X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  check(X509_VERIFY_PARAM_set1_host(checks, name.data(), name.size()));
  check(SSL_set_tlsext_host_name(ssl, name.c_str()));
}

}  // namespace

TlsContext::TlsContext(Role role) : role_(role) {
  // Threads may still be inside a connection when the process exits.
  check(OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr));
  ERR_clear_error();
  context_.reset(SSL_CTX_new(role == Role::kServer ? TLS_server_method() : TLS_client_method()),
                 SSL_CTX_free);
  SSL_CTX* context = context_.get();
  if (context == nullptr) fail();
  check(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION));
  SSL_CTX_set_security_level(context,
                             std::max(SSL_CTX_get_security_level(context), kLeastSecurityLevel));
  SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE);
  check(SSL_CTX_set_num_tickets(context, 0));
  prefer_aes_128(context);
  // Without this, OpenSSL would wait at a prompt for a key's passphrase.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  if (role == Role::kClient) SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
}

void TlsContext::trust_file(const std::string& path) {
  ERR_clear_error();
  SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  check(SSL_CTX_load_verify_locations(context_.get(), path.c_str(), nullptr));
}

void TlsContext::trust_folder(const std::string& path) {
  ERR_clear_error();
  SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  check(SSL_CTX_load_verify_locations(context_.get(), nullptr, path.c_str()));
}

void TlsContext::identify(const std::string& chain_path, const std::string& key_path) {
  ERR_clear_error();
  check(SSL_CTX_use_certificate_chain_file(context_.get(), chain_path.c_str()));
  check(SSL_CTX_use_PrivateKey_file(context_.get(), key_path.c_str(), SSL_FILETYPE_PEM));
  check(SSL_CTX_check_private_key(context_.get()));
}

TlsRecords::TlsRecords(const TlsContext& context, const std::string& server_name,
                       u64 records_per_key)
    : ssl_(SSL_new(context.context_.get()), SSL_free), records_per_key_(records_per_key) {
  SSL* ssl = ssl_.get();
  if (ssl == nullptr) fail();
  SSL_set0_rbio(ssl, BIO_new(BIO_s_mem()));
  SSL_set0_wbio(ssl, BIO_new(BIO_s_mem()));
  if (SSL_get_rbio(ssl) == nullptr || SSL_get_wbio(ssl) == nullptr) fail();
  if (context.role_ == Role::kServer) {
    SSL_set_accept_state(ssl);
  } else {
    expect_server(ssl, server_name);
    SSL_set_connect_state(ssl);
  }
}

bool TlsRecords::handshake(std::span<const u8> arrived) {
  accept(arrived);
  const int result = SSL_do_handshake(ssl_.get());
  if (result == 1) return true;
  if (SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ) return false;
  if (const auto verdict = SSL_get_verify_result(ssl_.get()); verdict != X509_V_OK) {
    ERR_clear_error();
    throw CertificateError(X509_verify_cert_error_string(verdict));
  }
  fail("the peer ended the TLS session");
}

std::span<const u8> TlsRecords::outgoing() {
  BIO* waiting = SSL_get_wbio(ssl_.get());
  size_t count = BIO_ctrl_pending(waiting);
  records_.resize(std::max(records_.size(), count));
  if (count > 0) check(BIO_read_ex(waiting, records_.data(), count, &count));
  return {records_.data(), count};
}

std::span<const u8> TlsRecords::encrypt(std::span<const u8> plain) {
  ERR_clear_error();
  const u64 records = ceil_div(plain.size(), SSL3_RT_MAX_PLAIN_LENGTH);
  if (records_sent_ + records > records_per_key_) {
    check(SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED));
    records_sent_ = 0;
  }
  records_sent_ += records;
  size_t count = 0;
  if (!plain.empty() && SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &count) != 1) {
    fail("the TLS session has ended");
  }
  return outgoing();
}

size_t TlsRecords::decrypt(std::span<const u8> arrived, std::span<u8> into) {
  accept(arrived);
  size_t filled = 0;
  // OpenSSL gives one record a call.
  for (size_t count = 0; filled < into.size(); filled += count) {
    if (SSL_read_ex(ssl_.get(), &into[filled], into.size() - filled, &count) == 1) continue;
    if (SSL_get_error(ssl_.get(), 0) == SSL_ERROR_WANT_READ) break;
    fail("the peer ended the TLS session");
  }
  return filled;
}

bool TlsRecords::pending() const {
  return BIO_ctrl_pending(SSL_get_rbio(ssl_.get())) > 0 || SSL_pending(ssl_.get()) > 0;
}

std::optional<std::string> TlsRecords::peer_certificate() const {
  const X509* certificate = SSL_get0_peer_certificate(ssl_.get());
  if (certificate == nullptr) return std::nullopt;
  const int size = i2d_X509(certificate, nullptr);
  if (size <= 0) fail();
  std::string encoded(static_cast<size_t>(size), '\0');
  auto* end = reinterpret_cast<u8*>(encoded.data());
  i2d_X509(certificate, &end);
  return encoded;
}

std::string TlsRecords::cipher() const { return SSL_get_cipher_name(ssl_.get()); }

// SSL_get_error is right only if the thread's queue of errors was empty before the call.
void TlsRecords::accept(std::span<const u8> arrived) {
  ERR_clear_error();
  size_t count = 0;
  if (arrived.empty()) return;
  check(BIO_write_ex(SSL_get_rbio(ssl_.get()), arrived.data(), arrived.size(), &count));
}

}  // namespace obliq::transport
