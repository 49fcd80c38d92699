#include <poll.h>
#include <sched.h>
#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "base/sys/process.h"
#include "confine/mounts.h"
#include "inside/driver/guest.h"
#include "wire/frames.h"
#include "wire/realm.h"

namespace sandboxd::driver {
namespace {

using Words = std::vector<std::string>;

constexpr const char* kContainer = "cell";
constexpr const char* kVersionFile = "runsc-version";

std::string memory_folder() {
  return std::string(wire::kGuestFolder) + wire::kImageFolder + wire::kMemoryFolder;
}

// Without directfs, gVisor's kernel can open no file itself, and only its gofer does.
Words runsc(const Words& arguments) {
  Words command{wire::kRuntimePath, "--root=/tmp/runsc", "--platform=systrap",
                "--network=none",   "--ignore-cgroups",  "--overlay2=none",
                "--directfs=false", "--host-uds=none",   "--host-fifo=none"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

// Without a checkpoint, the guest starts anew.
Words start_command(const std::string& checkpoint) {
  const std::string bundle = std::string("--bundle=") + wire::kPreparedFolder;
  return checkpoint.empty() ? runsc({"run", bundle, kContainer})
                            : runsc({"restore", bundle, "--image-path=" + checkpoint, kContainer});
}

Error become(const Words& command) {
  const Words no_variables;
  return execute(command, &no_variables);
}

// By fork, since the runtime's filter has no clone3.
Result<Process> spawn(const Words& command, const std::vector<int>& streams) {
  const pid_t child = TRY(check(::fork(), "fork"));
  if (child == 0) {
    if (keep_only_fds(streams)) std::ignore = write_all(STDERR_FILENO, become(command).message + "\n");
    ::_exit(1);
  }
  return Process{child, TRY(open_pidfd(child))};
}

// Gives the first line that it has printed, which is also the error if it fails.
Result<std::string> run(const Words& command) {
  const Fd printed = TRY(memory_file("printed", ""));
  const int code = TRY(wait_for(TRY(spawn(command, {printed.get(), printed.get(), printed.get()}))));
  const std::string text = TRY(read_at(printed.get(), 0, 512));
  std::string line = text.substr(0, text.find('\n'));
  if (code != 0) return fail("runsc: " + line);
  return line;
}

// Its makers and Debian both name a release by its day.
Result<std::string> check_version() {
  constexpr std::uint64_t kOldest = 20240700;
  std::string version = TRY(run({wire::kRuntimePath, "--version"}));
  if (leading_number(version.substr(std::min(version.find("20"), version.size()))) >= kOldest) return version;
  return fail("this host has " + version + "; " + wire::kRunscCure);
}

// The capabilities count only inside, where the agent makes the cell's root and its processes.
std::string container_spec(const Guest& guest, const Words& variables) {
  using Json = nlohmann::json;
  const Json capabilities{"CAP_CHOWN",      "CAP_DAC_OVERRIDE", "CAP_FOWNER",          "CAP_FSETID",
                          "CAP_KILL",       "CAP_MKNOD",        "CAP_SETFCAP",         "CAP_SETGID",
                          "CAP_SETPCAP",    "CAP_SETUID",       "CAP_SYS_ADMIN",       "CAP_SYS_CHROOT",
                          "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE", "CAP_NET_BIND_SERVICE"};
  Words arguments{wire::kAgentProgram, "gvisor"};
  arguments.insert(arguments.end(), guest.cell_arguments.begin(), guest.cell_arguments.end());
  Json namespaces = Json::array();
  for (const char* kind : {"pid", "network", "ipc", "uts", "mount"}) namespaces.push_back({{"type", kind}});
  const Json process{
      {"cwd", "/"},
      {"args", arguments},
      {"env", variables},
      {"user", {{"uid", 0}, {"gid", 0}}},
      {"capabilities",
       {{"bounding", capabilities}, {"effective", capabilities}, {"permitted", capabilities}}}};
  return Json{{"ociVersion", "1.0.0"},
              {"root", {{"path", wire::kGuestFolder}}},
              {"hostname", "sandbox"},
              {"process", process},
              {"linux", {{"namespaces", namespaces}}}}
      .dump();
}

Result<> checkpoint(const std::string& folder, bool goes_on) {
  Words arguments{"checkpoint", "--compression=none", "--image-path=" + folder, kContainer};
  if (goes_on) arguments.insert(arguments.begin() + 1, "--leave-running");
  TRY(run(runsc(arguments)));
  return {};
}

// The agent prints a line once its template is warm. Any text in it says why the warm-up was left out.
Result<> checkpoint_template() {
  constexpr const char* kRootAndNobody = "0 0 1\n65534 1 1";
  TRY(check(::setns(TRY(make_user_namespace(kRootAndNobody, kRootAndNobody)).get(), CLONE_NEWUSER), "setns"));
  const Pipe input = TRY(make_pipe());
  Pipe output = TRY(make_pipe());
  const Process guest = TRY(spawn(start_command({}), {input.read.get(), output.write.get(), STDERR_FILENO}));
  output.write.reset();
  std::string line = TRY(read_once(output.read.get(), 4 * kKiB));
  if (line.empty()) ::_exit(1);  // it has said why, which must stay the last line
  line.pop_back();
  if (!line.empty()) TRY(write_all(wire::kExitsFd, line));
  TRY(checkpoint(prepared("template"), false));
  TRY(wait_for(guest));
  return {};
}

Result<> check_readable(const std::string& folder) {
  const std::string ours = TRY(read_file(prepared(kVersionFile)));
  const std::string theirs = TRY(read_file(folder + "/" + kVersionFile, AT_FDCWD, kKiB));
  if (theirs != ours) return fail("it was saved by " + theirs + ", and this host has " + ours);
  return {};
}

// While a session lives, the supervisor may ask for its memory.
class MemorySaver {
 public:
  Result<> serve(const Process& guest) {
    while (true) {
      std::array<pollfd, 2> waiting{{{guest.pidfd.get(), POLLIN}, {wire::kRunnerFd, POLLIN}}};
      TRY(check(::poll(waiting.data(), waiting.size(), -1), "poll"));
      if (waiting[0].revents != 0) ::_exit(0);
      Packet order{TRY(read_exactly(wire::kRunnerFd, sizeof(wire::DriverOrder)))};
      const bool saves =
          TRY(order.take_header<wire::DriverOrder>()).kind == wire::DriverOrder::Kind::save_memory;
      const Result<> done = saves ? save() : go_on();
      TRY(write_all(wire::kRunnerFd, done ? wire::frame(wire::Frame::waiting)
                                          : wire::frame(wire::Frame::setup_failed, done.error().message)));
    }
  }

 private:
  // The guest is paused first, so nothing that it has left under this name stays.
  Result<> save() {
    const std::string folder = memory_folder();
    TRY(run(runsc({"pause", kContainer})));
    is_paused_ = true;
    TRY(remove_tree(folder));
    TRY(make_folders(folder, 0700));
    TRY(write_file(folder + "/" + kVersionFile, TRY(read_file(prepared(kVersionFile)))));
    return checkpoint(folder, true);
  }

  Result<> go_on() {
    std::ignore = remove_tree(memory_folder());  // on a full disk, the guest still goes on
    if (std::exchange(is_paused_, false)) TRY(run(runsc({"resume", kContainer})));
    return {};
  }

  bool is_paused_ = false;
};

}  // namespace

Result<> prepare_gvisor(const Guest& guest, const Words& variables) {
  TRY(write_file(prepared(kVersionFile), TRY(check_version())));
  TRY(write_file(prepared("config.json"), container_spec(guest, variables)));
  return guest.is_writable() ? Result<>{} : checkpoint_template();
}

Result<> run_gvisor(const Guest& guest, const wire::DriverOrder& start) {
  if (!guest.is_writable()) return std::unexpected(become(start_command(prepared("template"))));
  const bool has_memory = start.kind == wire::DriverOrder::Kind::start_from_memory;
  TRY(has_memory ? check_readable(memory_folder()) : remove_tree(memory_folder()));
  return MemorySaver().serve(TRY(spawn(start_command(has_memory ? memory_folder() : ""), {0, 1, 2})));
}

}  // namespace sandboxd::driver
