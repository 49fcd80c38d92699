#include "inside/init/cell_init.h"

#include <sys/fsuid.h>

#include <algorithm>
#include <csignal>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/capabilities.h"
#include "confine/loopback.h"
#include "confine/users.h"
#include "inside/init/held_calls.h"
#include "inside/init/init_service.h"
#include "inside/init/runtime_root.h"
#include "inside/init/writable_cell.h"
#include "wire/report.h"

namespace sandboxd {
namespace {

// The fds of an init that is set up. Those after them are the files by which a process joins the job's
// cgroup.
constexpr int kSupervisorFd = 0;
constexpr int kLandlockFd = 1;
constexpr int kFilesNamespaceFd = 2;  // only in a writable cell

Result<RootShape> shape_of(const CellRecipe& recipe, const wire::CellOrder& order, Packet& attachments) {
  RootShape shape{.disk_mib = order.disk_mib,
                  .limits = order.limits,
                  .owner = wire::job_uid(order.slot),
                  .inits_group = wire::init_uid(order.slot),
                  .gpus = order.gpus};
  const std::vector<std::string> names = split(attachments.bytes, '\0');
  std::size_t next = 1 + order.cgroup_files;
  const std::size_t roots = recipe.users != wire::Users::of_read_only ? 1 : 0;
  if (attachments.fds.size() != next + roots + names.size()) {
    return fail("a cell's order came without its fds");
  }
  if (roots == 1) shape.writable_root = std::move(attachments.fds[next++]);
  for (const std::string& name : names) shape.mounts.emplace_back(name, std::move(attachments.fds[next++]));
  attachments.fds.resize(1 + order.cgroup_files);
  return shape;
}

// Init has a uid of its own, so that the job cannot signal or trace it, but opens files as the job would.
// Gives the namespace in which it does that in a writable cell.
Result<Fd> take_own_identity(const wire::CellOrder& order, bool is_writable) {
  TRY(take_identity(wire::init_uid(order.slot), wire::init_uid(order.slot)));
  Fd files = is_writable ? TRY(make_namespace_of_users(order.first_uid)) : Fd();
  // As its saved group, the job's is one that it can come back to. No signal goes by groups.
  TRY(check(::setresgid(::getgid(), ::getgid(), wire::job_uid(order.slot)), "setresgid"));
  ::setfsgid(wire::job_uid(order.slot));
  ::setfsuid(wire::job_uid(order.slot));
  TRY(keep_only_reach_into_job());
  return files;
}

// Before any of the job's files is looked at. Either step puts the job's fds and memory out of init's reach.
Result<> give_up_authority(wire::Users users) {
  TRY(users == wire::Users::of_read_only ? drop_capabilities()
                                         : enter_with_file_access(TRY(duplicate(kFilesNamespaceFd)), users));
  return apply_landlock(TRY(duplicate(kLandlockFd)));
}

// Gives the supervisor's ends of the streams to the launcher, and the job's to the template. Returns the fds
// that init keeps.
Result<std::vector<Fd>> connect_job(const CellRecipe& recipe, wire::CellOrder order, std::vector<Fd> fds,
                                    Fd landlock) {
  const auto make_stream = recipe.users_of_init() != wire::Users::of_read_only ? make_shared_pipe : make_pipe;
  Pipe input = TRY(make_stream());
  Pipe output = TRY(make_stream());
  Pipe errors = TRY(make_stream());
  SocketPair runner = TRY(make_socket_pair(SOCK_STREAM));
  SocketPair own = TRY(make_socket_pair(SOCK_STREAM));
  Fd disk = TRY(open_at(
      AT_FDCWD, recipe.is_guest() ? std::string(wire::kGuestFolder) + wire::kImageFolder : "/", O_PATH));
  Fd pidfd = TRY(open_pidfd(::getpid()));
  Fd pidfd_copy = TRY(duplicate(pidfd.get()));
  Fd landlock_copy = TRY(duplicate(landlock.get()));
  Fd own_landlock = TRY(duplicate(landlock.get()));
  TRY(send_packet(fds.front().get(),
                  Packet::of(wire::Report{wire::Report::Kind::init_ready}, {},
                             fd_list(std::move(pidfd_copy), std::move(landlock_copy), std::move(input.write),
                                     std::move(output.read), std::move(errors.read), std::move(runner.theirs),
                                     std::move(own.theirs), std::move(disk)))));
  std::vector<Fd> kept = fd_list(std::move(own.ours), std::move(own_landlock));
  std::vector<Fd> for_job =
      fd_list(std::move(fds.front()), std::move(pidfd), std::move(landlock), std::move(input.read),
              std::move(output.write), std::move(errors.write), std::move(runner.ours));
  for (Fd& entrance : std::span(fds).subspan(1)) {
    for_job.push_back(TRY(duplicate(entrance.get())));
    kept.push_back(std::move(entrance));
  }
  order.stopwatch.finish(wire::Step::streams);
  const wire::ForkOrder fork{order.cell, order.slot, order.stopwatch, 0, order.first_uid};
  TRY(send_packet(recipe.forks, Packet::of(fork, {}, std::move(for_job))));
  return kept;
}

Result<std::vector<Fd>> set_up(const CellRecipe& recipe, wire::CellOrder order, Packet attachments) {
  order.stopwatch.finish(wire::Step::namespaces);
  RootShape shape = TRY(shape_of(recipe, order, attachments));
  const bool has_volumes = shape.has_mount_in("volumes");
  const bool is_writable = recipe.users_of_init() != wire::Users::of_read_only;
  TRY(recipe.is_guest() ? enter_runtime_root(std::exchange(shape, {}))
                        : recipe.root.enter(std::exchange(shape, {})));
  order.stopwatch.finish(wire::Step::mounts);
  TRY(bring_up_loopback());
  if (is_writable) TRY(open_low_ports());
  order.stopwatch.finish(wire::Step::loopback);
  Fd landlock =
      TRY(make_landlock_ruleset(recipe.is_guest() ? runtime_grants() : recipe.root.grants(has_volumes)));
  Fd files = TRY(take_own_identity(order, is_writable));
  order.stopwatch.finish(wire::Step::landlock_rules);
  std::vector<Fd> kept = TRY(connect_job(recipe, order, std::move(attachments.fds), std::move(landlock)));
  if (files) kept.insert(kept.begin() + kFilesNamespaceFd, std::move(files));
  return kept;
}

InitRules rules_of(const CellRecipe& recipe, const wire::ShownLimits& limits, int last_entrance) {
  const wire::Users users = recipe.users_of_init();
  // It is in the job's cgroup, so that what it writes counts as the session's memory.
  const auto become_file_server = [users, last_entrance]() -> Result<> {
    TRY(give_up_authority(users));
    const int first_entrance = (users == wire::Users::of_read_only ? kLandlockFd : kFilesNamespaceFd) + 1;
    for (int entrance = first_entrance; entrance <= last_entrance; ++entrance) TRY(write_all(entrance, "0"));
    return {};
  };
  const auto become_collector = [users] {
    ::kill(-1, SIGKILL);  // a file server that was not yet in the cgroup when that was emptied
    return give_up_authority(users);
  };
  return {users, recipe.filter, become_file_server, become_collector, limits};
}

}  // namespace

int run_cell_init(const CellRecipe& recipe, const wire::CellOrder& order, Packet attachments) {
  auto reports = duplicate(attachments.fds.front().get());
  if (!reports) return 1;
  const auto kept = set_up(recipe, order, std::move(attachments));
  if (!kept) return wire::report_failure(reports->get(), kept.error());
  std::vector<int> numbers;
  std::ranges::transform(*kept, std::back_inserter(numbers), &Fd::get);
  // Lets go of the realm's sockets. The cell ends when the supervisor closes the first of these.
  if (!keep_only_fds(numbers)) return 1;
  return serve_supervisor(kSupervisorFd, rules_of(recipe, order.limits, static_cast<int>(numbers.size()) - 1))
             ? 0
             : 1;
}

}  // namespace sandboxd
