#include "commands/gateway/server.h"

#include <sys/socket.h>

#include <algorithm>
#include <ranges>

#include "base/loop/log.h"

namespace sandboxd::gateway {
namespace {

// A client has this long to say what it wants, before a newcomer may take its place.
constexpr auto kGrace = std::chrono::seconds(1);
constexpr auto kPause = std::chrono::milliseconds(10);

}  // namespace

Server::Server(Connection::Context context) : context_(std::move(context)), pause_(context_.loop) {
  context_.on_closed = [this](Connection& closed) {
    connections_.erase(&closed);
    context_.load.connections = connections_.size();
  };
}

void Server::listen(Fd socket) {
  listener_ = Watch(context_.loop, std::move(socket));
  listener_.when_readable([this] { accept(); });
}

// A client for whom there is no room waits in the kernel's queue.
void Server::accept() {
  const auto await = [this] { listener_.when_readable([this] { accept(); }); };
  if (connections_.size() >= context_.limits.connections) {
    make_room();
    return pause_.after(kPause, await);
  }
  auto socket = own(::accept4(listener_.fd(), nullptr, nullptr, SOCK_CLOEXEC), "accept");
  if (socket) {
    auto connection = std::make_unique<Connection>(context_, std::move(*socket));
    Connection* key = connection.get();
    connections_[key] = std::move(connection);
    context_.load.connections = connections_.size();
  } else if (socket.error().code != EAGAIN && socket.error().code != ECONNABORTED) {
    log::warning(socket.error().message);
    return pause_.after(kGrace, await);
  }
  await();
}

void Server::make_room() {
  Connection* oldest_idle = std::ranges::min(std::views::keys(connections_), {}, &Connection::idle_since);
  if (oldest_idle->idle_since() < Clock::now() - kGrace) oldest_idle->close();
}

void Server::close_revoked(const Guard& guard) {
  for (Connection* connection : std::views::keys(connections_)) {
    if (connection->token() != nullptr && !guard.is_current(*connection->token())) connection->close();
  }
}

void Server::drain(Callback done) {
  context_.is_draining = true;
  when_drained_ = std::move(done);
  listener_.close();
  for (Connection* connection : std::views::keys(connections_)) connection->drain();
  check_drained();
}

void Server::check_drained() {
  for (Connection* connection : std::views::keys(connections_)) {
    if (connection->idle_since() < Clock::now() - kGrace) connection->close();
  }
  if (connections_.empty()) {
    pause_.cancel();
    return when_drained_();
  }
  pause_.after(kPause, [this] { check_drained(); });
}

}  // namespace sandboxd::gateway
