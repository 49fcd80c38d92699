#include "commands/common/daemon.h"

#include "base/codec/json.h"
#include "base/signing/dsse.h"
#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "base/sys/unix_socket.h"
#include "commands/common/host_choice.h"
#include "commands/common/terminal.h"
#include "contract/field.h"

namespace sandboxd::cli {
namespace {

std::vector<std::string> folder_arguments(const DaemonOptions& options) {
  std::vector<std::string> arguments;
  for (const auto& [flag, value] : {std::pair{"--config", options.config_file},
                                    {"--state-dir", options.state_folder},
                                    {"--image-dir", options.image_folder},
                                    {"--policy-dir", options.policy_folder},
                                    {"--extra-policy-dir", options.extra_policy_folder}}) {
    if (!value.empty()) arguments.insert(arguments.end(), {flag, value});
  }
  return arguments;
}

Result<std::unique_ptr<Daemon>> start_private(const DaemonOptions& options) {
  if (::geteuid() != 0) return fail("--standalone needs root; run it with sudo");
  std::vector<std::string> command = folder_arguments(options);
  command.insert(command.begin(), {TRY(install_prefix()) + "/bin/sandboxd", "--private-fd", "3"});
  SocketPair sockets = TRY(make_socket_pair(SOCK_STREAM));
  const Fd nothing = TRY(open_at(AT_FDCWD, "/dev/null", O_RDWR));
  Process own = TRY(start_process(0, [&] {
    ::setsid();  // Ctrl-C is for sbx, which then cancels the job
    const Result<> kept = keep_only_fds({nothing.get(), nothing.get(), STDERR_FILENO, sockets.theirs.get()});
    complain(kept ? execute(command).message : kept.error().message);
    return 1;
  }));
  return std::make_unique<Daemon>(Client(sockets.ours.release()), "", std::move(own));
}

Result<std::unique_ptr<Daemon>> reach_remote(const std::string& urls, const Json& need) {
  const std::vector<GatewayUrl> hosts = TRY(GatewayUrl::parse_list(urls));
  // A volume's files are on one host, so that must always be the same.
  if (hosts.size() == 1 || need.contains("volumes")) {
    return std::make_unique<Daemon>(Client(TRY(hosts.front().connect()).release()), hosts.front().text);
  }
  if (need.is_null()) return fail("this command is about one host; give --socket one of the URLs");
  ChosenHost chosen = TRY(choose_host(hosts, need));
  return std::make_unique<Daemon>(std::move(chosen.client), std::move(chosen.url.text));
}

}  // namespace

Result<std::unique_ptr<Daemon>> Daemon::reach(const DaemonOptions& options, const Json& need) {
  if (options.standalone) return start_private(options);
  if (const auto unused = folder_arguments(options); !unused.empty()) {
    return fail(unused.front() + " goes only with --standalone");
  }
  if (GatewayUrl::is_meant(options.socket)) return reach_remote(options.socket, need);
  if (!exists(options.socket)) {
    return fail("no daemon is listening on " + options.socket +
                "; start sandboxd, or use sudo with --standalone");
  }
  return std::make_unique<Daemon>(Client(options.socket), options.socket);
}

Result<Json> Daemon::list_on_each(const DaemonOptions& options, const std::function<Json(Client&)>& list) {
  if (options.standalone || !GatewayUrl::is_meant(options.socket)) return list(TRY(reach(options))->client());
  const std::vector<GatewayUrl> hosts = TRY(GatewayUrl::parse_list(options.socket));
  Json joined = Json::array();
  std::size_t failures = 0;
  for (const GatewayUrl& host : hosts) {
    try {
      for (Json& item : list(TRY(reach({.socket = host.text}))->client())) joined.push_back(std::move(item));
    } catch (const ClientError& error) {
      if (++failures == hosts.size()) throw;
      complain(error.what());
    }
  }
  return joined;
}

Result<int> Daemon::for_each_named(const DaemonOptions& options, const char* param,
                                   const std::vector<std::string>& names,
                                   const std::function<Result<>(Client&, const std::string&)>& act) {
  std::unique_ptr<Daemon> daemon;
  int exit_code = 0;
  for (const std::string& name : names) {
    try {
      if (!daemon || GatewayUrl::is_meant(options.socket)) daemon = TRY(reach(options, {{param, name}}));
      TRY(act(daemon->client(), name));
    } catch (const ClientError& error) {
      complain(error.what());
      exit_code = 1;
    }
  }
  return exit_code;
}

Result<Fd> Daemon::connect(const std::string& socket) {
  return GatewayUrl::is_meant(socket) ? TRY(GatewayUrl::parse(socket)).connect() : connect_to(socket);
}

Daemon::~Daemon() {
  client_.reset();
  if (own_.pidfd) std::ignore = wait_for(own_);
}

Json need_of(const Json& job) {
  const auto payload = Field(job, "")["payload"].text();
  const Json signed_job = parse_json(from_either_base64(payload.value_or("")).value_or("")).value_or(Json());
  const Field fields(payload ? signed_job : job, "");
  Json need{{"policy", fields["policy"].text().value_or("default")}};
  if (const auto from = fields["from"].text()) need["snapshot"] = *from;
  for (const char* name : {"image", "gpus", "volumes"}) {
    if (fields[name] && !fields[name].json().empty()) need[name] = fields[name].json();
  }
  return need;
}

}  // namespace sandboxd::cli
