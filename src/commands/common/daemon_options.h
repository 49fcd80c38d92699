#pragma once

#include <CLI/CLI.hpp>

#include "commands/common/daemon.h"
#include "commands/common/gateway_url.h"

namespace sandboxd::cli {

// The ways to reach a daemon. It is inline so that only programs with a command line compile CLI11.
inline void add_daemon_options(CLI::App& command, DaemonOptions& daemon, bool may_stand_alone) {
  command
      .add_option("--socket", daemon.socket,
                  "The daemon's socket, or gateways' wss:// URLs; also set by $SANDBOXD_SOCKET")
      ->type_name("PATH")
      ->default_str(GatewayUrl::is_meant(daemon.socket) ? "" : daemon.socket);  // a URL may hold a token
  if (!may_stand_alone) return;
  constexpr const char* kGroup = "Without a daemon";
  command.add_flag("--standalone", daemon.standalone, "Start a private daemon for this command (needs root)")
      ->group(kGroup);
  command.add_option("--image-dir", daemon.image_folder, "Its images")->type_name("DIR")->group(kGroup);
  command.add_option("--policy-dir", daemon.policy_folder, "Its policies")->type_name("DIR")->group(kGroup);
  command.add_option("--extra-policy-dir", daemon.extra_policy_folder, "Policies to add to those")
      ->type_name("DIR")
      ->group(kGroup);
  command
      .add_option("--state-dir", daemon.state_folder,
                  "Where it keeps its audit log and snapshots, which are otherwise thrown away")
      ->type_name("DIR")
      ->group(kGroup);
  command.add_option("--config", daemon.config_file, "Its configuration")->type_name("FILE")->group(kGroup);
}

}  // namespace sandboxd::cli
