#include "egress/client_connection.h"

#include <algorithm>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "egress/dialer.h"
#include "egress/incoming.h"
#include "egress/secrets.h"

namespace sandboxd::egress {
namespace {

using http::as_chunk;
using http::Head;

constexpr std::uint16_t kHttpPort = 80, kHttpsPort = 443;
constexpr const char* kMalformed = "(malformed)";  // stands for a destination in denials
constexpr const char* kTunnelIsOpen = "HTTP/1.1 200 Connection established\r\n\r\n";

std::unexpected<ProxyError> proxy_error(int status, std::string message) {
  return std::unexpected(ProxyError{status, std::move(message)});
}

void add_upgrade(Head& head, const std::vector<std::string>& protocols) {
  head.headers.push_back({"Connection", "Upgrade"});
  for (const std::string& protocol : protocols) head.headers.push_back({"Upgrade", protocol});
}

Head onward_head(Head head, const Url& url) {
  head.remove_hop_by_hop();
  for (const char* name : {"Host", "Expect"}) head.remove(name);
  head.target = url.path;
  head.headers.insert(head.headers.begin(), {"Host", url.authority});
  return head;
}

// The registered transfer codings. A server might misread any other, and with it where the request ends.
bool is_compression(const std::string& coding) {
  return std::ranges::count(
             std::array<std::string_view, 5>{"gzip", "x-gzip", "deflate", "compress", "x-compress"}, coding) >
         0;
}

// Any kind of record, since some servers pass over an alert that comes before the ClientHello.
bool may_be_tls(std::string_view start) {
  return start[0] >= 0x14 && start[0] <= 0x18 && (start.size() == 1 || start[1] == 3);
}

class ClientConnection {
 public:
  ClientConnection(Gate& gate, Fd socket) : gate_(gate), client_(std::move(socket), gate.stop_fd()) {}

  void serve() {
    ProxyResult<bool> keeps_alive = true;
    while (keeps_alive.value_or(false)) keeps_alive = serve_request();
    outbound_.reset();
    if (!keeps_alive) answer(keeps_alive.error());
    client_.close_gracefully();
  }

 private:
  // The reason phrase has the message too, since that is all that clients show of a failed CONNECT.
  void answer(const ProxyError& why) {
    const std::string message = printable(why.message);
    const std::string body = "sandboxd: " + message + "\n";
    const Head head{.status = why.status,
                    .reason = (why.status == 403 ? "Forbidden: " : "") + message,
                    .headers = {{"Content-Type", "text/plain; charset=utf-8"},
                                {"Content-Length", std::to_string(body.size())},
                                {"Connection", "close"}}};
    std::ignore = client_.write(head.text() + body);
  }

  // Each of these gives whether another request may follow.
  ProxyResult<bool> serve_request() {
    auto request = Incoming::read_head(client_, Incoming::Kind::request);
    if (!request && request.error().code != 0) return false;
    if (!request) return proxy_error(400, request.error().message);
    const Head& head = (*request)->head;
    if (head.method == "CONNECT") {
      return tunnel_ ? proxy_error(400, "a tunnel cannot hold another") : open_tunnel(head);
    }
    if (gate_.has_installs() && !tunnel_ && head.target == wire::kInstallerUrl) return serve_install(head);
    const Url url = TRY(url_of(head));
    if (!std::ranges::all_of((*request)->codings, is_compression)) {
      return proxy_error(501, "this request has a transfer coding that the proxy does not know");
    }
    if (auto own = tunnel_ || url.is_secure ? std::nullopt : dial_cell(gate_, url.destination)) {
      return pass_on(*request, onward_head(head, url), *own, url.destination, false);
    }
    TRY(gate_.admit(url.destination));
    const Route route = tunnel_ ? *tunnel_ : TRY(Route::find(gate_, url.destination));
    return forward(*request, url, route);
  }

  ProxyResult<bool> serve_install(const Head& head) {
    const std::vector<std::string> requests = head.values_of("Install");
    if (requests.size() != 1) return proxy_error(400, "only pip can ask the installer");
    std::ignore = send_file(TRY(gate_.fetch_wheels(requests.front(), client_)));
    return false;
  }

  Result<> send_file(const Fd& file) {
    Head head{.status = 200, .reason = "OK", .headers = {{"Connection", "close"}}};
    head.add_framing(std::nullopt, true);
    TRY(client_.write(head.text()));
    while (true) {
      const std::string piece = TRY(read_once(file.get(), 256 * kKiB));
      TRY(client_.write(as_chunk(piece)));
      if (piece.empty()) return {};
    }
  }

