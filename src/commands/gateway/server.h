#pragma once

#include <map>

#include "commands/gateway/connection.h"

namespace sandboxd::gateway {

// Accepts connections, and keeps their number within bounds.
class Server {
 public:
  explicit Server(Connection::Context context);

  void listen(Fd socket);
  // For new connections.
  void set_tls(TlsContext tls) { context_.tls = std::move(tls); }
  // Hangs up on those whose tokens have been removed or changed.
  void close_revoked(const Guard& guard);
  // Takes no more requests, and calls `done` once those that it has are answered.
  void drain(Callback done);

 private:
  void accept();
  void make_room();
  void check_drained();

  Connection::Context context_;
  Watch listener_;
  Timer pause_;
  std::map<Connection*, std::unique_ptr<Connection>> connections_;
  Callback when_drained_;
};

}  // namespace sandboxd::gateway
