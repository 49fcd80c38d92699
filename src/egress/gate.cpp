#include "egress/gate.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <thread>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "egress/client_connection.h"
#include "wire/own_socket.h"

namespace sandboxd::egress {
namespace {

using Report = wire::GateReport::Kind;

// Each has a thread. A job can have its own few, whatever the others have.
constexpr std::uint64_t kMaxClients = 8192, kReservedClients = 8;

Result<> as_result(const Checked<>& checked) { return checked ? Result<>{} : fail(checked.error().message); }

// As an editor saves it, a value may have a mark before it and a line break after.
Result<std::string> as_header_text(std::string_view value) {
  if (value.starts_with("\xef\xbb\xbf")) value.remove_prefix(3);
  value.remove_prefix(std::min(value.find_first_not_of(" \t\r\n"), value.size()));
  value = value.substr(0, value.find_last_not_of(" \t\r\n") + 1);
  if (value.empty() || printable(value) != value) return fail("its file must hold one line of text");
  return std::string(value);
}

}  // namespace

void Gate::serve(Packet order) {
  const auto gate = std::make_shared<Gate>();
  gate->reports_ = std::move(order.fds[wire::GateOrder::reports]);
  auto listener = gate->open(order);
  if (!listener) return gate->report({Report::failed}, listener.error().message);
  order = {};
  std::array<pollfd, 2> waiting{{{gate->reports_.get(), POLLIN}, {listener->get(), POLLIN}}};
  while (::poll(waiting.data(), waiting.size(), -1) > 0 && waiting[0].revents == 0) {
    Fd client(::accept4(listener->get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!client) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (client) start_client(gate, std::move(client));
  }
  listener->reset();
  gate->close();
}

Result<Fd> Gate::open(Packet& order) {
  using Index = wire::GateOrder;
  revision_ = TRY(order.take_header<wire::GateOrder>()).revision;
  stop_ = TRY(own(::eventfd(0, EFD_CLOEXEC), "eventfd"));
  auto policy = parse_policy(TRY(read_all(order.fds[Index::policy].get())));
  const auto config = parse_config(TRY(read_all(order.fds[Index::config].get())), {1, 16});
  if (!policy || !config) return fail("the proxy cannot read the policy");
  policy_ = std::move(*policy);
  upstream_proxy_ = config->upstream_proxy;
  authorities_ = TRY(read_all(order.fds[Index::authorities].get()));
  const Json asked = TRY(parse_json(TRY(read_all(order.fds[Index::asked].get(), kMiB))));
  TRY(as_result(read_grants(asked)));

  std::string trusted = authorities_;
  if (Field(asked, "")["trusts_host"].flag(false).value_or(false)) trusted += "\n" + host_authorities();
  if (!placeholders_.empty()) {
    trusted += "\n" + authority_.emplace(TRY(CertificateAuthority::make())).certificate_pem();
  }
  Packet from_init = TRY(during("listen in the cell", receive_packet(order.fds[Index::listener].get())));
  if (from_init.fds.size() != 1) return fail("the proxy has too many open files");
  if (std::ranges::any_of(asked_, is_loopback)) init_ = std::move(order.fds[Index::listener]);
  report({Report::open}, {}, fd_list(TRY(memory_file("authorities", trusted))));
  return std::move(from_init.fds.front());
}

// The supervisor's word is held against the policy, which comes from the launcher.
Checked<> Gate::read_grants(const Json& asked) {
  const Field root(asked, "a gate's order");
  asked_ = TRY(parse_destinations(root["network"]));
  has_installs_ = TRY(root["installs"].flag(false));
  for (const Field& secret : TRY(root["secrets"].members())) {
    placeholders_[secret.key()] = TRY(secret.text());
    if (!policy_.secrets.contains(secret.key()) || placeholder_of(secret.key()).empty()) {
      return secret.wrong("is not in the policy");
    }
  }
  return {};
}

void Gate::start_client(const std::shared_ptr<Gate>& gate, Fd client) {
  static std::atomic<std::uint64_t> all_clients = 0;
  // Those past max_open are told why, unless there are as many again.
  if (gate->clients_ >= (2 * gate->rules().max_open) + kReservedClients) return;
  if (gate->clients_ >= kReservedClients && all_clients >= kMaxClients) return;
  ++all_clients;
  ++gate->clients_;
  const std::shared_ptr<Gate> counted(gate.get(), [gate](Gate*) {
    --gate->clients_;
    --all_clients;
  });
  try {
    // Not joined, since a look-up of a name cannot be cut short.
    std::thread([counted, socket = std::move(client)]() mutable {
      serve_client(*counted, std::move(socket));
    }).detach();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the visitor sees its connection close
  }
}

void Gate::close() {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  ::eventfd_write(stop_.get(), 1);
  on_connection_end_.wait(lock, [this] { return open_connections_ == 0; });
  report({Report::closed});
}

void Gate::report(wire::GateReport what, const std::string& text, std::vector<Fd> fds) const {
  // This fails only if the job has ended.
  std::ignore = send_packet(reports_.get(), Packet::of(what, text, std::move(fds)));
}

std::unexpected<ProxyError> Gate::deny(const std::string& destination, const char* reason,
                                       const std::string& message) {
  constexpr std::uint64_t kQuickDenials = 100;
  if (++denials_ > kQuickDenials) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  report({Report::denial}, destination + '\0' + reason);
  return std::unexpected(ProxyError{403, message});
}

ProxyResult<> Gate::admit(const Destination& destination) {
  const std::string name = destination.text();
  const std::string field(rules().missing_field(destination));
  if (!field.empty()) return deny(name, "not_listed", name + " is not in the policy's " + field);
  if (covers(asked_, destination)) return {};
  return deny(name, "not_asked_for",
              "the policy's network.allow or network.allow_private lists " + name +
                  ", but the job's network does not");
}

bool Gate::is_in_cell(const Destination& destination) const {
  return init_ && is_loopback(destination) && std::ranges::count(asked_, destination) == 0;
}

Result<Fd> Gate::socket_in_cell(bool is_v6) {
  const std::scoped_lock lock(init_mutex_);
  TRY(send_packet(init_.get(), Packet::of(wire::SocketOrder{is_v6})));
  Packet answer = TRY(receive_packet(init_.get()));
  if (answer.fds.size() != 1) return fail("the cell has no such socket");
  return std::move(answer.fds.front());
}

std::unexpected<ProxyError> Gate::deny_bytes(const Destination& destination) {
  return deny(
      destination.text(), "max_mib",
      "the job has moved its " + std::to_string(rules().max_mib) + " MiB (the policy's network.max_mib)");
}

std::unexpected<ProxyError> Gate::deny_connections(const Destination& destination, const char* field,
                                                   std::uint64_t max_count) {
  return deny(
      destination.text(), field,
      "the job has its " + std::to_string(max_count) + " connections (the policy's network." + field + ")");
}

ProxyResult<> Gate::count_look_up(const Destination& destination) {
  if (bytes_ > rules().max_mib * kMiB) return deny_bytes(destination);
  if (++look_ups_ <= rules().max_connections) return {};
  return deny_connections(destination, "max_connections", rules().max_connections);
}

ProxyResult<> Gate::begin_connection(const Destination& destination) {
  if (bytes_ > rules().max_mib * kMiB) return deny_bytes(destination);
  std::unique_lock lock(mutex_);
  if (is_closed_) return std::unexpected(ProxyError{503, "the job has ended"});
  const bool is_at_max_open = open_connections_ >= rules().max_open;
  if (!is_at_max_open && connections_ < rules().max_connections) {
    ++connections_;
    ++open_connections_;
    return {};
  }
  lock.unlock();
  if (is_at_max_open) return deny_connections(destination, "max_open", rules().max_open);
  return deny_connections(destination, "max_connections", rules().max_connections);
}

Result<> Gate::count_bytes(const Destination& destination, std::size_t bytes) {
  bytes_ += bytes;
  if (bytes_ <= rules().max_mib * kMiB) return {};
  return fail(deny_bytes(destination).error().message);
}

void Gate::end_connection(const wire::GateReport& totals, const std::string& text) {
  if (!text.empty()) report(totals, text);
  const std::scoped_lock lock(mutex_);
  --open_connections_;
  on_connection_end_.notify_all();
}

ProxyResult<Fd> Gate::fetch_wheels(const std::string& request, const Stream& client) {
  constexpr std::uint64_t kMaxInstalls = 256;
  if (request.size() > 15 * kKiB) return std::unexpected(ProxyError{431, "ask for fewer packages at a time"});
  if (++installs_ > kMaxInstalls) {
    return std::unexpected(ProxyError{429, "a session can ask the installer 256 times"});
  }
  const auto ask = [&]() -> Result<Packet> {
    SocketPair sockets = TRY(make_socket_pair(SOCK_SEQPACKET));
    report({Report::install}, request, fd_list(std::move(sockets.theirs)));
    Stream supervisor(std::move(sockets.ours), stop_fd());
    supervisor.serve_for(client);
    TRY(supervisor.await(POLLIN, std::chrono::hours(1)));
    return receive_packet(supervisor.fd());
  };
  Result<Packet> answer = ask();
  if (!answer) return std::unexpected(ProxyError{503, "no answer from the installer"});
  if (answer->fds.empty()) return std::unexpected(ProxyError{422, answer->bytes});
  return std::move(answer->fds.front());
}

std::vector<std::string> Gate::secrets_for(const Destination& destination) const {
  std::vector<std::string> names;
  for (const auto& [name, placeholder] : placeholders_) {
    if (covers(policy_.secrets.at(name).hosts, destination)) names.push_back(name);
  }
  return names;
}

Result<std::string> Gate::use_secret(const std::string& secret, const Destination& destination) {
  SocketPair answer = TRY(make_socket_pair(SOCK_SEQPACKET));
  TRY(send_packet(wire::kProxyLauncherFd,
                  Packet::of(wire::SecretOrder{revision_}, secret, fd_list(std::move(answer.theirs)))));
  Packet file = TRY(receive_packet(answer.ours.get()));
  if (const int error = TRY(file.take_header<wire::SecretValue>()).error; error != 0) {
    return fail("read its file", error);
  }
  std::string value = TRY(as_header_text(file.bytes));
  TRY(send_packet(reports_.get(),
                  Packet::of(wire::GateReport{Report::secret}, destination.text() + '\0' + secret)));
  if (!note_sent(value)) return fail("it has been sent in too many forms");
  return value;
}

bool Gate::note_sent(const std::string& form) {
  constexpr std::size_t kMaxForms = 256;
  const std::scoped_lock lock(mutex_);
  if (sent_forms_.size() < kMaxForms) sent_forms_.insert(form);
  return sent_forms_.contains(form);
}

std::vector<std::string> Gate::sent_forms() const {
  const std::scoped_lock lock(mutex_);
  return {sent_forms_.begin(), sent_forms_.end()};
}

Result<Tls> Gate::impersonate(const std::string& host) const {
  return authority_ ? authority_->impersonate(host) : fail("the job has no secrets");
}

}  // namespace sandboxd::egress
