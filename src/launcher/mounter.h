#pragma once

#include <optional>

#include "base/loop/channel.h"
#include "base/sys/process.h"
#include "launcher/revision.h"

namespace sandboxd {

struct MounterFiles {
  Fd program, state_folder, disk_tool;
};

// For a realm: a detached, read-only mount of the image in this folder.
Result<Fd> mount_image(const MounterFiles& files, const Fd& image);
// Recovers the disks of the cells that were to be saved when the last daemon crashed.
Result<> recover_disks(const MounterFiles& files);

// The launcher's side of the mounter that makes a cell's writable root and volumes, and holds them for as
// long as the cell lives.
class Mounter {
 public:
  struct Events {
    std::function<void(std::vector<Fd>)> mounted;  // with the fds of a MounterReport
    std::function<void(const Error&)> ended;       // too early
    std::function<void(std::string_view report)> answered;
  };

  Mounter(EventLoop& loop, Events events) : loop_(loop), events_(std::move(events)) {}

  // `disks` is the first item of make_cell's text. `shape` is the mounter's arguments from its uid on.
  Result<> start(const MounterFiles& files, const Revision& revision, const std::string& disks,
                 std::vector<std::string> shape);
  [[nodiscard]] const std::vector<std::string>& volumes() const { return volumes_; }
  // Both take a DiskOrder. Without one, the root is discarded. `gone` may destroy this.
  void order(const std::string& order);
  void release(const std::string& order, std::function<void()> gone);

 private:
  void on_report(Packet packet);

  EventLoop& loop_;
  Events events_;
  std::vector<std::string> volumes_;
  bool may_save_ = false, has_mounted_ = false;
  Process process_;
  std::optional<Channel> channel_;
  std::string problem_ = "the mounter ended";
  Watch exit_;
};

}  // namespace sandboxd
