#include "launcher/realm.h"

#include <sched.h>

#include <csignal>

#include "base/sys/files.h"
#include "confine/capabilities.h"
#include "confine/inspect.h"
#include "launcher/realm_root.h"
#include "wire/report.h"

namespace sandboxd {
namespace {

// Prepared beforehand, so that the child only walks through it.
struct MakerPlan {
  Fd program;
  RealmRoot root;
  uid_t first_uid = 0;
};

Result<MakerPlan> plan_maker(const Revision& revision, const Options& options, const MounterFiles& mounter) {
  MakerPlan plan;
  plan.program = TRY(open_at(AT_FDCWD, options.part("init"), O_PATH));
  if (!revision.is_writable()) plan.root.image_mount = TRY(mount_image(mounter, revision.image));
  plan.root.files = TRY(read_runtime_files(options.part("runner")));
  plan.root.files["filter.bpf"] = revision.filter;
  plan.root.files["warm_up.py"] = revision.warm_up;
  for (const std::string& part : revision.gpu_parts) plan.root.gpu_parts.push_back(TRY(GpuPart::open(part)));
  if (!revision.gpu_parts.empty()) plan.root.files["gpu/places.txt"] = revision.gpu_places;
  if (revision.limits.runtime == wire::Runtime::none) return plan;
  plan.root.files.merge(TRY(read_runtime_files(options.part("guest"))));
  plan.root.guest_runtime =
      TRY(copy_mount(TRY(open_at(AT_FDCWD, revision.runtime_path, O_PATH)).get(), kReadOnlyMount));
  plan.root.has_kvm = revision.limits.runtime == wire::Runtime::kvm;
  return plan;
}

// From root on the host to root of a user namespace that holds only the realm's uids.
Result<> leave_host(const MakerPlan& plan, int launcher) {
  reset_signals();
  TRY(check(::setsid(), "setsid"));
  TRY(enter_realm_root(plan.root, plan.first_uid));
  // Quotas such as inotify's are charged to whoever makes the namespace, which must not be root.
  TRY(take_identity(plan.first_uid, plan.first_uid));
  TRY(check(::unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS),
            "make the realm's namespaces"));
  TRY(send_packet(launcher, Packet::of(wire::Report{wire::Report::Kind::needs_uids})));
  TRY(receive_packet(launcher));
  return {};
}

}  // namespace

std::string failure_text(const Packet& packet, int error) {
  return packet.bytes + (error != 0 ? ": " + errno_text(error) : "");
}

Realm::Realm(EventLoop& loop, std::shared_ptr<const Revision> revision, Notify notify)
    : loop_(loop), revision_(std::move(revision)), notify_(std::move(notify)) {
  for (std::uint64_t slot = 0; slot < wire::kCellSlots; ++slot) free_slots_.push_back(slot);
}

Realm::~Realm() {
  if (!maker_.pidfd) return;
  signal_process(maker_.pidfd, SIGKILL);
  std::ignore = wait_for(maker_);
}

Result<> Realm::start(const Options& options, const MounterFiles& mounter) {
  uids_ = TRY(UidRange::take());
  MakerPlan plan = TRY(plan_maker(*revision_, options, mounter));
  plan.first_uid = uids_.first;
  SocketPair reports = TRY(make_identifying_pair());
  SocketPair exits = TRY(make_socket_pair(SOCK_SEQPACKET));
  life_lock_ = TRY(memory_file("life", ""));
  // Pipes, as a job's streams are, so that the template's sys.stdin and sys.stdout suit its forks.
  const Pipe input = TRY(make_pipe());
  Pipe output = TRY(make_pipe());

  maker_ = TRY(start_process(CLONE_NEWPID | CLONE_NEWNS, [&] {
    reports.ours.reset();  // so that the wait for the uid maps ends if the launcher dies
    Result<> ready = leave_host(plan, reports.theirs.get());
    if (ready) {
      ready = keep_only_fds({input.read.get(), output.write.get(), output.write.get(), reports.theirs.get(),
                             exits.theirs.get(), life_lock_.get(), plan.program.get()});
    }
    if (!ready) return wire::report_failure(reports.theirs.get(), ready.error());
    return wire::report_failure(
        wire::kRealmFd, execute_file(wire::kLifeLockFd + 1, revision_->arguments, revision_->environment));
  }));

  exits_ = std::move(exits.ours);
  channel_ = std::make_unique<Channel>(
      loop_, std::move(reports.ours),
      [this](Packet packet) {
        if (const auto taken = on_report(std::move(packet)); !taken) kill(taken.error().message);
      },
      [this] {
        kill("the cell maker ended");
        maker_exit_.when_readable([this] { report_gone(); });
      });
  maker_exit_ = Watch(loop_, TRY(duplicate(maker_.pidfd.get())));
  output_ = Watch(loop_, std::move(output.read));
  read_output();
  return {};
}

