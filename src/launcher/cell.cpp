#include "launcher/cell.h"

#include <csignal>

#include "base/sys/files.h"
#include "confine/inspect.h"
#include "launcher/datasets.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

using NoticeKind = wire::Notice::Kind;

}  // namespace

void LaunchedCell::make(const std::shared_ptr<Realm>& realm, const Revision* revision,
                        const wire::Request& request, const std::string& text, const MounterFiles& files) {
  realm_ = realm;
  const Result<> begun = realm ? begin(*revision, request, text, files) : fail("the template ended");
  if (!begun) give_up(begun.error());
}

Result<> LaunchedCell::begin(const Revision& revision, const wire::Request& request, const std::string& text,
                             const MounterFiles& files) {
  const auto realm = realm_.lock();
  const std::string disks = text.substr(0, text.find('\0'));
  const std::string datasets = text.substr(disks.size());
  TRY(revision.check_limits(request.limits, request.disk_mib, request.gpus));
  slot_ = TRY(realm->take_slot());
  if (revision.has_uid_ranges()) uids_ = TRY(UidRange::take_for_cell());
  if (!revision.is_writable() && disks.empty()) return order(request, datasets, {});
  const auto on_mounted = [this, request, datasets](std::vector<Fd> fds) {
    if (is_dying_) return;
    if (const auto ordered = order(request, datasets, std::move(fds)); !ordered) give_up(ordered.error());
  };
  const auto pass_on = [this](std::string_view report) { notify_(NoticeKind::disk_report, report, {}); };
  return mounter_
      .emplace(loop_, Mounter::Events{on_mounted, std::bind_front(&LaunchedCell::give_up, this), pass_on})
      .start(files, revision, disks,
             {std::to_string(uids_.lock ? uids_.first : job_uid(*realm)), std::to_string(request.disk_mib),
              datasets.size() > 1 ? "datasets" : "no_datasets"});
}

// On the host, of its first process.
uid_t LaunchedCell::job_uid(const Realm& realm) const {
  if (!uids_.lock) return realm.first_uid() + wire::job_uid(slot_.value_or(0));
  return uids_.first + (realm.revision().has_root() || realm.revision().is_gvisor() ? 0 : wire::kSandboxUid);
}

Result<> LaunchedCell::order(const wire::Request& request, const std::string& datasets,
                             std::vector<Fd> disks) {
  const auto realm = realm_.lock();
  if (!realm) return fail("the template ended");
  const std::vector<std::string> volumes = mounter_ ? mounter_->volumes() : std::vector<std::string>();
  const Revision& revision = realm->revision();
  if (disks.size() != volumes.size() + (revision.is_writable() ? 2 : 0)) {
    return fail("the cell came without its disks");
  }
  wire::Stopwatch stopwatch;
  stopwatch.resume();
  TRY(cgroups_.make(name_, request.limits));
  SocketPair reports = TRY(make_identifying_pair());
  std::vector<Fd> fds = TRY(cgroups_.open_entrances(name_));
  stopwatch.finish(wire::Step::cgroup);
  const wire::CellOrder order{request.cell,
                              slot_.value_or(0),
                              request.disk_mib,
                              {request.limits.memory_mib, request.limits.processes, request.limits.millicpus},
                              fds.size(),
                              stopwatch,
                              {},
                              uids_.first,
                              request.gpus};
  fds.insert(fds.begin(), std::move(reports.theirs));
  if (revision.is_writable()) {
    fds.push_back(std::move(disks[volumes.size()]));
    disk_file_ = std::move(disks.back());
  }
  std::string places;
  for (std::size_t index = 0; index < volumes.size(); ++index) {
    places += "volumes/" + volumes[index] + '\0';
    fds.push_back(std::move(disks[index]));
  }
  for (const std::string& name : split(datasets, '\0')) {
    // gVisor reads for the job as root, which it can only where a file's group is mapped too.
    const uid_t reader =
        job_uid(*realm) + (revision.is_gvisor() && !revision.has_root() ? wire::kSandboxUid : 0);
    auto mount = mount_dataset(TRY(revision.find_dataset(name)), reader, revision.is_gvisor());
    if (!mount) {
      lacks_dataset_ = mount.error().code == ENOENT;
      return std::unexpected(mount.error());
    }
    fds.push_back(std::move(*mount));
    places += "data/" + name + '\0';
    if (fds.size() > Packet::kMaxFds) break;
  }
  if (fds.size() > Packet::kMaxFds) return fail("a cell cannot have so many volumes and datasets");
  realm->order_cell(Packet::of(order, places, std::move(fds)));
  await_reports(std::move(reports.ours));
  return {};
}

