#include <sys/ioctl.h>
#include <termios.h>

#include <csignal>

#include "base/sys/files.h"
#include "clients/cpp/rpc_stream.h"
#include "commands/cli/commands.h"
#include "commands/cli/follow.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {
namespace {

// Meanwhile every key goes to the sandbox's terminal, which does the echoing and the signals.
class RawMode {
 public:
  RawMode() : is_on_(::tcgetattr(STDIN_FILENO, &saved_) == 0) {
    termios raw = saved_;
    ::cfmakeraw(&raw);
    if (is_on_) ::tcsetattr(STDIN_FILENO, TCSANOW, &raw);
  }
  RawMode(const RawMode&) = delete;
  RawMode& operator=(const RawMode&) = delete;
  // Drops what is unread, so that the terminal's answers to the sandbox do not reach the user's own shell.
  ~RawMode() {
    if (is_on_) ::tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved_);
  }

  [[nodiscard]] bool is_on() const { return is_on_; }

 private:
  termios saved_{};
  bool is_on_;
};

Json window_size() {
  winsize size{};
  ::ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
  return {{"rows", size.ws_row > 0 ? size.ws_row : 24}, {"cols", size.ws_col > 0 ? size.ws_col : 80}};
}

class Shell {
 public:
  Shell(Client& client, Fd signals) : client_(client), signals_(std::move(signals)) {}

  // `params` are those of process.start. Gives the shell's result.
  Result<Json> run(Json params) {
    if (raw_mode_.is_on()) params["pty"] = window_size();
    process_ = client_.call("process.start", params);
    const std::int64_t waiting = client_.send("process.wait", process_);
    while (true) {
      const std::optional<Json> message =
          client_.receive({signals_.get(), wants_input() ? STDIN_FILENO : -1});
      if (!message) {
        pass_on_signals();
        if (wants_input() && is_readable(STDIN_FILENO)) pass_on_input();
      } else if (message->contains("method")) {
        TRY(show((*message)["params"]));
      } else if ((*message)["id"] == waiting) {
        return result_of(*message);
      } else if ((*message)["id"] == writing_) {
        writing_ = 0;
      }
    }
  }

 private:
  [[nodiscard]] bool wants_input() const { return writing_ == 0 && !is_input_over_; }

  std::int64_t send(const char* method, Json params) {
    params.update(process_);
    return client_.send(method, params);
  }

  void pass_on_signals() {
    while (const int signal = take_signal(signals_.get())) {
      if (signal == SIGWINCH && raw_mode_.is_on()) send("process.resize", window_size());
      if (signal != SIGWINCH) send("process.signal", {{"signal", "SIGKILL"}});
    }
  }

  void pass_on_input() {
    const std::string bytes = read_once(STDIN_FILENO, 64 * kKiB).value_or("");
    is_input_over_ = bytes.empty();
    writing_ = send("process.write", {{"content", to_content(bytes)}, {"eof", is_input_over_}});
  }

  Result<> show(const Json& output) {
    const std::string bytes = from_content(output["content"]).value_or("");
    if (raw_mode_.is_on()) return write_all(STDOUT_FILENO, filter_.pass(bytes));
    return print(output["stream"] == "stdout" ? STDOUT_FILENO : STDERR_FILENO, bytes);
  }

  Client& client_;
  Fd signals_;
  RawMode raw_mode_;
  ScreenFilter filter_;
  Json process_;
  std::int64_t writing_ = 0;
  bool is_input_over_ = false;
};

// Closes it however the shell ends.
class OwnSession {
 public:
  OwnSession(Client& client, std::string id) : client_(client), id_(std::move(id)) {}
  OwnSession(const OwnSession&) = delete;
  OwnSession& operator=(const OwnSession&) = delete;
  ~OwnSession() {
    try {
      if (is_open_) close();
    } catch (const ClientError&) {  // NOLINT(bugprone-empty-catch): it is over either way
    }
  }

  [[nodiscard]] const std::string& id() const { return id_; }

  Json close() {
    is_open_ = false;
    return client_.call("session.close", {{"id", id_}});
  }

 private:
  Client& client_;
  std::string id_;
  bool is_open_ = true;
};

// Asked ahead, since a shell that fails to start has taken its input all the same.
const char* shell_in(Client& client, Json params) {
  params["argv"] = {"bash", "-c", ":"};
  const Json tried = client.call("process.wait", client.call("process.start", params));
  return tried.value("exec_errno", 0) == ENOENT ? "sh" : "bash";
}

// `params` name the session, and any user.
Result<int> run_shell(Client& client, Json params) {
  const char* program = shell_in(client, params);
  params["argv"] = Json::array({program});
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  Json result =
      TRY(Shell(client, TRY(open_signal_fd({SIGWINCH, SIGHUP, SIGINT, SIGTERM}))).run(std::move(params)));
  // The result's copy of the output is cut, but what was shown is whole.
  std::erase(result["limits_hit"].get_ref<Json::array_t&>(), "output_kib");
  TRY(print_result(result, false));
  return exit_code_of(result);
}

}  // namespace

Result<int> shell(const DaemonOptions& daemon, const JobSource& job) {
  LoadedJob loaded = TRY(load_session(job));
  const auto connection = TRY(Daemon::reach(daemon, need_of(loaded.job)));
  Client& client = connection->client();
  const auto opened =
      TRY(follow(client, {"session.open", {{"job", std::move(loaded.job)}}, std::move(loaded.uploads)}));
  if (!opened) return report_cancelled();
  OwnSession session(client, (*opened)["id"]);
  const int exit_code = TRY(run_shell(client, {{"id", session.id()}}));
  if ((*opened)["contract"].contains("save_as")) TRY(check_snapshot(session.close()));
  return exit_code;
}

Result<int> enter_session(const DaemonOptions& daemon, const std::string& session, const std::string& user) {
  Json params{{"id", session}};
  if (!user.empty()) params["user"] = user;
  return run_shell(TRY(Daemon::reach(daemon, {{"id", session}}))->client(), std::move(params));
}

}  // namespace sandboxd::cli