  ProxyResult<Url> url_of(const Head& head) {
    const std::vector<std::string> hosts = head.values_of("Host");
    const bool names_no_host = head.target.starts_with('/');
    if (names_no_host && !tunnel_) return proxy_error(400, "this is a proxy; send a whole URL, or CONNECT");
    const std::string scheme = is_tunnel_secure_ ? "https://" : "http://";
    const bool has_plain_host = hosts.size() == 1 && Destination::parse(hosts.front(), 1);
    const auto url =
        Url::parse(names_no_host && has_plain_host ? scheme + hosts.front() + head.target : head.target);
    if (!url) {
      return gate_.deny(kMalformed, "malformed",
                        "this URL's host is not in a form that the policy's network.allow can list");
    }
    // A server that has many sites picks one by this, whichever was connected to.
    if (tunnel_ && url->destination != tunnel_->destination) {
      return gate_.deny(
          url->destination.text(), "host_mismatch",
          "this connection is to " + tunnel_->destination.text() + ", not " + url->destination.text());
    }
    return *url;
  }

  ProxyResult<bool> open_tunnel(const Head& head) {
    const auto destination = Destination::parse(head.target);
    if (!destination) {
      return gate_.deny(kMalformed, "malformed",
                        "this is not a HOST:PORT that the policy's network.allow can list");
    }
    if (auto own = dial_cell(gate_, *destination)) {
      if (client_.write(kTunnelIsOpen)) std::ignore = Stream::splice(client_, *own);
      return false;
    }
    TRY(gate_.admit(*destination));
    const Route route = TRY(Route::find(gate_, *destination));
    const bool has_secrets = !gate_.secrets_for(*destination).empty();
    const bool is_read = has_secrets || destination->port == kHttpPort;
    if (!is_read) outbound_ = TRY(Outbound::dial(gate_, route, true));
    if (!client_.write(kTunnelIsOpen)) return false;
    // From here on the client expects no answer of ours.
    const Result<bool> is_tls = check_client_hello(*destination, is_read);
    if (!is_tls) return false;
    if (!is_read) {
      std::ignore = Stream::splice(client_, outbound_->stream());
      return false;
    }
    tunnel_ = route;
    is_tunnel_secure_ = *is_tls;
    if (!*is_tls) return true;
    auto tls = gate_.impersonate(destination->host);
    return has_secrets && tls && client_.handshake(std::move(*tls));
  }

  // Gives whether the client speaks TLS. Fails if its TLS is for another host.
  Result<bool> check_client_hello(const Destination& destination, bool is_read) {
    const bool must_be_tls = destination.port == kHttpsPort;
    if (!is_read && !must_be_tls && !TRY(Stream::sends_first(client_, outbound_->stream()))) return false;
    if (client_.unread().empty()) TRY(client_.read_more());
    if (client_.unread().empty() || (!must_be_tls && !may_be_tls(client_.unread()))) return false;
    const Result<std::string> name = read_server_name(client_);
    if (!name && name.error().code != EPROTO) return std::unexpected(name.error());
    const auto named = Destination::parse(name.value_or("") + ":" + std::to_string(destination.port));
    if (name && (named == destination || (name->empty() && destination.address()))) return true;
    return fail(gate_.deny(named.value_or(destination).text(), name ? "tls_name_mismatch" : "not_tls", "")
                    .error()
                    .message);
  }

  ProxyResult<bool> forward(Incoming& request, const Url& url, const Route& route) {
    const bool is_secure = url.is_secure || is_tunnel_secure_;
    const bool has_secrets = !gate_.secrets_for(url.destination).empty();
    outbound_ = TRY(Outbound::dial(gate_, route, is_secure));
    outbound_->stream().serve_for(client_);
    if (const auto secured = is_secure ? verify_server(url.destination.host) : Result<>{}; !secured) {
      return proxy_error(502, "cannot reach " + url.destination.text() + ": " + secured.error().message);
    }
    Head head = onward_head(request->head, url);
    if (has_secrets) {
      // In the clear, anyone on the way could read it.
      const bool stays_here =
          !route.addresses.empty() && std::ranges::all_of(route.addresses, &Address::is_loopback);
      if (is_secure || stays_here || url.destination.port == kHttpPort) {
        TRY(put_in_secrets(gate_, url.destination, head));
      }
      head.remove("Accept-Encoding");  // so that an answer that repeats a secret can be masked
      head.headers.push_back({"Accept-Encoding", "identity"});
    }
    if (const std::optional<Url>& proxy = gate_.upstream_proxy();
        proxy && route.addresses.empty() && !is_secure) {
      head.target.insert(0, "http://" + url.destination.text());
      if (const auto credentials = proxy_credentials(*proxy)) {
        head.headers.push_back({"Proxy-Authorization", *credentials});
      }
    }
    const bool keeps_alive =
        TRY(pass_on(request, std::move(head), outbound_->stream(), url.destination, has_secrets));
    outbound_.reset();
    return keeps_alive;
  }

