// The records of a connection that Python's ssl module has set up, without the interpreter.
//
// The build needs no OpenSSL: this finds the one that Python has loaded, and uses only its public
// functions. Certificates and the handshake stay with Python.
#pragma once

#include <dlfcn.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"

namespace obliq {

// Borrows an SSL object that has memory BIOs.
class OpenSslRecords {
 public:
  // Those of the connection that `create` makes, unless Python has no shared OpenSSL 3.
  // `suites` are the ciphers of TLS 1.3 in the order of preference, which Python cannot set.
  template <class Create>
  static std::optional<OpenSslRecords> of(Create create, const std::string& suites,
                                          u64 records_per_key) {
    const Library* library = Library::loaded();
    newest_ = nullptr;
    create();
    if (library == nullptr || newest_ == nullptr) return std::nullopt;
    return OpenSslRecords(*library, newest_, suites, records_per_key);
  }

  // Valid until the next call.
  std::span<const u8> encrypt(std::span<const u8> plain) {
    records_sent_ += ceil_div(plain.size(), kRecordBytes);
    if (records_sent_ > records_per_key_) {
      if (lib_.update_key(ssl_, kOwnKeyAlone) != 1) fail();
      records_sent_ = 0;
    }
    size_t count = 0;
    if (lib_.ssl_write(ssl_, plain.data(), plain.size(), &count) != 1) fail();
    void* outgoing = lib_.outgoing_bio(ssl_);
    records_.resize(std::max(records_.size(), lib_.bio_pending(outgoing)));
    if (lib_.bio_read(outgoing, records_.data(), records_.size(), &count) != 1) fail();
    return {records_.data(), count};
  }

  // Returns the bytes filled, which are all unless more must arrive first.
  size_t decrypt(std::span<const u8> arrived, std::span<u8> into) {
    size_t count = 0;
    if (!arrived.empty() &&
        lib_.bio_write(lib_.incoming_bio(ssl_), arrived.data(), arrived.size(), &count) != 1) {
      fail();
    }
    size_t filled = 0;
    for (; filled < into.size(); filled += count) {  // one record a call
      if (lib_.ssl_read(ssl_, &into[filled], into.size() - filled, &count) == 1) continue;
      if (lib_.ssl_error(ssl_, 0) != kWantRead) fail();
      break;
    }
    return filled;
  }

 private:
  // From OpenSSL's headers.
  static constexpr int kSslObjects = 0;          // CRYPTO_EX_INDEX_SSL
  static constexpr int kWantRead = 2;            // SSL_ERROR_WANT_READ
  static constexpr int kClearMode = 78;          // SSL_CTRL_CLEAR_MODE
  static constexpr int kOwnKeyAlone = 0;         // SSL_KEY_UPDATE_NOT_REQUESTED
  static constexpr size_t kRecordBytes = 16384;  // SSL3_RT_MAX_PLAIN_LENGTH
  static constexpr i64 kReleaseBuffers = 0x10;   // SSL_MODE_RELEASE_BUFFERS

  struct Library {
    using Observer = void(void*, void*, void*, int, i64, void*);

    // Converts to the pointer that it is assigned to.
    struct Symbol {
      void* address;
      template <class Function>
      operator Function*() const {
        return reinterpret_cast<Function*>(address);
      }
    };

    static const Library* loaded() {
      static const Library* const library = []() -> const Library* {
        void* handle = dlopen("libssl.so.3", RTLD_LAZY | RTLD_NOLOAD);
        if (handle == nullptr) return nullptr;
        static const Library found{handle};
        // OpenSSL shows each new SSL object to whoever has asked for a slot in it.
        Observer* observe = [](void* ssl, void*, void*, int, i64, void*) { newest_ = ssl; };
        if (!found.complete) return nullptr;
        return found.new_slot(kSslObjects, 0, nullptr, observe, nullptr, nullptr) < 0 ? nullptr
                                                                                      : &found;
      }();
      return library;
    }

    Symbol find(const char* name) {
      void* address = dlsym(handle, name);
      complete = complete && address != nullptr;
      return {address};
    }

    void* handle;
    bool complete = true;
    int (*new_slot)(int, i64, void*, Observer*, void*, void*) = find("CRYPTO_get_ex_new_index");
    int (*set_suites)(void*, const char*) = find("SSL_set_ciphersuites");
    int (*update_key)(void*, int) = find("SSL_key_update");
    i64 (*ssl_control)(void*, int, i64, void*) = find("SSL_ctrl");
    int (*ssl_read)(void*, void*, size_t, size_t*) = find("SSL_read_ex");
    int (*ssl_write)(void*, const void*, size_t, size_t*) = find("SSL_write_ex");
    int (*ssl_error)(const void*, int) = find("SSL_get_error");
    void* (*incoming_bio)(const void*) = find("SSL_get_rbio");
    void* (*outgoing_bio)(const void*) = find("SSL_get_wbio");
    int (*bio_read)(void*, void*, size_t, size_t*) = find("BIO_read_ex");
    int (*bio_write)(void*, const void*, size_t, size_t*) = find("BIO_write_ex");
    size_t (*bio_pending)(void*) = find("BIO_ctrl_pending");
    u64 (*next_error)() = find("ERR_get_error");
    const char* (*reason_of)(u64) = find("ERR_reason_error_string");
  };

  OpenSslRecords(const Library& library, void* ssl, const std::string& suites, u64 records_per_key)
      : lib_(library), ssl_(ssl), records_per_key_(records_per_key) {
    lib_.set_suites(ssl, suites.c_str());
    // Python has each record's buffer freed and allocated again.
    lib_.ssl_control(ssl, kClearMode, kReleaseBuffers, nullptr);
  }

  [[noreturn]] void fail() const {
    const char* reason = lib_.reason_of(lib_.next_error());
    throw LinkError("the connection to the peer broke: " +
                    std::string(reason != nullptr ? reason : "its TLS session ended"));
  }

  static inline thread_local void* newest_ = nullptr;
  const Library& lib_;
  void* ssl_;
  u64 records_per_key_;
  u64 records_sent_ = 0;
  std::vector<u8> records_;
};

}  // namespace obliq