Result<> Realm::on_report(Packet packet) {
  using Kind = wire::Report::Kind;
  const auto report = TRY(packet.take_header<wire::Report>());
  if (report.kind == Kind::needs_uids) return map_uids();
  if (report.kind != Kind::template_ready || is_ready_) return fail(failure_text(packet, report.error));
  TRY(during(R"(a preloaded module cannot be forked, so the policy needs "start": "fresh")",
             inspect_template(packet.sender)));
  Fd maker = TRY(open_at(AT_FDCWD, "/proc/" + std::to_string(maker_.pid) + "/stat", O_RDONLY));
  Fd interpreter = TRY(open_at(AT_FDCWD, "/proc/" + std::to_string(packet.sender) + "/stat", O_RDONLY));
  is_ready_ = true;
  notify_(wire::Notice::Kind::realm_ready, {},
          fd_list(std::move(exits_), std::move(life_lock_), std::move(maker), std::move(interpreter)));
  return {};
}

Result<> Realm::map_uids() {
  std::string map = "0 " + std::to_string(uids_.first) + " " + std::to_string(wire::kRealmUids);
  if (revision_->has_uid_ranges()) {
    const std::string first = std::to_string(wire::kFirstCellUid);
    map += "\n" + first + " " + first + " " + std::to_string(wire::kCellUidRanges * wire::kCellUids);
  }
  for (const char* file : {"/uid_map", "/gid_map"}) {
    TRY(write_setting("/proc/" + std::to_string(maker_.pid) + file, map));
  }
  channel_->send(Packet::of(wire::UidsMapped{uids_.first}));
  return {};
}

// Only the template and our own programs write here, never a job.
void Realm::read_output() {
  constexpr std::size_t kKept = 4 * kKiB;
  const bool is_open = read_available(output_.fd(), last_output_, 64 * kKiB);
  if (last_output_.size() > kKept) last_output_.erase(0, last_output_.size() - kKept);
  if (is_open) output_.when_readable([this] { read_output(); });
}

void Realm::kill(const std::string& cause) {
  signal_process(maker_.pidfd, SIGKILL);
  if (!failure_.empty()) return;
  failure_ = cause;
  // On a busy host it is slow to die, and jobs would use up their tries on it.
  if (is_ready_ && notify_) notify_(wire::Notice::Kind::realm_failed, cause, {});
}

void Realm::report_gone() {
  read_output();
  std::string cause = failure_;
  const std::vector<std::string> lines = split(last_output_, '\n');
  if (!is_ready_ && !lines.empty()) cause += ": " + lines.back();
  std::exchange(notify_, nullptr)(wire::Notice::Kind::realm_gone, cause, {});
}

Result<std::uint64_t> Realm::take_slot() {
  if (!is_ready_ || !failure_.empty()) return fail("the template is not running");
  if (free_slots_.empty()) return fail("the template has no uid left for another cell");
  const std::uint64_t slot = free_slots_.front();
  free_slots_.pop_front();
  return slot;
}

}  // namespace sandboxd
