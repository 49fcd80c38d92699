#pragma once

#include <functional>
#include <string>

#include "base/loop/channel.h"
#include "supervisor/cell/process.h"

namespace sandboxd {

ProcessEnd end_from_wait_status(int wait_status, std::int64_t monotonic_ns);
// A fault of ours kept it from running.
ProcessEnd failed_end(std::string why);
// `found` is the version that the cell has, if any.
Ending python_missing(std::string found);
Ending init_was_killed();

struct CommandEnd {
  ProcessEnd how;
  int folder_errno = 0;  // its working folder could not be entered
  bool lacks_user = false;
  bool is_order_lost = false;  // the keeper died with the order, and nothing has run

  // `how`, or the refusal for the user or folder that it was to have.
  [[nodiscard]] ProcessEnd explained(const std::string& user, const std::string& folder) const;
};

// The supervisor's side of a command's reaper. Destroying it kills the command and its descendants.
class CommandHandle {
 public:
  struct Events {
    std::function<void(Fd terminal)> executed;  // optional
    std::function<void(CommandEnd end)> ended;
  };

  CommandHandle(EventLoop& loop, Fd socket, Events events);

  void signal(int number);

 private:
  void on_report(Packet packet);
  void end(CommandEnd how);

  Events events_;
  bool is_accepted_ = false;
  Channel channel_;
};

}  // namespace sandboxd
