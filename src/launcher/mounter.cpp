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
                        .fds = {socket.get(), image.get(), files.state_folder.get(), files.disk_tool.get()}});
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
  TRY(wait_for(TRY(start_mounter(files, image, {"image"}, std::move(sockets.theirs)))));
  return std::move(TRY(mounts_in(TRY(receive_packet(sockets.ours.get())))).front());
}

Result<> recover_disks(const MounterFiles& files) {
  SocketPair unread = TRY(make_socket_pair(SOCK_SEQPACKET));
  const Process mounter =
      TRY(start_mounter(files, files.state_folder, {"recover"}, std::move(unread.theirs)));
  return TRY(wait_for(mounter)) == 0 ? Result<>{} : fail("the disks that a crash has left cannot be checked");
}

Result<> Mounter::start(const MounterFiles& files, const Revision& revision, const std::string& disks,
                        std::vector<std::string> shape) {
  constexpr std::array kUsers{"read_only", "sandbox", "any_user"};
  shape.insert(shape.begin(), kUsers.at(std::to_underlying(revision.limits.users)));
  if (revision.is_gvisor() && !revision.is_writable()) shape.front() += "_range";
  may_save_ = revision.limits.has_snapshots != 0;
  Fd image;
  for (const std::string& part : split(disks, ' ')) {
    const std::size_t sign = part.find('=');
    if (revision.is_writable() && !image) {
      image = TRY(revision.open_image(part));
    } else if (const auto volume = revision.volumes.find(part.substr(0, sign)); sign != std::string::npos) {
      if (volume == revision.volumes.end()) return fail("the policy has no such volume");
      volumes_.push_back(volume->first);
      shape.push_back(part.substr(sign + 1) + "=" + volume->second);
    } else if (may_save_) {
      shape.push_back(part);
    } else {
      return fail("the policy has no snapshots");
    }
  }
  if (revision.is_writable() && !image) return fail("a writable cell needs an image");
  SocketPair sockets = TRY(make_socket_pair(SOCK_SEQPACKET));
  process_ =
      TRY(start_mounter(files, image ? image : revision.image, std::move(shape), std::move(sockets.theirs)));
  exit_ = Watch(loop_, std::move(process_.pidfd));
  channel_.emplace(loop_, std::move(sockets.ours), std::bind_front(&Mounter::on_report, this), [this] {
    if (events_.ended) events_.ended({"make the cell's disks: " + problem_});
  });
  return {};
}

void Mounter::on_report(Packet packet) {
  if (has_mounted_) return events_.answered(packet.bytes);
  auto mounts = mounts_in(std::move(packet));
  has_mounted_ = mounts.has_value();
  if (!mounts) problem_ = mounts.error().message;
  if (mounts) events_.mounted(std::move(*mounts));
}

void Mounter::order(const std::string& order) {
  if (channel_ && may_save_ && !order.empty()) channel_->send({order});
}

void Mounter::release(const std::string& order, std::function<void()> gone) {
  if (!channel_) return gone();
  events_.ended = nullptr;
  if (may_save_ && !order.empty()) channel_->send({order});
  channel_->send(Packet::of(wire::DiskOrder{wire::DiskOrder::Kind::discard}));
  exit_.when_readable([this, gone = std::move(gone)] {
    if (channel_) channel_->take_waiting();
    std::ignore = wait_for(process_);
    gone();
  });
}

}  // namespace sandboxd