void LaunchedCell::attach_layer(const Fd& cache, const std::string& key) {
  if (is_dying_ || reports_) return;
  if (const auto ordered = order_layer(cache, key); !ordered) give_up(ordered.error());
}

Result<> LaunchedCell::order_layer(const Fd& cache, const std::string& key) {
  const auto realm = realm_.lock();
  if (!realm) return fail("the template ended");
  Fd mount = TRY(mount_layer(realm->revision(), cache, key));
  Fd init = TRY(duplicate(init_.pidfd.get()));
  SocketPair reports = TRY(make_identifying_pair());
  realm->order_cell(Packet::of(wire::CellOrder{.kind = wire::CellOrder::Kind::attach_layer}, {},
                               fd_list(std::move(reports.theirs), std::move(init), std::move(mount))));
  await_reports(std::move(reports.ours));
  return {};
}

void LaunchedCell::restart_job(std::uint64_t job) {
  if (is_dying_ || reports_) return;
  is_restarting_ = true;
  if (const auto ordered = order_restart(job); !ordered) give_up(ordered.error());
}

// Init has no way to the template any more, so the order goes by the cell maker.
Result<> LaunchedCell::order_restart(std::uint64_t job) {
  const auto realm = realm_.lock();
  if (!realm || !slot_) return fail("the template ended");
  SocketPair reports = TRY(make_identifying_pair());
  Pipe input = TRY(make_shared_pipe());
  Pipe output = TRY(make_shared_pipe());
  Pipe errors = TRY(make_shared_pipe());
  SocketPair runner = TRY(make_socket_pair(SOCK_STREAM));
  Fd init = TRY(duplicate(init_.pidfd.get()));
  Fd landlock = TRY(duplicate(landlock_.get()));
  std::vector<Fd> fds =
      fd_list(std::move(reports.theirs), std::move(init), std::move(landlock), std::move(input.read),
              std::move(output.write), std::move(errors.write), std::move(runner.theirs));
  for (Fd& entrance : TRY(cgroups_.open_entrances(name_))) fds.push_back(std::move(entrance));
  streams_ =
      fd_list(std::move(input.write), std::move(output.read), std::move(errors.read), std::move(runner.ours));
  realm->order_cell(Packet::of(
      wire::CellOrder{
          .cell = job, .slot = *slot_, .kind = wire::CellOrder::Kind::restart, .first_uid = uids_.first},
      {}, std::move(fds)));
  await_reports(std::move(reports.ours));
  return {};
}

void LaunchedCell::await_reports(Fd socket) {
  reports_.emplace(
      loop_, std::move(socket),
      [this](Packet packet) {
        if (const auto taken = on_report(std::move(packet)); !taken) give_up(taken.error());
      },
      [this] { give_up({"a process of the cell ended while it was being made"}); });
}

Result<> LaunchedCell::on_report(Packet packet) {
  using Kind = wire::Report::Kind;
  const auto report = TRY(packet.take_header<wire::Report>());
  if (report.kind == Kind::failed) return fail(failure_text(packet, report.error));
  if (report.kind == Kind::layer_attached && job_ && !is_dying_) {
    reports_.reset();
    notify_(NoticeKind::limits_set, {}, {});
    return {};
  }
  if (report.kind == Kind::job_ready && init_.pidfd && packet.fds.size() == 1) {
    return check_and_hand_over(std::move(packet), report.stopwatch);
  }
  if (report.kind != Kind::init_ready || init_.pidfd || packet.fds.size() != wire::kInitReadyFds) {
    return fail("a cell's report came out of turn, or without its fds");
  }
  init_ = {packet.sender, std::move(packet.fds.front())};
  landlock_ = std::move(packet.fds[1]);
  std::move(packet.fds.begin() + 2, packet.fds.end(), std::back_inserter(streams_));
  return {};
}

