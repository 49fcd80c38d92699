#pragma once

#include <memory>
#include <string>

#include "base/sys/process.h"
#include "sandboxd/client.h"

namespace sandboxd::cli {

struct DaemonOptions {
  std::string socket = default_socket_path();
  bool standalone = false;
  std::string config_file, state_folder, image_folder, policy_folder,
      extra_policy_folder;  // for a private daemon
};

// A connection to the running daemon, or to a private one that ends, and is waited for, with this object.
class Daemon {
 public:
  // A command that can choose among several hosts gives its `need`, as the params of daemon.load.
  static Result<std::unique_ptr<Daemon>> reach(const DaemonOptions& options, const Client::Json& need = {});
  // Joins what `list` gives for each host. One that fails is named, and is an error only if all do.
  static Result<Client::Json> list_on_each(const DaemonOptions& options,
                                           const std::function<Client::Json(Client&)>& list);
  // Acts on each of `names` at the host that has it, and goes on past those that are refused. `param` is
  // what daemon.load calls them. Gives the exit code.
  static Result<int> for_each_named(const DaemonOptions& options, const char* param,
                                    const std::vector<std::string>& names,
                                    const std::function<Result<>(Client&, const std::string&)>& act);
  // One more connection to what socket() gave.
  static Result<Fd> connect(const std::string& socket);

  Daemon(Client client, std::string socket, Process own = {})
      : client_(std::make_unique<Client>(std::move(client))),
        socket_(std::move(socket)),
        own_(std::move(own)) {}
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon();

  Client& client() { return *client_; }
  // A path, or the URL of one host.
  [[nodiscard]] const std::string& socket() const { return socket_; }

 private:
  std::unique_ptr<Client> client_;
  std::string socket_;
  Process own_;
};

// What a job or session needs of its host. It may be signed.
Client::Json need_of(const Client::Json& job);

}  // namespace sandboxd::cli
