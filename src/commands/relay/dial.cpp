#include "commands/relay/dial.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "contract/field.h"
#include "sandboxd/client.h"

namespace sandboxd::relay {
namespace {

constexpr timeval kPatience{.tv_sec = 10};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::unexpected<Error> failed_with(int code) {
  return fail(errno_text(code == EAGAIN || code == EINPROGRESS ? ETIMEDOUT : code));
}

Result<Fd> connect_to_address(const addrinfo& address) {
  Fd socket = TRY(own(::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  const int on = 1;
  TRY(check(::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt"));
  for (const int timeout : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    TRY(check(::setsockopt(socket.get(), SOL_SOCKET, timeout, &kPatience, sizeof kPatience), "setsockopt"));
  }
  if (::connect(socket.get(), address.ai_addr, address.ai_addrlen) != 0) return failed_with(errno);
  return socket;
}

Result<Fd> connect_to_host(const Destination& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status = ::getaddrinfo(host.host.c_str(), std::to_string(host.port).c_str(), &hints, &found);
  if (status != 0) return fail(::gai_strerror(status));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, ::freeaddrinfo);
  for (const addrinfo* address = found;; address = address->ai_next) {
    Result<Fd> socket = connect_to_address(*address);
    if (socket || address->ai_next == nullptr) return socket;
  }
}

// One round of a handshake: sends `plain`, and gives what comes back.
Result<std::string> converse(Bridge::Remote& remote, const std::string& plain) {
  TRY(write_all(remote.socket.get(), remote.tls ? remote.tls->encrypt(plain) : plain));
  Result<std::string> bytes = read_once(remote.socket.get(), 64 * kKiB);
  if (!bytes) return failed_with(bytes.error().code);
  if (bytes->empty()) return fail("it closed the connection; a gateway with TLS needs wss://");
  if (!remote.tls) return bytes;
  std::string answer;
  if (remote.tls->decrypt(*bytes, answer) || !answer.empty()) return answer;
  const std::string problem = remote.tls->certificate_problem();
  if (problem.empty()) return fail("TLS failed; a gateway without it needs ws://");
  return fail("its certificate is not trusted: " + problem + "; $SANDBOXD_CA_FILE can name a private CA");
}

std::unexpected<Error> explain_refusal(const WebSocket& refused) {
  const Json body = parse_json(refused.refusal_body).value_or(Json());
  const Field error = Field(body, "")["error"];
  const auto message = error["message"].text();
  if (message) {
    throw ClientError(*message, error["reason"].text().value_or(""), error["cause"].text().value_or(""));
  }
  if (refused.refusal_status == 0) return fail("its answer is not a WebSocket's");
  return fail("it answered with the HTTP status " + std::to_string(refused.refusal_status));
}

}  // namespace

Result<Bridge::Remote> dial(const cli::GatewayUrl& gateway) {
  const std::string token(trimmed(variable("SANDBOXD_TOKEN")));
  if (!std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    return fail("$SANDBOXD_TOKEN has a character that no token has");
  }
  const Url& url = gateway.url;
  Bridge::Remote remote;
  if (url.is_secure) remote.tls.emplace(TRY(load_trust(variable("SANDBOXD_CA_FILE"))), url.destination.host);
  remote.socket = TRY(connect_to_host(url.destination));
  while (remote.tls && !remote.tls->is_established()) TRY(converse(remote, {}));

  const std::string base = url.path.substr(0, url.path.find_last_not_of('/') + 1);
  remote.websocket = WebSocket::client(url.authority, base + std::string(kSocketRoute), token);
  WebSocket& websocket = *remote.websocket;
  while (websocket.state == WebSocket::State::opening) {
    websocket.feed(TRY(converse(remote, std::exchange(websocket.unsent, {}))));
  }
  if (websocket.state == WebSocket::State::closed) return explain_refusal(websocket);
  return remote;
}

}  // namespace sandboxd::relay
