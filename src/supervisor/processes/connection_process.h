#pragma once

#include "supervisor/processes/local_process.h"

namespace sandboxd {

// Only begins to, since the socket does not block.
bool connect_to_loopback(int socket, std::uint16_t port);

// A TCP connection to a session's loopback. Only init can make a socket in the cell's network.
class ConnectionProcess final : public LocalProcess {
 public:
  ConnectionProcess(CellProcesses& cell, std::uint16_t port, Listener& listener);

  void close_input() override;
  void resume_output() override;
  void stop() override { end_soon({}); }

  void on_helpers_changed() override {}
  void on_interpreter_end(const ProcessEnd& /*end*/, bool /*was_ready*/) override {}

 private:
  Result<> ask_for_sockets();
  void try_next_socket();
  void on_connected();
  void read();

  std::uint16_t port_;
  std::vector<Fd> untried_;
  Watch socket_;  // to init, and then to the server
};

}  // namespace sandboxd
