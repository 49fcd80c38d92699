#include "supervisor/api/server.h"

#include <grp.h>
#include <pwd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/loop/log.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

constexpr std::size_t kMaxConnectionsEach = 2048;
constexpr std::size_t kMaxEmergencies = 32;
// The last fds are kept for emergencies, and for the work in hand.
constexpr long kKeptFds = 128;
// Read before main, since the supervisor's filter refuses the call.
const long kMaxFds = ::sysconf(_SC_OPEN_MAX);

// These look at work or end it, and start none.
bool is_for_emergencies(std::string_view method) {
  constexpr std::array kStarts{"admin.",     "approval.",  "audit.",       "daemon.",      "job.list",
                               "job.cancel", "job.delete", "session.list", "session.close"};
  return std::ranges::any_of(kStarts, [&](const char* start) { return method.starts_with(start); });
}

Result<std::vector<gid_t>> peer_groups(int socket) {
  std::vector<gid_t> groups(NGROUPS_MAX);
  socklen_t size = NGROUPS_MAX * sizeof(gid_t);
  TRY(check(::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size), "read a client's groups"));
  groups.resize(size / sizeof(gid_t));
  return groups;
}

// Names may come from a directory server, so this blocks.
Result<Caller> identify(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  TRY(check(::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "read a client's credentials"));
  std::vector<gid_t> groups = TRY(peer_groups(socket));
  groups.push_back(peer.gid);

  Caller caller{.uid = peer.uid};
  thread_local std::vector<char> room(256 * kKiB);  // a group's entry lists its members
  passwd user{};
  passwd* found_user = nullptr;
  if (::getpwuid_r(peer.uid, &user, room.data(), room.size(), &found_user) == 0 && found_user != nullptr) {
    caller.user = user.pw_name;
  }
  for (const gid_t gid : groups) {
    caller.groups.push_back(std::to_string(gid));
    group entry{};
    group* found = nullptr;
    if (::getgrgid_r(gid, &entry, room.data(), room.size(), &found) == 0 && found != nullptr) {
      caller.groups.emplace_back(entry.gr_name);
    }
  }
  return caller;
}

}  // namespace

void Server::listen(Fd socket) {
  listener_ = Watch(loop_, std::move(socket));
  accept();
}

void Server::accept() {
  auto socket = own(::accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC), "accept");
  if (!socket && socket.error().code != EAGAIN && socket.error().code != ECONNABORTED) {
    log::warning(socket.error().message);  // out of fds or memory: the client waits its turn
    return pause_.after(std::chrono::milliseconds(250), [this] { accept(); });
  }
  if (socket) adopt(std::move(*socket));
  listener_.when_readable([this] { accept(); });
}

void Server::adopt(Fd socket, std::function<void()> on_closed) {
  const int number = socket.get();
  loop_.offload(
      EventLoop::kWelcomeWork, [number] { return identify(number); },
      [this, socket = std::move(socket), on_closed = std::move(on_closed)](Result<Caller> caller) mutable {
        log::if_failed(caller);
        if (caller) welcome(std::move(socket), std::move(*caller), on_closed);
      });
}

// The kernel gives out the lowest free fd, so a high one means that few are left.
Checked<> Server::check_room(const CallerId& caller, int socket) {
  if (connections_of_[caller] >= kMaxConnectionsEach) {
    return refuse(Cause::too_many_requests,
                  "one caller can have " + std::to_string(kMaxConnectionsEach) + " connections");
  }
  if (socket >= kMaxFds - kKeptFds) {
    return refuse(Cause::too_many_requests, "the daemon has nearly " + std::to_string(kMaxFds) +
                                                " files open, which is its limit; try again later");
  }
  return {};
}

void Server::welcome(Fd socket, Caller caller, const std::function<void()>& on_closed) {
  const Checked<> room = check_room(caller.id(), socket.get());
  if (!room && !catalog_.is_admin(caller)) {
    return log::if_failed(write_all(socket.get(), rpc::error_line({}, {room.error()})));
  }
  const auto client =
      clients_.insert(clients_.end(), {.socket = socket.get(), .is_counted = room.has_value()});
  if (room) {
    ++connections_of_[caller.id()];
  } else {
    emergencies_.push_back(&*client);
  }
  // The oldest makes way, or a program of root's that leaks connections would take these too.
  if (emergencies_.size() > kMaxEmergencies) {
    emergencies_.front()->connection->close();
    emergencies_.pop_front();
  }
  const auto forget = [this, client, on_closed](Connection& closed) {
    if (client->is_counted) --connections_of_[closed.caller().id()];
    emergencies_.remove(&*client);
    clients_.erase(client);
    if (on_closed) on_closed();
  };
  client->connection =
      std::make_shared<Connection>(loop_, std::move(socket), std::move(caller), barrier_,
                                   std::bind_front(&Server::serve, this, std::ref(*client)), forget);
  client->connection->start();
}

void Server::serve(Client& client, const std::shared_ptr<Call>& call, rpc::Request request) {
  if (!client.is_counted && !is_for_emergencies(request.method)) {
    const CallerId caller = call->caller().id();
    if (const Checked<> room = check_room(caller, client.socket); !room) return call->refuse(room.error());
    client.is_counted = true;
    ++connections_of_[caller];
    emergencies_.remove(&client);
  }
  serving_ = &client;
  handler_(call, std::move(request));
}

std::vector<Method> Server::methods() {
  return {{"connection.act_as", std::bind_front(&Server::act_as, this), {"name", "policies"}}};
}

Checked<> Server::act_as(const Asked& asked) {
  const Client& client = *serving_;
  const Field& params = asked.params;
  const Caller& gateway = client.connection->caller();
  if (!gateway.name.empty()) return refuse(Cause::caller_not_allowed, "this connection has a name already");
  if (!catalog_.config.gateways.has(gateway)) {
    return refuse(Cause::caller_not_allowed,
                  gateway.in_words() + " is not among the gateways in the daemon's configuration");
  }
  Caller named{.uid = gateway.uid, .user = gateway.user};
  named.name = TRY(parse_caller_name(params["name"]));
  if (params["policies"]) named.policies = TRY(params["policies"].texts());
  TRY(check_room(named.id(), client.socket));
  --connections_of_[gateway.id()];
  ++connections_of_[named.id()];
  asked.call->answer({{"caller", named.to_json()}});
  client.connection->set_caller(std::move(named));
  return {};
}

bool Server::has_unsent_answers() const {
  return std::ranges::any_of(clients_,
                             [](const Client& client) { return client.connection->unsent_bytes() > 0; });
}

}  // namespace sandboxd
