#pragma once

#include <map>
#include <memory>

#include "inside/agent/guest_enclosure.h"
#include "inside/agent/relayed_process.h"
#include "supervisor/guest/tunnel.h"

namespace sandboxd {

// A guest's end of its stream. It does what a GuestLink asks, with the classes that run a native cell's
// processes. The guest ends when this does.
class Agent {
 public:
  Agent(EventLoop& loop, GuestEnclosure& enclosure, Fd incoming, Fd outgoing, bool is_in_vm);

 private:
  void take(Message message, ChannelId channel, std::string payload);
  Result<> take_for_cell(Message message, std::string payload);
  void take_for_first_of_copy(Message message);
  void answer_whether_waiting(const Result<>& done);
  Result<> wake(std::string payload);
  void become_copy();
  Result<> prepare(std::string_view payload);
  void transfer(std::string_view payload);
  void start(ChannelId channel, std::string payload);
  void open_tunnel(ChannelId channel, Fd socket);
  void accept();
  // `ended` is how many processes have just done so.
  void tell_status(bool is_answer, std::uint64_t ended = 0);

  EventLoop& loop_;
  GuestEnclosure& enclosure_;
  bool is_in_vm_;
  GuestStream stream_;
  std::unique_ptr<CellProcesses> cell_;
  std::map<ChannelId, std::unique_ptr<RelayedProcess>> processes_;
  std::vector<std::unique_ptr<RelayedProcess>> disowned_;
  std::map<ChannelId, Tunnel> tunnels_;
  Watch gate_;
  ChannelId last_tunnel_ = 0;
  FileCall transfer_;

  bool is_copy_ = false;  // it has been restored from a snapshot
  GuestStatus totals_, totals_before_copy_;
  bool is_at_process_limit_ = false;
};

}  // namespace sandboxd
