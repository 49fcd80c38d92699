#include "launcher/configuration.h"

#include <poll.h>

#include <csignal>

#include "base/loop/log.h"
#include "base/sys/files.h"
#include "launcher/service.h"
#include "launcher/uid_range.h"

namespace sandboxd {
namespace {

Result<> open_for_loader(int socket, const std::string& path, int flags) {
  Result<Fd> file = open_at(AT_FDCWD, path, flags);
  if (!file) return send_packet(socket, Packet::of(wire::OpenedFile{file.error().code}));
  return send_packet(socket, Packet::of(wire::OpenedFile{}, {}, fd_list(std::move(*file))));
}

}  // namespace

Result<Fd> Configuration::load(Change change) {
  must_read_files_ = must_read_files_ || change == Change::files;
  SocketPair sockets = TRY(make_socket_pair(SOCK_SEQPACKET));
  TRY(set_timeouts(sockets.ours.get(), std::chrono::seconds(3)));  // the last of 30 s of silence
  if (!loader_) loader_ = TRY(options_.open_program("loader"));
  if (!loader_state_) loader_state_ = TRY(memory_file("state", ""));
  const Process loader = TRY(start_service(
      {.name = "loader",
       .program = loader_,
       .arguments = {must_read_files_ ? "files" : "images", options_.config_file, options_.policy_folder,
                     options_.extra_policy_folder, options_.image_folder, options_.prefix,
                     std::to_string(host_.cpus), std::to_string(host_.memory_mib)},
       .account = {kLoaderUid, kLoaderUid},
       .fds = {sockets.theirs.get(), loader_state_.get()}}));
  sockets.theirs.reset();
  Result<Fd> catalog = serve_loader(sockets.ours.get());
  signal_process(loader.pidfd, SIGKILL);
  std::ignore = wait_for(loader);
  return catalog;
}

Result<Fd> Configuration::serve_loader(int socket) {
  using Kind = wire::LoaderReport::Kind;
  Revisions current;
  while (true) {
    pollfd next{socket, POLLIN};
    for (int tries = 9; tries > 0 && ::poll(&next, 1, 3000) == 0; --tries) continue_stopped_children();
    Packet packet = TRY(during("the loader of policies stopped", receive_packet(socket)));
    const auto report = TRY(packet.take_header<wire::LoaderReport>());
    switch (report.kind) {
      case Kind::open_file:
        TRY(open_for_loader(socket, packet.bytes, O_RDONLY | O_NONBLOCK | O_NOCTTY));
        break;
      case Kind::open_link: TRY(open_for_loader(socket, packet.bytes, O_PATH | O_NOFOLLOW)); break;
      case Kind::info: log::info(packet.bytes); break;
      case Kind::warning: log::warning(packet.bytes); break;
      case Kind::error: log::error(packet.bytes); break;
      case Kind::revision:
        current[report.limits.revision] =
            std::make_shared<Revision>(TRY(Revision::from_report(report.limits, packet)));
        break;
      case Kind::done: return adopt(std::move(current), std::move(packet));
      default: return fail(packet.bytes);
    }
  }
}

Result<Fd> Configuration::adopt(Revisions current, Packet done) {
  using Index = wire::LoaderReport;
  if (done.fds.size() != Index::kDoneFds) return fail("the catalog came without its files");
  config_text_ = TRY(read_all(done.fds[Index::config].get(), kMiB));
  must_read_files_ = false;
  ca_file_ = std::move(done.bytes);
  loader_state_ = std::move(done.fds[Index::state]);
  replaced_.merge(current_);
  current_ = std::move(current);
  std::erase_if(replaced_, [this](const auto& old) { return current_.contains(old.first); });
  return std::move(done.fds[Index::catalog]);
}

std::shared_ptr<const Revision> Configuration::find(std::uint64_t revision) const {
  const Revisions& holder = current_.contains(revision) ? current_ : replaced_;
  return holder.contains(revision) ? holder.at(revision) : nullptr;
}

}  // namespace sandboxd
