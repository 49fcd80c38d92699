#include "inside/init/cell_maker.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/mounts.h"
#include "confine/seccomp.h"
#include "inside/forking/template_loop.h"
#include "inside/init/cell_arguments.h"
#include "inside/init/cell_init.h"
#include "inside/init/runtime_root.h"
#include "inside/init/writable_cell.h"
#include "wire/maker.h"
#include "wire/report.h"

namespace sandboxd {
namespace {

constexpr std::uint64_t kCellNamespaces =
    CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
constexpr std::uint64_t kTemplateDiskMib = 64;

// Has the driver make what all cells of a guest share. It says why if it fails.
Result<> prepare_guests(const std::vector<std::string>& driver) {
  TRY(enter_runtime_root({.has_own_processes = false}));
  std::vector<std::string> command = driver;
  command.insert(command.begin() + 1, "prepare");
  const Process child = TRY(start_process(0, [&] {
    std::ignore = write_all(STDERR_FILENO, execute(command).message);
    return 1;
  }));
  return TRY(wait_for(child)) == 0 ? Result<>{} : fail("its guest cannot be prepared");
}

runner::Identity identity_of_first(const CellRecipe& recipe) {
  if (recipe.runtime == wire::Runtime::gvisor) return {enter_users, 0, wire::kGvisorsCapabilities, true};
  return recipe.is_guest() ? runner::Identity{} : identity_of(recipe.users);
}

// An interpreter sees the files that a job does, so that what it has imported is where a job expects it.
// Where there is none, this process stands in for it, and each fork runs `command`.
Result<> become_template(const CellRecipe& recipe, const std::vector<std::string>& command, const Fd& forks) {
  TRY(keep_only_fds({0, 1, 2, wire::kRealmFd, wire::kExitsFd, forks.get()}));
  if (recipe.is_guest() || recipe.users != wire::Users::of_read_only) {
    if (recipe.is_guest()) TRY(prepare_guests(command));
    runner::serve_cells(recipe.filter, ::fork, identity_of_first(recipe));
    become_first_process(command);
  }
  // Without GPUs, a module that starts CUDA would fail unseen, and every fork would remember that. With them
  // it leaves one open, and the launcher refuses the template.
  const std::uint64_t gpus = exists(wire::kGpuPlacesFile) ? UINT64_MAX : 0;
  TRY(recipe.root.enter({.disk_mib = kTemplateDiskMib,
                         .limits = recipe.template_limits,
                         .has_own_processes = false,
                         .gpus = gpus}));
  return std::unexpected(execute(command));
}

// Cells inherit these names, and a preloaded module must not remember the host's.
Result<> name_realm() {
  constexpr std::string_view kHost = "sandbox";
  constexpr std::string_view kDomain = "(none)";
  TRY(check(::sethostname(kHost.data(), kHost.size()), "sethostname"));
  TRY(check(::setdomainname(kDomain.data(), kDomain.size()), "setdomainname"));
  return {};
}

// To a waiting cell, so that a job with packages starts as soon as any other. Fails only if we cannot come
// back.
Result<> attach_layer(const std::vector<Fd>& fds) {
  if (fds.size() != 3) return {};
  const Fd own_mounts = TRY(open_at(AT_FDCWD, "/proc/self/ns/mnt", O_RDONLY));
  const bool has_entered = ::setns(fds[1].get(), CLONE_NEWNS) == 0;
  const Result<> attached =
      has_entered ? attach_mount(fds[2], wire::kLayerFolder) : fail_errno("enter the cell");
  TRY(check(::setns(own_mounts.get(), CLONE_NEWNS), "leave a cell"));
  if (!attached) wire::report_failure(fds[0].get(), attached.error());
  if (attached) {
    std::ignore = send_packet(fds[0].get(), Packet::of(wire::Report{wire::Report::Kind::layer_attached}));
  }
  return {};
}

// The supervisor takes a cell maker that sleeps on its work for hung, so a child waits for a slow template.
Result<> order_fork(int forks, const Packet& order) {
  auto sent = send_packet(forks, order, MSG_DONTWAIT);
  if (sent || sent.error().code != EAGAIN) return sent;
  // If there is no child, the launcher sees the cell's socket close.
  std::ignore = start_process(0, [&] { return send_packet(forks, order) ? 0 : 1; });
  return {};
}

Result<> start_cell(const CellRecipe& recipe, Packet packet) {
  auto order = TRY(packet.take_header<wire::CellOrder>());
  order.stopwatch.resume();
  if (packet.fds.empty()) return {};  // the launcher sees the cell's socket close
  if (order.kind == wire::CellOrder::Kind::attach_layer) return attach_layer(packet.fds);
  if (order.kind == wire::CellOrder::Kind::restart) {
    const wire::ForkOrder fork{order.cell, order.slot, order.stopwatch, 1, order.first_uid};
    return order_fork(recipe.forks, Packet::of(fork, {}, std::move(packet.fds)));
  }
  const int reports = packet.fds.front().get();
  const auto started =
      start_process(kCellNamespaces, [&] { return run_cell_init(recipe, order, std::move(packet)); });
  if (!started) {
    wire::report_failure(reports, fail("make the cell's namespaces", started.error().code).error());
  }
  return {};
}

bool has_work(pid_t interpreter, int forks) {
  int unread = 0;
  if (::ioctl(forks, SIOCOUTQ, &unread) == 0 && unread > 0) return true;
  const std::string status = read_file("/proc/" + std::to_string(interpreter) + "/status").value_or("");
  const std::string_view mask = line_value(status, "ShdPnd:").value_or("0");
  std::uint64_t pending = 0;
  std::from_chars(mask.begin(), mask.end(), pending, 16);
  return ((pending >> (SIGCHLD - 1U)) & 1U) != 0;
}

Result<> tell_supervisor(wire::MakerReport::Kind kind) {
  return send_packet(wire::kExitsFd, Packet::of(wire::MakerReport{kind}));
}

// Or 0. With WNOWAIT, the same one can be found again.
pid_t stopped_child(int flags) {
  siginfo_t child{};
  return ::waitid(P_ALL, 0, &child, WSTOPPED | WNOHANG | flags) == 0 ? child.si_pid : 0;
}

Result<> continue_children(pid_t interpreter) {
  using Kind = wire::MakerReport::Kind;
  while (const pid_t child = stopped_child(0)) {
    ::kill(child, SIGCONT);
    TRY(tell_supervisor(child == interpreter ? Kind::template_continued : Kind::init_continued));
  }
  return {};
}

Result<> serve_orders(const CellRecipe& recipe, const Process& interpreter) {
  using Kind = wire::MakerReport::Kind;
  constexpr itimerspec kGrace{.it_value = {.tv_sec = 3}};  // a brief pause is let be
  // The kernel then reaps for us, and for each init, which inherits this. It still tells of a stop.
  struct sigaction no_zombies {};
  no_zombies.sa_flags = SA_NOCLDWAIT;
  TRY(check(::sigaction(SIGCHLD, &no_zombies, nullptr), "have children reaped"));
  const Fd signals = TRY(open_signal_fd({SIGCHLD}));
  const Fd grace = TRY(own(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create"));

  for (bool is_grace_on = false;;) {
    take_signal(signals.get());
    if (!is_grace_on && stopped_child(WNOWAIT) != 0) {
      TRY(check(::timerfd_settime(grace.get(), 0, &kGrace, nullptr), "timerfd_settime"));
      is_grace_on = true;
    }
    std::array<pollfd, 5> waiting{{{wire::kRealmFd, POLLIN},
                                   {interpreter.pidfd.get(), POLLIN},
                                   {wire::kExitsFd, POLLIN},
                                   {is_grace_on ? grace.get() : -1, POLLIN},
                                   {signals.get(), POLLIN}}};
    TRY(check(::poll(waiting.data(), waiting.size(), -1), "poll"));
    const auto& [order, template_end, question, grace_end, child_signal] = waiting;
    if (template_end.revents != 0) return fail("the template ended");
    if (question.revents != 0) {
      TRY(receive_packet(wire::kExitsFd));
      TRY(tell_supervisor(has_work(interpreter.pid, recipe.forks) ? Kind::template_has_work
                                                                  : Kind::template_idle));
    }
    if (grace_end.revents != 0) {
      is_grace_on = false;
      TRY(continue_children(interpreter.pid));
    }
    if (order.revents != 0) TRY(start_cell(recipe, TRY(receive_packet(wire::kRealmFd))));
  }
}

Result<CellRecipe> recipe_of_guest(std::span<const std::string> arguments) {
  const auto* const name = std::ranges::find(wire::kRuntimeNames, arguments.front());
  CellRecipe recipe{.users = TRY(CellArguments::parse(arguments.subspan(2))).users,
                    .runtime = static_cast<wire::Runtime>(name - wire::kRuntimeNames.begin())};
  recipe.filter = TRY(compile_runtime_filter(recipe.runtime == wire::Runtime::gvisor));
  TRY(cap_kernel_objects_of_cells());
  TRY(mount_new("tmpfs", wire::kPreparedFolder, MS_NOSUID | MS_NODEV | MS_NOEXEC,
                "mode=0755,size=4g,nr_inodes=64"));
  return recipe;
}

// Sets `command` to the template's, or else to that of each cell's first process.
Result<CellRecipe> recipe_from(const std::vector<std::string>& arguments, std::vector<std::string>& command) {
  if (arguments.size() > 3 && arguments.front() == "guest") {
    command = arguments;
    command.front() = wire::kDriverProgram;
    return recipe_of_guest(std::span(arguments).subspan(1));
  }
  const CellArguments cell = TRY(CellArguments::parse(arguments));
  const std::string filter = TRY(read_file(wire::kFilterFile));
  if (cell.users == wire::Users::of_read_only) {
    command = cell.template_command;
    return CellRecipe{.root = TRY(CellRoot::plan(cell.switches)),
                      .filter = filter,
                      .template_limits = cell.template_limits};
  }
  command = {wire::kKeeperProgram};
  TRY(cap_kernel_objects_of_cells());
  return CellRecipe{.root = TRY(CellRoot::writable()), .filter = filter, .users = cell.users};
}

Result<> serve(const std::vector<std::string>& arguments) {
  std::vector<std::string> command;
  CellRecipe recipe = TRY(recipe_from(arguments, command));
  TRY(name_realm());
  TRY(check(::lockf(wire::kLifeLockFd, F_TLOCK, 0), "lock the file that shows the realm to be alive"));
  SocketPair forks = TRY(make_socket_pair(SOCK_SEQPACKET));
  recipe.forks = forks.ours.get();
  const Process interpreter = TRY(start_process(CLONE_NEWNS, [&] {
    return wire::report_failure(wire::kRealmFd, become_template(recipe, command, forks.theirs).error());
  }));
  forks.theirs.reset();
  // Only the template, which has its own copy of this mount, can write the runner's bytecode.
  TRY(restrict_mount("/", MOUNT_ATTR_RDONLY));
  return serve_orders(recipe, interpreter);
}

}  // namespace

int run_cell_maker(const std::vector<std::string>& arguments) {
  return wire::report_failure(wire::kRealmFd, serve(arguments).error());
}

}  // namespace sandboxd
