#pragma once

#include <deque>
#include <functional>
#include <map>

#include "commands/common/daemon.h"
#include "commands/common/job_source.h"

namespace sandboxd::mcp {

// What the MCP client wants of the call that is under way.
enum class Intent : std::uint8_t { proceed, cancel, quit };

// Keeps that client served while the daemon works. `on_input` is called when one of the fds is readable.
struct ClientHooks {
  int input = -1, signals = -1;
  std::function<void()> on_input;
  std::function<Intent()> intent;
};

// An error's code is the errno of a file_error.
struct ToolError : Error {
  // Who the message is written for: `tool` for the model, `call` and `setup` for whoever uses the daemon.
  // Nothing in a call's arguments can mend the setup, which is the job file, the daemon and opening a
  // session.
  enum class Origin : std::uint8_t { tool, call, setup };

  ToolError(Error error, std::string why = {}, Origin from = Origin::tool)
      : Error(std::move(error)), cause(std::move(why)), origin(from) {}
  std::string cause;  // empty if there is no word for it
  Origin origin;
};
template <class T = void>
using ToolResult = Result<T, ToolError>;

// What a session would be given: the daemon's contract for the job, and its entry for the policy.
struct Terms {
  Json contract, policy;
  std::size_t undo_calls = 0;
};

struct Undone {
  std::vector<std::string> calls;  // the newest first
  bool has_memory = false;         // the variables and processes have come back with the files
};

// The handle that asks for a sandbox of its own.
inline constexpr const char* kNewSandbox = "new";

// The sessions that the tools work in: one for each handle, and one for all calls that give none. It reaches
// the daemon and opens a session when they are needed, so that a fault is one call's error and not the
// server's end.
//
// A handle is its session's id. Only those that were opened here are taken, so that a model cannot reach the
// user's other sessions.
class Sandbox {
 public:
  Sandbox(cli::DaemonOptions daemon, cli::JobSource job, std::size_t undo_calls, ClientHooks hooks)
      : options_(std::move(daemon)),
        job_(std::move(job)),
        undo_calls_(undo_calls),
        hooks_(std::move(hooks)) {}

  // `on_input` may call this while another call waits.
  Result<Terms> terms();
  // Chooses the session for all that follows, until leave(). An empty handle means the shared one.
  ToolResult<> enter(const std::string& handle);
  void leave();
  // Empty unless a session has been opened for a handle since enter().
  [[nodiscard]] std::string new_handle() const;

  // A method of the session.
  ToolResult<Json> call(const char* method, Json params);
  // Ahead of a call that may change files. `what` names that call to the model.
  ToolResult<> checkpoint(std::string what);
  // Takes the session back to before so many of those calls.
  ToolResult<Undone> undo(std::size_t calls);
  // Replaces the session by a new one.
  ToolResult<> reset();
  // Waits until one of the hooks' fds is readable.
  void idle();
  void close();
  // What was lost since the last time, which the model must be told.
  std::string take_notice() { return std::exchange(session_.notice, {}); }

 private:
  struct Checkpoint {
    std::string what;
    ToolResult<std::string> snapshot;
  };
  struct Session {
    std::string id, notice;
    std::string ended;  // the id of one that has ended by itself, until another has taken its place
    bool is_writable = false, can_save_memory = false;
    std::deque<Checkpoint> checkpoints;  // the newest first
  };

  Result<cli::LoadedJob> load() const;
  ToolResult<> connect();
  ToolResult<> open();
  // Gives whether the job now starts from the files that the ended session has saved.
  ToolResult<bool> resume_saved(cli::LoadedJob& loaded);
  ToolResult<> check_volumes_are_free();
  // Each makes do with the files where it cannot have the memory too.
  ToolResult<Json> save();
  ToolResult<Json> restore(const std::string& snapshot);
  void forget_checkpoints(Session& session, std::size_t first, std::size_t count = SIZE_MAX);
  // Gives the daemon's whole answer.
  ToolResult<Json> request(const char* method, const Json& params, cli::UploadFiles uploads = {});
  ToolResult<Json> await(const char* method, const Json& params, cli::UploadFiles uploads);
  void finish_opening();

  cli::DaemonOptions options_;
  cli::JobSource job_;
  std::size_t undo_calls_;
  ClientHooks hooks_;
  std::unique_ptr<cli::Daemon> daemon_;
  std::map<std::string, Session> sessions_;  // by handle, but for the one that is entered
  std::optional<std::string> handle_;        // as given to enter()
  Session session_;
  std::int64_t abandoned_ = 0;  // a session.open that was under way when the client quit
};

}  // namespace sandboxd::mcp
