#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/sys/result.h"

struct ssl_st;
struct ssl_ctx_st;

namespace sandboxd {

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// Both files are PEM. The first may hold a chain.
Result<TlsContext> load_tls(const std::string& certificate_file, const std::string& key_file);
// For clients, who trust the CAs of this PEM file, or without one those of the system.
Result<TlsContext> load_trust(const std::string& ca_file);

// One side of one connection, with no I/O of its own.
class TlsFilter {
 public:
  // The server's.
  explicit TlsFilter(const TlsContext& context);
  // The client's. `host` is a name or an address.
  TlsFilter(const TlsContext& context, const std::string& host);

  [[nodiscard]] bool is_established() const;
  // Why the server's certificate was refused. Empty if it was not.
  [[nodiscard]] std::string certificate_problem() const;

  // Appends to `plain`. Gives false once the peer has ended or broken the stream.
  bool decrypt(std::string_view received, std::string& plain);
  // These give what is to be sent. With nothing to encrypt, that is the handshake's own messages.
  std::string encrypt(std::string_view plain);
  std::string close_notify();

 private:
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
};

}  // namespace sandboxd
