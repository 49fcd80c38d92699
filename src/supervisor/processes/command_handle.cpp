#include "supervisor/processes/command_handle.h"

#include <sys/wait.h>

#include "wire/session.h"

namespace sandboxd {

ProcessEnd end_from_wait_status(int wait_status, std::int64_t monotonic_ns) {
  const Clock::time_point when{std::chrono::nanoseconds(monotonic_ns)};
  if (WIFEXITED(wait_status)) return {.exit_code = WEXITSTATUS(wait_status), .when = when};
  return {.signal = WTERMSIG(wait_status), .when = when};
}

ProcessEnd failed_end(std::string why) {
  return {.failure = Ending::fault(Cause::setup_failed, std::move(why))};
}

Ending python_missing(std::string found) { return {Status::error, Cause::python_missing, std::move(found)}; }

Ending init_was_killed() { return Ending::fault(Cause::cell_lost, "the cell's init was ended from outside"); }

ProcessEnd CommandEnd::explained(const std::string& user, const std::string& folder) const {
  if (folder_errno == 0 && !lacks_user) return how;
  Ending failure{Status::error, lacks_user ? Cause::no_such_user : Cause::exec_failed};
  failure.refusal = lacks_user ? unknown_user(user) : file_refusal("enter", folder, folder_errno, "/cwd");
  return {.exit_code = 126, .failure = std::move(failure)};
}

// A reaper that is killed takes its command with it.
CommandHandle::CommandHandle(EventLoop& loop, Fd socket, Events events)
    : events_(std::move(events)),
      channel_(loop, std::move(socket), std::bind_front(&CommandHandle::on_report, this),
               [this] { end({.how = {.signal = SIGKILL}, .is_order_lost = !is_accepted_}); }) {}

void CommandHandle::signal(int number) {
  // Only a reaper that has been stopped falls so far behind.
  if (channel_.unsent() == 0) channel_.send(Packet::of(wire::CommandSignal{number}));
}

void CommandHandle::on_report(Packet packet) {
  using Kind = wire::CommandReport::Kind;
  const auto report = packet.take_header<wire::CommandReport>();
  if (!report) return end({failed_end(report.error().message)});
  switch (report->kind) {
    case Kind::accepted: is_accepted_ = true; break;
    case Kind::no_user: return end({.lacks_user = true});
    case Kind::no_folder: return end({.folder_errno = report->value});
    case Kind::not_started:
      // The exit codes are a shell's.
      return end({{.exit_code = report->value == ENOENT ? 127 : 126,
                   .exec_errno = report->value,
                   .program_head = packet.bytes}});
    case Kind::exited: return end({end_from_wait_status(report->value, report->monotonic_ns)});
    case Kind::started:
      if (const auto executed = std::exchange(events_.executed, nullptr)) {
        executed(packet.fds.empty() ? Fd() : std::move(packet.fds.front()));
      }
  }
}

void CommandHandle::end(CommandEnd how) {
  if (const auto ended = std::exchange(events_, {}).ended) ended(std::move(how));
}

}  // namespace sandboxd
