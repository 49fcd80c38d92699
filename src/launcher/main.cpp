#include <sched.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <filesystem>

#include "base/loop/log.h"
#include "base/sys/files.h"
#include "launcher/api_socket.h"
#include "launcher/launcher.h"
#include "launcher/scope.h"
#include "launcher/state_folder.h"
#include "sandboxd/socket_path.h"
#include "wire/paths.h"

namespace sandboxd {
namespace {

// Removes what it is given when the daemon ends.
struct Leftovers {
  Leftovers() = default;
  Leftovers(const Leftovers&) = delete;
  Leftovers& operator=(const Leftovers&) = delete;
  ~Leftovers() {
    for (const std::string& path : paths) log::if_failed(remove_tree(path));
  }
  std::vector<std::string> paths;
};

Result<> fill_in(Options& options, Leftovers& leftovers) {
  options.prefix = TRY(install_prefix());
  if (options.state_folder.empty() && options.is_private()) {
    options.state_folder = TRY(make_private_state_folder());
    leftovers.paths.push_back(options.state_folder);
  }
  if (options.state_folder.empty()) options.state_folder = "/var/lib/sandboxd";
  options.image_folder = std::filesystem::absolute(options.image_folder);
  std::ignore = make_folders(options.image_folder);  // so that it can be watched
  return {};
}

// By this link, `sbx image rm` knows which images must stay for snapshots.
Result<> link_snapshots(const Options& options) {
  const std::string snapshots = std::filesystem::absolute(options.state_folder) / "snapshots";
  const std::string folder = options.image_folder + "/" + kSnapshotLinksFolder;
  const std::string link = folder + "/" + std::to_string(std::hash<std::string>{}(snapshots));
  TRY(make_folders(folder, 0700));
  if (::symlink(snapshots.c_str(), link.c_str()) == 0 || errno == EEXIST) return {};
  return fail_errno("link", link);
}

Result<Fd> open_api(const Options& options, Leftovers& leftovers) {
  if (options.is_private()) return Fd(options.private_fd);
  const bool is_handed_over = ::sd_listen_fds(1) == 1;
  Fd socket = is_handed_over ? Fd(SD_LISTEN_FDS_START) : TRY(listen_at(options.socket));
  if (!is_handed_over) leftovers.paths.push_back(options.socket);
  const std::string link = options.socket + kImageLinkSuffix;
  if (read_link(link)) ::unlink(link.c_str());  // a crash has left it
  if (::symlink(options.image_folder.c_str(), link.c_str()) == 0) leftovers.paths.push_back(link);
  return socket;
}

// Every other process inherits these.
Result<> set_resource_limits() {
  const rlimit no_core{1, 1};  // a piped core_pattern ignores a limit of 0, but not one of 1
  if (::setrlimit(RLIMIT_CORE, &no_core) != 0) {
    return fail("cannot keep core dumps off; sandboxd needs CAP_SYS_RESOURCE, or `ulimit -Hc` above 0");
  }
  rlimit files{};
  TRY(check(::getrlimit(RLIMIT_NOFILE, &files), "getrlimit"));
  files.rlim_cur = files.rlim_max;
  TRY(check(::setrlimit(RLIMIT_NOFILE, &files), "setrlimit"));
  return {};
}

Result<CgroupPlaces> find_own_cgroups() {
  if (CgroupTree::is_crowded(TRY(own_cgroup_places()))) TRY(move_to_delegated_scope());
  return own_cgroup_places();
}

Fd watch_images(const Options& options) {
  Fd changes(::inotify_init1(IN_CLOEXEC));
  if (changes &&
      ::inotify_add_watch(changes.get(), options.image_folder.c_str(), IN_MOVED_TO | IN_DELETE) >= 0) {
    return changes;
  }
  log::warning("cannot watch " + options.image_folder + "; run sbx reload after building an image");
  return {};
}

// With the fds of wire/launcher.h.
Result<Process> start_supervisor(const Options& options, Fd launcher, Fd api, const Fd& state,
                                 const CgroupTrees& cgroups) {
  const Fd program = TRY(options.open_program("supervisor"));
  std::vector<Fd> folders;
  std::vector fds{launcher.get(), api.get()};
  for (const char* name : {"audit", "store", "", "layers", "control", "snapshots", "volumes"}) {
    fds.push_back(*name == 0 ? state.get() : folders.emplace_back(TRY(open_folder(name, state.get()))).get());
  }
  const std::vector<Fd> of_jobs = TRY(cgroups.jobs->open_folders());
  const std::vector<Fd> of_sessions = TRY(cgroups.sessions->open_folders());
  for (const Fd& folder : of_jobs) fds.push_back(folder.get());
  for (const Fd& folder : of_sessions) fds.push_back(folder.get());
  const Account account = supervisor_account();
  TRY(cgroups.jobs->delegate_to(account.user, false));
  TRY(cgroups.sessions->delegate_to(account.user, true));
  return start_service({.name = "supervisor",
                        .program = program,
                        .arguments = {options.is_private() ? "private" : "shared"},
                        .account = account,
                        .fds = fds,
                        .namespaces = CLONE_NEWNET});
}

void watch_children(Watch& signals, Timer& grace) {
  take_signal(signals.fd());
  continue_stopped_children();
  signals.when_readable(
      [&] { grace.after(std::chrono::seconds(2), [&] { watch_children(signals, grace); }); });
}

Result<> run_daemon(Options options) {
  if (::geteuid() != 0) return fail("sandboxd must start as root, to make cgroups and mounts");
  ::umask(022);
  reset_signals();
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  Fd signals = TRY(open_signal_fd({SIGHUP, SIGINT, SIGTERM}));
  TRY(set_resource_limits());
  Leftovers leftovers;
  TRY(fill_in(options, leftovers));
  const bool keeps_state = leftovers.paths.empty();

  const CgroupPlaces places = TRY(find_own_cgroups());
  Fd image_watch = watch_images(options);  // first, so that no change after the load is missed
  Configuration configuration(options, host_capacity(places));
  Fd catalog = TRY(configuration.load(Configuration::Change::files));
  const Fd state = TRY(open_state_folder(options.state_folder));
  CgroupTrees cgroups;
  cgroups.jobs = TRY(CgroupTree::create(places));
  cgroups.sessions = TRY(CgroupTree::create(places));
  if (const auto linked = keeps_state ? link_snapshots(options) : Result<>{}; !linked) {
    log::warning("removing an image will break the snapshots on it: " + linked.error().message);
  }
  MounterFiles mounter{TRY(options.open_program("mounter")), TRY(open_folder(".", state.get())),
                       TRY(options.open_program("disk-tool"))};
  if (keeps_state) log::if_failed(recover_disks(mounter));
  SocketPair link = TRY(make_socket_pair(SOCK_SEQPACKET));
  Fd api = TRY(open_api(options, leftovers));
  const Process supervisor =
      TRY(start_supervisor(options, std::move(link.theirs), std::move(api), state, cgroups));

  EventLoop loop;
  Launcher launcher(loop, options, configuration, cgroups, TRY(open_folder("layers", state.get())),
                    std::move(mounter), std::move(link.ours), std::move(signals));
  Watch child_signals(loop, TRY(open_signal_fd({SIGCHLD})));
  Timer grace(loop);
  watch_children(child_signals, grace);
  launcher.run(std::move(image_watch), std::move(catalog));
  const int code = TRY(wait_for(supervisor));
  if (code != 0) return fail("the supervisor ended with code " + std::to_string(code));
  return {};
}

int run(int argc, char** argv) {
  Options options{.config_file = kDefaultConfigFile,
                  .socket = default_socket_path(),
                  .image_folder = kDefaultImageFolder};
  CLI::App app(
      "Runs untrusted Python, each job in a never-used sandbox. SIGHUP reloads; SIGTERM drains and exits.",
      "sandboxd");
  app.set_version_flag("--version", SANDBOXD_VERSION);
  app.add_option("--config", options.config_file, "The daemon's configuration")
      ->type_name("FILE")
      ->capture_default_str();
  app.add_option("--socket", options.socket, "Where to serve the API")
      ->type_name("PATH")
      ->capture_default_str();
  app.add_option("--state-dir", options.state_folder,
                 "For the audit log and stored results [/var/lib/sandboxd]")
      ->type_name("DIR");
  app.add_option("--image-dir", options.image_folder, "Built images")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--policy-dir", options.policy_folder,
                 "Policies [/etc/sandboxd/policies, or else the shipped ones]")
      ->type_name("DIR");
  app.add_option("--extra-policy-dir", options.extra_policy_folder,
                 "Policies to add to those [/etc/sandboxd/policies.d, without --policy-dir]")
      ->type_name("DIR");
  app.add_option("--private-fd", options.private_fd)->group("");  // for sbx --standalone
  CLI11_PARSE(app, argc, argv);

  log::start("sandboxd", options.is_private());
  const Result<> ended = run_daemon(options);
  if (!ended) log::error(ended.error().message);
  return ended ? 0 : 1;
}

}  // namespace
}  // namespace sandboxd

int main(int argc, char** argv) { return sandboxd::run(argc, argv); }
