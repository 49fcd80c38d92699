#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/sys/fd.h"

// The users of a writable cell, for the processes inside it.
namespace sandboxd {

struct CellUser {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string home = "/";

  // "USER" or "USER:GROUP", by name or number, from the cell's own /etc. Fails with ESRCH.
  static Result<CellUser> find(const std::string& text);

  // For good, unless it is root. HOME is set if it was not. The process stays hidden from that user.
  Result<> become() const;
  // Only for files, and until the next call.
  Result<> open_files_as() const;
};

// For a process of a realm. Ids 0 to 65535 in it are the host's from `first_uid` on.
Result<Fd> make_namespace_of_users(std::uint64_t first_uid);

}  // namespace sandboxd