  // The request is framed anew, so that the next parser cannot disagree about where it ends.
  ProxyResult<bool> pass_on(Incoming& request, Head head, Stream& server, const Destination& destination,
                            bool has_secrets) {
    server.serve_for(client_);
    // After h2c, the client could name any host. What follows another upgrade cannot be masked.
    const std::vector<std::string> protocols = request->head.values_of("Upgrade");
    const bool may_upgrade = request->is_upgrade && protocols.size() == 1 &&
                             ::strcasecmp(protocols.front().c_str(), "websocket") == 0;
    if (may_upgrade) add_upgrade(head, protocols);
    if (!may_upgrade) head.headers.push_back({"Connection", "close"});

    auto response = exchange(request, std::move(head), server);
    if (response && (*response)->head.status == 101 && !may_upgrade) {
      response = fail("it switched protocols unasked");
    }
    // HTTP/1.0 has no transfer codings, and a secret could not be masked beneath one.
    if (response && !(*response)->codings.empty() && (has_secrets || request->head.is_http_1_0)) {
      response = fail("it used a transfer coding unasked");
    }
    if (!response) {
      return proxy_error(502, "no answer from " + destination.text() + ": " + response.error().message);
    }
    Mask mask(has_secrets ? gate_.sent_forms() : std::vector<std::string>{});
    return relay(request, *response, server, std::move(mask)).value_or(false);
  }

  Result<> verify_server(const std::string& host) {
    return outbound_->stream().handshake(TRY(verifying_client(host, gate_.operators_authorities())));
  }

  Result<Incoming> exchange(Incoming& request, Head head, Stream& server) {
    const bool is_chunked = request->has_body && !request->length;
    head.add_framing(request->length, is_chunked, request->codings);
    TRY(server.write(head.text()));
    if (request->has_body && !request->head.values_of("Expect").empty()) {
      TRY(client_.write("HTTP/1.1 100 Continue\r\n\r\n"));
    }
    Result<> sent;
    const Result<> read = request.read_body(
        [&](std::string_view piece) { return sent = server.write(is_chunked ? as_chunk(piece) : piece); });
    // A server may answer, and hang up, before it has the whole request.
    if (!read && sent) return std::unexpected(read.error());
    if (sent && is_chunked) sent = server.write(as_chunk({}));
    request->keeps_alive = request->keeps_alive && sent;
    const auto kind =
        head.method == "HEAD" ? Incoming::Kind::response_without_body : Incoming::Kind::response;
    while (true) {
      auto response = TRY(Incoming::read_head(server, kind));
      if (response->head.status / 100 != 1 || response->head.status == 101) return response;
    }
  }

  Result<bool> relay(const Incoming& request, Incoming& response, Stream& server, Mask mask) {
    Head head = response->head;
    head.remove_hop_by_hop();
    const bool is_upgrade = head.status == 101;
    const bool lacks_length = response->has_body && !response->length;
    // Its codings may hold "chunked", which must not be applied twice.
    const bool ends_with_stream =
        request->head.is_http_1_0 || (!response->codings.empty() && !response->is_chunked);
    const bool is_chunked = lacks_length && !ends_with_stream;
    const bool keeps_alive = request->keeps_alive && !ends_with_stream && !is_upgrade;
    head.add_framing(response->length, is_chunked, response->codings);
    if (is_upgrade) add_upgrade(head, response->head.values_of("Upgrade"));
    if (!is_upgrade && !keeps_alive) head.headers.push_back({"Connection", "close"});
    std::string text = head.text();
    mask.apply(text);
    TRY(client_.write(text));
    if (is_upgrade) {
      TRY(Stream::splice(client_, server));
      return false;
    }
    const auto send = [&](const std::string& piece) {
      return client_.write(is_chunked && !piece.empty() ? as_chunk(piece) : piece);
    };
    TRY(response.read_body([&](std::string_view piece) { return send(mask.pass(piece)); }));
    TRY(send(mask.finish()));
    if (is_chunked) TRY(client_.write(as_chunk({})));
    return keeps_alive;
  }

  Gate& gate_;
  Stream client_;
  std::unique_ptr<Outbound> outbound_;
  std::optional<Route> tunnel_;  // after a CONNECT whose requests we read
  bool is_tunnel_secure_ = false;
};

}  // namespace

void serve_client(Gate& gate, Fd socket) try {
  ClientConnection(gate, std::move(socket)).serve();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only this connection ends
}

}  // namespace sandboxd::egress