Result<> LaunchedCell::check_and_hand_over(Packet job_ready, wire::Stopwatch stopwatch) {
  stopwatch.resume();
  const auto realm = realm_.lock();
  if (!realm || is_dying_) return fail("the cell is no longer wanted");
  const std::uint32_t of_root = realm->revision().has_root() ? wire::kRootsCapabilities : 0;
  const ExpectedJob expected{job_uid(*realm), init_.pid, realm->maker_pid(),
                             realm->revision().is_gvisor() ? wire::kGvisorsCapabilities : of_root};
  job_ = TRY(open_pidfd(job_ready.sender));
  const std::string membership =
      TRY(during("check the cell from outside", inspect_job(job_ready.sender, expected)));
  TRY(cgroups_.check_member(name_, membership));
  // Jobs go first when the host runs out of memory. Written by root, this is also a floor.
  TRY(write_setting("/proc/" + std::to_string(job_ready.sender) + "/oom_score_adj", "1000"));
  streams_.insert(streams_.begin() + wire::CellFd::refusals, std::move(job_ready.fds.front()));
  if (!is_restarting_) streams_.push_back(TRY(cgroups_.open_killer(name_)));
  if (disk_file_) streams_.push_back(std::move(disk_file_));
  reports_.reset();
  stopwatch.finish(wire::Step::inspect);
  notify_(std::exchange(is_restarting_, false) ? NoticeKind::restarted : NoticeKind::cell_ready,
          Packet::of(wire::ReadyCell{job_ready.sender, stopwatch}).bytes, std::exchange(streams_, {}));
  return {};
}

void LaunchedCell::set_limits(const wire::CgroupLimits& limits) {
  if (is_dying_ || reports_) return;
  const auto realm = realm_.lock();
  Result<> set = realm ? realm->revision().check_limits(limits, 1, 0) : fail("the template ended");
  if (set) set = cgroups_.set_limits(name_, limits);
  if (!set) return give_up(set.error());
  notify_(NoticeKind::limits_set, {}, {});
}

void LaunchedCell::interrupt() const {
  signal_process(job_, SIGINT);
  notify_(NoticeKind::interrupted, {}, {});
}

void LaunchedCell::order_disk(const std::string& order) {
  if (mounter_ && !is_dying_) mounter_->order(order);
}

void LaunchedCell::destroy(const std::string& last_order) {
  if (!is_dying_) last_order_ = last_order;
  // A cell that is being made goes on to its next report, so that init is known and can be ended.
  if (!std::exchange(is_dying_, true) && !reports_) end_processes();
}

void LaunchedCell::give_up(const Error& error) {
  reports_.reset();
  streams_.clear();
  // The session keeps its files. The process gets no work, and the supervisor empties the cgroup.
  if (std::exchange(is_restarting_, false) && !is_dying_) {
    return notify_(NoticeKind::not_restarted, error.message, {});
  }
  const NoticeKind kind = lacks_dataset_ ? NoticeKind::no_dataset : NoticeKind::cell_failed;
  if (!std::exchange(is_dying_, true)) notify_(kind, error.message, {});
  end_processes();
}

// With init goes every process of its pid namespace, and it is the last to end.
void LaunchedCell::end_processes() {
  if (init_exit_) return;
  if (!init_.pidfd) return retry_.after({}, [this] { remove_cgroup(); });
  signal_process(init_.pidfd, SIGKILL);
  init_exit_ = Watch(loop_, std::move(init_.pidfd));
  init_exit_.when_readable([this] { remove_cgroup(); });
}

void LaunchedCell::remove_cgroup() {
  const auto removed = cgroups_.remove(name_);
  if (!removed && removed.error().code == EBUSY) {
    return retry_.after(std::chrono::milliseconds(5), [this] { remove_cgroup(); });
  }
  if (const auto realm = realm_.lock(); realm && slot_) realm->free_slot(*slot_);
  const auto tell = [this] { std::exchange(notify_, nullptr)(NoticeKind::cell_gone, {}, {}); };
  disk_file_.reset();
  mounter_ ? mounter_->release(last_order_, tell) : tell();
}

}  // namespace sandboxd
