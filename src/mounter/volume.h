#pragma once

#include <string>

#include "mounter/loop_device.h"

namespace sandboxd {

// A disk that outlives its cells. It has a journal, and fsync reaches the host's disk.
struct Volume {
  // `item` is ID=MIB. If it is new, its top folder goes to `owner`, who is one of `users`.
  static Result<Volume> open(const Fd& folder, const std::string& item, const Fd& users, uid_t owner);

  LoopDevice loop;
  Fd mount;
};

}  // namespace sandboxd
