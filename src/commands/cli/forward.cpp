#include <sys/resource.h>
#include <sys/socket.h>

#include <csignal>
#include <future>
#include <list>
#include <thread>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "clients/cpp/rpc_stream.h"
#include "commands/cli/commands.h"
#include "commands/cli/local_listener.h"

namespace sandboxd::cli {
namespace {

using namespace std::chrono_literals;

// Carries one connection to the session's port, with a thread for each direction.
class Tunnel {
 public:
  Tunnel(Fd local, Fd daemon, const std::string& session, std::uint16_t port)
      : local_(std::move(local)),
        daemon_(std::move(daemon)),
        work_(std::async(std::launch::async, [this, session, port] { run(session, port); })) {}
  Tunnel(const Tunnel&) = delete;
  Tunnel& operator=(const Tunnel&) = delete;
  ~Tunnel() { cut(); }

  [[nodiscard]] bool ends_by(std::chrono::steady_clock::time_point time) const {
    return work_.wait_until(time) == std::future_status::ready;
  }

 private:
  void run(const std::string& session, std::uint16_t port) {
    try {
      Result<Fd> copy = duplicate(daemon_.get());
      if (!copy) throw std::runtime_error(copy.error().message);
      const Fd remote(Client(copy->release()).connect(session, port));
      const std::jthread upward([&] { pass(local_, remote); });
      pass(remote, local_);
    } catch (const std::exception& error) {
      complain(error.what());
    }
    cut();
  }

  // The end of one direction leaves the other open. A failure ends both.
  void pass(const Fd& from, const Fd& to) const {
    while (true) {
      const Result<std::string> bytes = read_once(from.get(), 64 * kKiB);
      if (bytes && !bytes->empty() && write_all(to.get(), *bytes)) continue;
      if (!bytes) return cut();
      // If it was the write that failed, that side's last words may still be on their way.
      ::shutdown(to.get(), SHUT_WR);
      return;
    }
  }

  // Wakes the threads, wherever they wait.
  void cut() const {
    ::shutdown(local_.get(), SHUT_RDWR);
    ::shutdown(daemon_.get(), SHUT_RDWR);
  }

  Fd local_, daemon_;
  std::future<void> work_;  // its destructor waits
};

class Forwarder {
 public:
  Forwarder(LocalListener listener, std::string socket, std::string session, std::uint16_t port)
      : listener_(std::move(listener)),
        socket_(std::move(socket)),
        session_(std::move(session)),
        port_(port) {}

  // Gives the session's result once it has ended, or nothing after a signal.
  std::optional<Json> run(Client& client, const Fd& signals) {
    client.send("job.wait", {{"id", session_}, {"keep", true}});
    while (take_signal(signals.get()) == 0) {
      if (std::optional<Json> answer = client.receive({listener_.fd(), signals.get()})) {
        // What the session sent last may still be on its way.
        drop_those_that_end_within(200ms);
        return result_of(std::move(*answer));
      }
      drop_those_that_end_within(0ms);
      const Result<> taken = take_connection();
      if (taken || taken.error().code == EAGAIN) continue;
      complain(taken.error().message);
      // The connection is still waiting then, and this would spin.
      if (taken.error().code == EMFILE || taken.error().code == ENFILE) std::this_thread::sleep_for(100ms);
    }
    return std::nullopt;
  }

 private:
  Result<> take_connection() try {
    Fd local = TRY(listener_.accept());
    Fd daemon = TRY(Daemon::connect(socket_));
    tunnels_.emplace_back(std::move(local), std::move(daemon), session_, port_);
    return {};
  } catch (const std::system_error& error) {
    return fail(std::string("start a thread: ") + error.what());
  }

  void drop_those_that_end_within(std::chrono::milliseconds delay) {
    const auto time = std::chrono::steady_clock::now() + delay;
    tunnels_.remove_if([&](const Tunnel& tunnel) { return tunnel.ends_by(time); });
  }

  LocalListener listener_;
  std::string socket_, session_;
  std::uint16_t port_;
  std::list<Tunnel> tunnels_;
};

Result<LocalListener> listen_for(const std::optional<std::string>& local, std::uint16_t port) {
  if (local && local->contains('/')) return LocalListener::at_path(*local);
  if (local) {
    if (const auto chosen = parse_port(*local)) return LocalListener::on_port(*chosen);
    return fail("LOCAL must be a port of 127.0.0.1, 0 for any, or a path such as ./app.sock, not " +
                in_quotes(*local));
  }
  Result<LocalListener> same = LocalListener::on_port(port);
  if (same) return same;
  complain(same.error().message + "; taking a free port instead");
  return LocalListener::on_port(0);
}

// Each connection takes three.
void allow_many_fds() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Result<int> forward_port(const DaemonOptions& daemon, const std::string& session, const std::string& ports) {
  const std::size_t colon = ports.rfind(':');
  const bool has_local = colon != std::string::npos;
  const std::uint16_t port = parse_port(has_local ? ports.substr(colon + 1) : ports).value_or(0);
  if (port == 0) return fail("give PORT or LOCAL:PORT, with a port from 1 to 65535, not " + in_quotes(ports));

  const auto connection = TRY(Daemon::reach(daemon, {{"id", session}}));
  const Json listed = connection->client().call("session.list");
  if (std::ranges::none_of(listed["sessions"], [&](const Json& each) { return each["id"] == session; })) {
    return fail("there is no open session " + in_quotes(session) + "; see sbx session list");
  }
  allow_many_fds();
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  const Fd signals = TRY(open_signal_fd({SIGHUP, SIGINT, SIGTERM}));
  LocalListener listener =
      TRY(listen_for(has_local ? std::optional(ports.substr(0, colon)) : std::nullopt, port));
  TRY(print_line(listener.address()));
  const std::optional<Json> result =
      Forwarder(std::move(listener), connection->socket(), session, port).run(connection->client(), signals);
  if (!result) return 0;
  const std::string why = result->value("message", "");
  complain("the session has ended" + (why.empty() ? "" : ": " + why));
  return (*result)["status"] == "sandbox_error" ? 1 : 0;
}

}  // namespace sandboxd::cli
