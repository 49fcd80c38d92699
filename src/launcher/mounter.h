#pragma once

#include <optional>

#include "base/loop/channel.h"
#include "base/sys/process.h"
#include "launcher/revision.h"
#include "launcher/uid_range.h"

namespace sandboxd {

// The program, and the folder of snapshots.
struct MounterFiles {
  Fd program, snapshots;
};

// For a realm: a detached, read-only mount of the image in this folder.
Result<Fd> mount_image(const MounterFiles& files, const Fd& image);

// The launcher's side of the mounter that makes one writable root, and holds it for as long as its cell
// lives.
class Mounter {
 public:
  explicit Mounter(EventLoop& loop) : loop_(loop) {}

  // `root` is the first item of make_cell's text. `mounted` gets the fds of a MounterReport, and later an
  // error if the mounter ends too early.
  Result<> start(const MounterFiles& files, const Revision& revision, const std::string& root,
                 std::vector<std::string> shape, std::function<void(Result<std::vector<Fd>>)> mounted);
  [[nodiscard]] uid_t first_uid() const { return uids_.first; }
  // Saves the root, if there is an id. `gone` gets why that failed, and may destroy this.
  void release(const std::string& snapshot, std::function<void(std::string problem)> gone);

 private:
  EventLoop& loop_;
  UidRange uids_;
  bool may_save_ = false;
  Process process_;
  std::optional<Channel> channel_;
  std::function<void(Result<std::vector<Fd>>)> mounted_;
  std::string problem_ = "the mounter ended";
  Watch exit_;
};

}  // namespace sandboxd
