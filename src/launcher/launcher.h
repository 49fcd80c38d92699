#pragma once

#include <map>
#include <memory>

#include "launcher/cell.h"
#include "launcher/proxy.h"

namespace sandboxd {

// The root process. It does what wire::Request lists for the supervisor, and nothing else.
class Launcher {
 public:
  Launcher(EventLoop& loop, const Options& options, Configuration& configuration, const CgroupTrees& cgroups,
           Fd layers, MounterFiles mounter, Fd supervisor, Fd signals);

  // Until the supervisor has gone, which gets these two first. There may be no watch.
  void run(Fd image_watch, Fd catalog);

 private:
  Result<> serve(Packet packet);
  void open_realm(const wire::Request& request);
  void make_cell(const wire::Request& request, const std::string& text);
  void tell(wire::Notice notice, std::string_view text = {}, std::vector<Fd> fds = {});
  void take_signals();
  void reload(Configuration::Change change);
  void keep_pinging();

  EventLoop& loop_;
  const Options& options_;
  Configuration& configuration_;
  const CgroupTrees& cgroups_;
  Fd layers_;
  MounterFiles mounter_;
  Proxy proxy_;
  Channel supervisor_;
  Watch signals_;
  Timer next_ping_;
  std::map<std::uint64_t, std::shared_ptr<Realm>> realms_;
  std::map<std::uint64_t, std::unique_ptr<LaunchedCell>> cells_;
};

}  // namespace sandboxd
