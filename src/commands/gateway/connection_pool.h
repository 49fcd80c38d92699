#pragma once

#include <sys/socket.h>

#include <memory>
#include <vector>

#include "base/sys/unix_socket.h"
#include "commands/gateway/daemon_connection.h"

namespace sandboxd::gateway {

// Lends connections to the daemon, and keeps those that come back for the next call.
class ConnectionPool {
 public:
  class Lease final : public Operation {
   public:
    Lease(ConnectionPool& pool, std::unique_ptr<DaemonConnection> lent)
        : connection(std::move(lent)), pool_(pool) {}
    ~Lease() override {
      if (pool_.free_.size() < kMaxKept && connection->is_free()) {
        pool_.free_.push_back(std::move(connection));
      }
    }

    std::unique_ptr<DaemonConnection> connection;

   private:
    ConnectionPool& pool_;
  };

  ConnectionPool(EventLoop& loop, std::string socket, std::string act_as)
      : loop_(loop), socket_(std::move(socket)), act_as_(std::move(act_as)) {}

  // Gives null if the daemon cannot be reached, which `answered` has then been told.
  std::unique_ptr<Lease> call(std::string_view method, std::string params,
                              DaemonConnection::Answered answered,
                              DaemonConnection::Notified notified = nullptr) {
    auto connection = borrow();
    if (!connection) {
      answered(reject(Cause::daemon_unreachable, "cannot reach the daemon: " + connection.error().message));
      return nullptr;
    }
    (*connection)->call(method, std::move(params), std::move(answered), std::move(notified));
    return std::make_unique<Lease>(*this, std::move(*connection));
  }

  void close_free() { free_.clear(); }

 private:
  static constexpr std::size_t kMaxKept = 128;

  Result<std::unique_ptr<DaemonConnection>> borrow() {
    while (!free_.empty()) {
      std::unique_ptr<DaemonConnection> connection = std::move(free_.back());
      free_.pop_back();
      if (connection->is_free()) return connection;
    }
    // A daemon that hangs must not hold up the loop.
    return std::make_unique<DaemonConnection>(loop_, TRY(connect_to(socket_, SOCK_NONBLOCK)), act_as_);
  }

  EventLoop& loop_;
  std::string socket_, act_as_;
  std::vector<std::unique_ptr<DaemonConnection>> free_;
};

}  // namespace sandboxd::gateway
