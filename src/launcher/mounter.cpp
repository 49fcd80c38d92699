#include "launcher/mounter.h"

#include <sys/socket.h>

#include "base/sys/files.h"
#include "confine/mounts.h"
#include "launcher/service.h"
#include "wire/mounter.h"

namespace sandboxd {
namespace {

Result<Process> start_mounter(const MounterFiles& files, const Fd& image, std::vector<std::string> arguments,
                              Fd socket) {
  return start_service({.name = "mounter",
                        .program = files.program,
                        .arguments = std::move(arguments),
                        .fds = {socket.get(), image.get(), files.snapshots.get()}});
}

Result<std::vector<Fd>> mounts_in(Packet packet) {
  TRY(packet.take_header<wire::MounterReport>());
  if (packet.fds.empty()) return fail(packet.bytes);
  return std::move(packet.fds);
}

}  // namespace

Result<Fd> mount_image(const MounterFiles& files, const Fd& image) {
  if (const auto flat = open_folder("root", image.get())) return copy_mount(flat->get(), kReadOnlyMount);
  SocketPair sockets = TRY(make_socket_pair(SOCK_SEQPACKET));
  TRY(wait_for(TRY(start_mounter(files, image, {"read_only"}, std::move(sockets.theirs)))));
  return std::move(TRY(mounts_in(TRY(receive_packet(sockets.ours.get())))).front());
}

Result<> Mounter::start(const MounterFiles& files, const Revision& revision, const std::string& root,
                        std::vector<std::string> shape,
                        std::function<void(Result<std::vector<Fd>>)> mounted) {
  const std::vector<std::string> parts = split(root, ' ');
  may_save_ = revision.limits.has_snapshots != 0;
  if (parts.size() > 1 && !may_save_) return fail("the policy has no snapshots");
  const Fd image = TRY(revision.open_image(parts.empty() ? "" : parts.front()));
  uids_ = TRY(UidRange::take_for_cell());
  shape.insert(shape.begin(), {revision.has_root() ? "any_user" : "sandbox", std::to_string(uids_.first)});
  shape.insert(shape.end(), parts.begin() + 1, parts.end());
  SocketPair sockets = TRY(make_socket_pair(SOCK_SEQPACKET));
  process_ = TRY(start_mounter(files, image, std::move(shape), std::move(sockets.theirs)));
  exit_ = Watch(loop_, std::move(process_.pidfd));
  mounted_ = std::move(mounted);
  const auto on_report = [this](Packet packet) {
    auto mounts = mounts_in(std::move(packet));
    if (!mounts) problem_ = mounts.error().message;
    if (mounts && mounted_) mounted_(std::move(mounts));
  };
  channel_.emplace(loop_, std::move(sockets.ours), on_report, [this] {
    if (mounted_) mounted_(fail("make the cell's root: " + problem_));
  });
  return {};
}

void Mounter::release(const std::string& snapshot, std::function<void(std::string)> gone) {
  if (!channel_) return gone(problem_);
  mounted_ = nullptr;
  snapshot.empty() || !may_save_ ? channel_.reset() : channel_->send({snapshot});
  exit_.when_readable([this, gone = std::move(gone)] {
    if (channel_) channel_->take_waiting();
    gone(wait_for(process_).value_or(-1) == 0 ? "" : problem_);
  });
}

}  // namespace sandboxd
