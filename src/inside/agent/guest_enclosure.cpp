#include "inside/agent/guest_enclosure.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/mounts.h"
#include "inside/init/init_service.h"
#include "inside/init/limit_views.h"
#include "inside/init/writable_cell.h"
#include "wire/frames.h"
#include "wire/guest.h"

namespace sandboxd {
namespace {

// The real user of what stands in for init, which the sandbox user cannot signal.
constexpr uid_t kInitsUid = 999;

// For this thread alone, unlike libc's.
void set_effective_user(uid_t user) {
  if (::syscall(SYS_setresuid, -1, user, -1) != 0) ::_exit(1);
}

// The child is root, and has no signal blocked.
Result<pid_t> fork_as_root(const std::function<Result<>()>& body, bool has_own_pids = false) {
  const auto child = static_cast<pid_t>(
      TRY(check(has_own_pids ? ::syscall(SYS_clone, CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0) : ::fork(), "fork")));
  if (child != 0) return child;
  set_effective_user(0);
  reset_signals();
  const Result<> done = body();
  if (!done) std::ignore = write_all(STDERR_FILENO, done.error().message + "\n");
  ::_exit(done ? 0 : 1);
}

Result<> enter_root(const Fd& root) {
  TRY(check(::fchdir(root.get()), "find the root"));
  TRY(check(::chroot("."), "enter the root"));
  return {};
}

// gVisor does not shield a pid 1 from root's signals, nor any process's fds in /proc. So the job gets a pid
// namespace without the agent. This is its pid 1: whoever kills it only ends the job's own processes.
Result<> ward(int status_socket, const std::function<void()>& become_first) {
  const std::string proc = std::string(wire::kImageFolder) + "/proc";
  TRY(check(::umount2(proc.c_str(), MNT_DETACH), "unmount", proc));
  TRY(mount_new("proc", proc, MS_NOSUID | MS_NODEV | MS_NOEXEC, ""));
  TRY(cover_proc_with_views(wire::kImageFolder));
  const pid_t first = TRY(check(::fork(), "fork"));
  if (first == 0) become_first();
  TRY(keep_only_fds({status_socket}));
  sigset_t all;
  sigfillset(&all);
  TRY(check(::sigprocmask(SIG_SETMASK, &all, nullptr), "block signals"));
  int status = 0;
  while (TRY(check(::waitpid(-1, &status, __WALL), "wait")) != first) continue;
  return write_all(0, std::to_string(status));
}

// Under gVisor, which has as many as the host, this changes only what the process is told.
Result<> keep_to_first_cpus(pid_t process, std::uint64_t count) {
  const cpu_set_t cpus = first_cpus(count);
  TRY(check(::sched_setaffinity(process, sizeof cpus, &cpus), "choose the job's CPUs"));
  return {};
}

std::string last_line_in(int pipe) {
  std::string text;
  if (set_nonblocking(pipe)) read_available(pipe, text, 64 * kKiB);
  const std::vector<std::string> lines = split(text, '\n');
  return lines.empty() ? "it ended without a word" : lines.back();
}

Result<> await_report(int socket, wire::Report::Kind wanted, pid_t& sender) {
  Packet packet = TRY(receive_packet(socket));
  const auto report = TRY(packet.take_header<wire::Report>());
  sender = packet.sender;
  return report.kind == wanted ? Result<>{} : fail(packet.bytes, report.error);
}

}  // namespace

AsRoot::AsRoot() { set_effective_user(0); }
AsRoot::~AsRoot() { set_effective_user(wire::kSandboxUid); }

GuestEnclosure::GuestEnclosure(EventLoop& loop, CellArguments cell, GuestRoot root, JobCgroup cgroup,
                               std::string filter, Fd child_signals)
    : loop_(loop),
      cell_(std::move(cell)),
      root_(std::move(root)),
      cgroup_(std::move(cgroup)),
      filter_(std::move(filter)),
      child_signals_(loop, std::move(child_signals)),
      restart_timer_(loop),
      interrupt_timer_(loop) {
  set_effective_user(wire::kSandboxUid);
  reap();
}

// Starting

Result<std::string> GuestEnclosure::start_template() {
  const AsRoot as_root;
  const Fd root = TRY(root_.make_for_template());
  // Pipes, as a job's streams are, so that the template's sys.stdin and sys.stdout suit its forks.
  const Pipe input = TRY(make_pipe());
  Pipe output = TRY(make_pipe());
  SocketPair reports = TRY(make_identifying_pair());
  SocketPair exits = TRY(make_socket_pair(SOCK_SEQPACKET));
  SocketPair forks = TRY(make_socket_pair(SOCK_SEQPACKET));
  template_ = TRY(fork_as_root([&]() -> Result<> {
    TRY(enter_root(root));
    TRY(keep_only_fds({input.read.get(), output.write.get(), output.write.get(), reports.theirs.get(),
                       exits.theirs.get(), forks.theirs.get()}));
    // gVisor never grows a stack, so this gets the largest, and the runner then limits it.
    const rlimit stack{wire::kGvisorsMaxStackMib * kMiB, RLIM_INFINITY};
    if (!cgroup_.is_in_vm()) TRY(check(::setrlimit(RLIMIT_STACK, &stack), "limit the stack"));
    return std::unexpected(execute(cell_.template_command));
  }));
  reports.theirs.reset();
  // What its modules print must not fill the pipe.
  std::string printed;
  TRY(set_nonblocking(output.read.get()));
  for (std::array<pollfd, 2> waiting{{{reports.ours.get(), POLLIN}, {output.read.get(), POLLIN}}};
       waiting[0].revents == 0;) {
    TRY(check(::poll(waiting.data(), waiting.size(), -1), "poll"));
    printed.erase(0, printed.size() - std::min<std::size_t>(printed.size(), 4 * kKiB));
    read_available(output.read.get(), printed, 64 * kKiB);
  }
  if (pid_t sender = 0; !await_report(reports.ours.get(), wire::Report::Kind::template_ready, sender)) {
    const std::vector<std::string> lines = split(printed, '\n');
    return fail(lines.empty() ? "the template ended" : lines.back());
  }
  if (figure_of(template_, "Threads:") > 1) {
    return fail(
        R"(a preloaded module cannot be forked, so the policy needs "start": "fresh": it started a thread)");
  }
  std::string problem = receive_packet(exits.ours.get(), MSG_DONTWAIT).value_or(Packet{}).bytes;
  forks_ = std::move(forks.ours);
  template_output_ = std::move(output.read);
  const auto take_exit = [this](Packet packet) {
    on_exit(packet.take_header<wire::JobExit>().value_or(wire::JobExit{}));
  };
  exits_.emplace(loop_, std::move(exits.ours), take_exit, [] { ::_exit(1); });
  return problem;
}

Result<> GuestEnclosure::make(const wire::Wake& shape) {
  if (!is_writable() && template_ == 0) TRY(start_template());
  {
    const AsRoot as_root;
    cell_root_ = TRY(root_.make_for_cell(shape));
  }
  return start_first_process(false);
}

Result<> GuestEnclosure::start_first_process(bool is_restart) {
  Pipe input = TRY(make_shared_pipe());
  Pipe output = TRY(make_shared_pipe());
  Pipe errors = TRY(make_shared_pipe());
  SocketPair runner = TRY(make_socket_pair(SOCK_STREAM));
  SocketPair reports = TRY(make_identifying_pair());
  Fd root = TRY(duplicate(cell_root_.get()));
  Fd no_landlock = TRY(duplicate(cell_root_.get()));
  std::vector<Fd> fds =
      fd_list(std::move(reports.theirs), std::move(root), std::move(no_landlock), std::move(input.read),
              std::move(output.write), std::move(errors.write), std::move(runner.theirs));
  const AsRoot as_root;
  fds.push_back(TRY(JobCgroup::open_entrance()));
  const wire::ForkOrder order{.cell = ++first_number_, .is_restart = is_restart ? 1U : 0U, .is_in_guest = 1};
  TRY(is_writable() ? start_keeper(order, fds)
                    : send_packet(forks_.get(), Packet::of(order, {}, std::exchange(fds, {}))));
  fds.clear();
  TRY(await_report(reports.ours.get(), wire::Report::Kind::job_ready, first_));
  TRY(limit_users_processes());
  TRY(keep_to_first_cpus(first_, root_.cpu_count()));
  streams_ = {Watch(loop_, std::move(input.write)), Watch(loop_, std::move(output.read)),
              Watch(loop_, std::move(errors.read)), Watch(loop_, std::move(runner.ours))};
  return await_first_process();
}

Result<> GuestEnclosure::start_keeper(const wire::ForkOrder& order, const std::vector<Fd>& fds) {
  const auto become_keeper = [&] {
    runner::Order own{order, {}, fds.size()};
    std::ranges::transform(fds, own.fds.begin(), &Fd::get);
    runner::confine(own, filter_, identity_of(cell_.users));
    become_first_process({wire::kKeeperProgram});
  };
  SocketPair status = TRY(make_socket_pair(SOCK_SEQPACKET));
  warden_ = TRY(fork_as_root([&] { return ward(status.theirs.get(), become_keeper); }, true));
  wait_status_ = std::move(status.ours);
  warded_number_ = order.cell;
  return {};
}

Result<> GuestEnclosure::await_first_process() const {
  pollfd answer{streams_.runner.fd(), POLLIN};
  TRY(check(::poll(&answer, 1, -1), "poll"));
  const std::string said = read_once(answer.fd, sizeof(wire::FrameHeader)).value_or("");
  if (said == wire::frame(wire::Frame::waiting)) return {};
  return fail(last_line_in(streams_.errors.fd()));
}

Result<> GuestEnclosure::rehearse() {
  TRY(write_all(streams_.runner.fd(), wire::frame(wire::Frame::rehearse, "0")));
  return await_first_process();
}

void GuestEnclosure::restart_first_process() {
  ++first_number_;  // the last one's exit may still be on its way, and must not pass for the new one's
  restart_timer_.after({}, [this] {
    const Result<> started = start_first_process(true);
    if (!started) ++first_number_;  // so that its exit is not told too
    started ? events.ready() : events.not_restarted(started.error().message);
  });
}

// Limits

Result<> GuestEnclosure::limit(const CellSpec& spec) {
  const AsRoot as_root;
  memory_bytes_ = spec.memory_mib * kMiB;
  if (spec.has_packages) TRY(GuestRoot::show_packages());
  TRY(root_.show_limits(spec.memory_mib, spec.processes));
  max_processes_ = spec.processes;
  TRY(cgroup_.limit(spec.processes, memory_bytes_));
  return limit_users_processes();
}

// gVisor asks the cgroup about only one fork in seven. So each user is limited too. The first process,
// the agent and the warden all count as root's.
Result<> GuestEnclosure::limit_users_processes() const {
  if (max_processes_ == 0 || cgroup_.is_in_vm()) return {};
  const rlim_t most = cell_.users == wire::Users::any ? max_processes_ + 2 : max_processes_ - 1;
  const rlimit limit{most, most};
  TRY(check(::prlimit(first_, RLIMIT_NPROC, &limit, nullptr), "limit the job's processes"));
  return {};
}

// Ending

void GuestEnclosure::kill_largest_process() {
  const AsRoot as_root;
  const pid_t largest = JobCgroup::largest_process();
  if (largest != 0 && ::kill(largest, SIGKILL) == 0) ++own_memory_kills_;
}

void GuestEnclosure::interrupt_first_process() {
  const AsRoot as_root;
  ::kill(first_, SIGINT);
  interrupt_timer_.after({}, [this] { events.interrupted(); });
}

// A process of those two users reaches all but the template, and at one stroke.
Result<> GuestEnclosure::kill() {
  const AsRoot as_root;
  init_.reset();
  if (template_ == 0) {
    ::kill(-1, SIGKILL);
    return {};
  }
  if (is_still()) return {};
  const pid_t killer = TRY(fork_as_root([]() -> Result<> {
    TRY(check(::setresuid(kInitsUid, wire::kSandboxUid, kInitsUid), "setresuid"));
    ::kill(-1, SIGKILL);
    return {};
  }));
  ::waitpid(killer, nullptr, 0);
  return {};
}

void GuestEnclosure::reap() {
  child_signals_.when_readable([this] {
    while (take_signal(child_signals_.fd()) != 0) continue;
    reap();
  });
  for (pid_t child = 0; (child = ::waitpid(-1, nullptr, WNOHANG | __WALL)) > 0;) {
    if (child != warden_) continue;
    const std::string told = receive_packet(wait_status_.get(), MSG_DONTWAIT).value_or(Packet{}).bytes;
    on_exit({warded_number_, static_cast<std::int64_t>(leading_number(told).value_or(SIGKILL)),
             wire::monotonic_ns()});
  }
}

void GuestEnclosure::on_exit(const wire::JobExit& exit) const {
  if (exit.cell != first_number_) return;
  if (!events.exited) ::_exit(1);  // it has had no job, so the guest is of no use
  events.exited(exit);
}

// Init

// It is started when it is needed, since most jobs have no use for it. If that fails, so does the order to
// it.
int GuestEnclosure::init_socket() {
  if (init_ && !has_hung_up(init_.get())) return init_.get();
  Result<SocketPair> sockets = make_socket_pair(SOCK_STREAM);
  if (!sockets) return -1;
  std::ignore = fork_as_root([&] { return serve_as_init(sockets->theirs.get()); });
  init_ = std::move(sockets->ours);
  return init_.get();
}

Result<> GuestEnclosure::serve_as_init(int socket) const {
  constexpr int kEntranceFd = 3;
  const int entrance = TRY(JobCgroup::open_entrance()).release();
  TRY(enter_root(cell_root_));
  TRY(keep_only_fds({socket, socket, socket, entrance}));
  std::ignore = std::signal(SIGCHLD, SIG_IGN);
  if (cell_.users == wire::Users::any) {
    TRY(keep_only_file_access());
  } else {
    TRY(check(::setresgid(kInitsUid, wire::kSandboxUid, kInitsUid), "setresgid"));
    TRY(check(::setresuid(kInitsUid, wire::kSandboxUid, kInitsUid), "setresuid"));
    TRY(check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs"));
  }
  TRY(check(::prctl(PR_SET_DUMPABLE, 0), "hide"));
  const auto join_job = [] { return write_all(kEntranceFd, "0"); };
  std::ignore = serve_supervisor(0, {cell_.users, filter_, join_job, []() -> Result<> { return {}; }});
  return {};
}

}  // namespace sandboxd
