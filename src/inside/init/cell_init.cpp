#include "inside/init/cell_init.h"

#include <sys/fsuid.h>

#include <algorithm>
#include <csignal>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/capabilities.h"
#include "confine/loopback.h"
#include "confine/restraint.h"
#include "confine/seccomp.h"
#include "confine/users.h"
#include "inside/init/collector.h"
#include "inside/init/file_server.h"
#include "inside/init/linger.h"
#include "inside/init/own_sockets.h"
#include "inside/init/writable_cell.h"
#include "wire/frames.h"
#include "wire/gate.h"
#include "wire/report.h"

namespace sandboxd {
namespace {

// The fds of an init that is set up. Those after them are the files by which a process joins the job's
// cgroup.
constexpr int kSupervisorFd = 0;
constexpr int kLandlockFd = 1;
constexpr int kFilesNamespaceFd = 2;  // only in a writable cell

Result<RootShape> shape_of(const wire::CellOrder& order, Packet& attachments) {
  RootShape shape{
      .disk_mib = order.disk_mib, .cpu_count = order.cpu_count, .owner = wire::job_uid(order.slot)};
  const std::vector<std::string> names = split(attachments.bytes, '\0');
  std::size_t next = 1 + order.cgroup_files;
  const std::size_t roots = order.first_uid != 0 ? 1 : 0;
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
Result<Fd> take_own_identity(const wire::CellOrder& order) {
  TRY(take_identity(wire::init_uid(order.slot), wire::init_uid(order.slot)));
  Fd files = order.first_uid != 0 ? TRY(make_namespace_of_users(order.first_uid)) : Fd();
  ::setfsgid(wire::job_uid(order.slot));
  ::setfsuid(wire::job_uid(order.slot));
  TRY(keep_only_reach_into_job());
  return files;
}

// Before any of the job's files is looked at. Either step puts the job's sockets out of set_linger()'s reach.
Result<> give_up_authority(wire::Users users) {
  TRY(users == wire::Users::of_read_only ? drop_capabilities()
                                         : enter_with_file_access(TRY(duplicate(kFilesNamespaceFd)), users));
  return apply_landlock(TRY(duplicate(kLandlockFd)));
}

// Gives the supervisor's ends of the streams to the launcher, and the job's to the template. Returns the fds
// that init keeps.
Result<std::vector<Fd>> connect_job(const CellRecipe& recipe, wire::CellOrder order, std::vector<Fd> fds,
                                    Fd landlock) {
  const auto make_stream = order.first_uid != 0 ? make_shared_pipe : make_pipe;
  Pipe input = TRY(make_stream());
  Pipe output = TRY(make_stream());
  Pipe errors = TRY(make_stream());
  SocketPair runner = TRY(make_socket_pair(SOCK_STREAM));
  SocketPair own = TRY(make_socket_pair(SOCK_STREAM));
  Fd disk = TRY(open_at(AT_FDCWD, "/", O_PATH));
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
  RootShape shape = TRY(shape_of(order, attachments));
  const bool has_volumes = shape.has_mount_in("volumes");
  TRY(recipe.root.enter(std::exchange(shape, {})));
  order.stopwatch.finish(wire::Step::mounts);
  TRY(bring_up_loopback());
  if (order.first_uid != 0) TRY(open_low_ports());
  order.stopwatch.finish(wire::Step::loopback);
  Fd landlock = TRY(make_landlock_ruleset(recipe.root.grants(has_volumes)));
  Fd files = TRY(take_own_identity(order));
  order.stopwatch.finish(wire::Step::landlock_rules);
  std::vector<Fd> kept = TRY(connect_job(recipe, order, std::move(attachments.fds), std::move(landlock)));
  if (files) kept.insert(kept.begin() + kFilesNamespaceFd, std::move(files));
  return kept;
}

// The file server is in the job's cgroup, so that what it writes counts as the session's memory.
Result<> start_file_server(int socket, int last_entrance, const CellRecipe& recipe) {
  const Packet order = TRY(receive_packet(socket));
  const auto become_file_server = [&]() -> Result<> {
    TRY(give_up_authority(recipe.users));
    const int first_entrance =
        (recipe.users == wire::Users::of_read_only ? kLandlockFd : kFilesNamespaceFd) + 1;
    for (int entrance = first_entrance; entrance <= last_entrance; ++entrance) TRY(write_all(entrance, "0"));
    TRY(keep_only_fds({order.fds.front().get()}));
    TRY(apply_filter(recipe.filter));
    return serve_files(0, recipe.users);
  };
  // If there is no file server, the supervisor sees its socket close.
  if (!order.fds.empty()) std::ignore = start_process(0, [&] { return become_file_server() ? 0 : 1; });
  return {};
}

Result<> send_listener(int socket, Fd& proxy) {
  Packet order = TRY(receive_packet(socket));
  auto listener = listen_on_loopback(wire::kGatePort);
  // If there is none, the proxy sees its socket close.
  if (listener && !order.fds.empty()) {
    std::ignore = send_packet(order.fds.front().get(), {"0", fd_list(std::move(*listener))});
    proxy = std::move(order.fds.front());
  }
  return {};
}

Result<> serve_linger(int socket) {
  const Packet order = TRY(receive_packet(socket));
  // If there is no answer, the supervisor sees its socket close.
  if (!order.fds.empty()) std::ignore = set_linger(order.fds.front().get());
  return {};
}

// No file that the job made is looked at before the filter is on. Most cells never get that far.
Result<> serve_supervisor(int socket, int last_entrance, const CellRecipe& recipe) {
  std::vector<std::string> globs;
  std::string folder = "/workspace";
  Fd proxy;
  while (true) {
    give_own_sockets(proxy, socket);
    const auto header = wire::FrameHeader::from(TRY(read_exactly(socket, sizeof(wire::FrameHeader))));
    std::string payload = TRY(read_exactly(socket, header.size));
    if (header.kind == wire::Frame::glob) {
      globs.push_back(std::move(payload));
    } else if (header.kind == wire::Frame::working_folder) {
      folder = payload + "/.";  // it may be a link
    } else if (header.kind == wire::Frame::give_sockets) {
      TRY(give_socket_of_each_family(socket));
    } else if (header.kind == wire::Frame::listen) {
      TRY(send_listener(socket, proxy));
    } else if (header.kind == wire::Frame::start_file_server) {
      TRY(start_file_server(socket, last_entrance, recipe));
    } else if (header.kind == wire::Frame::set_linger) {
      TRY(serve_linger(socket));
    } else {
      ::kill(-1, SIGKILL);  // a file server that was not yet in the cgroup when that was emptied
      TRY(give_up_authority(recipe.users));
      proxy.reset();
      TRY(keep_only_fds({socket}));
      // The job chose both the files and the globs.
      TRY(cap_resource(RLIMIT_CPU, 30));
      TRY(lower_priority());
      TRY(apply_filter(recipe.filter));
      TRY(collect_outputs(socket, folder, globs, leading_number(payload).value_or(0)));
    }
  }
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
  return serve_supervisor(kSupervisorFd, static_cast<int>(numbers.size()) - 1, recipe) ? 0 : 1;
}

}  // namespace sandboxd
