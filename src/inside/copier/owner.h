#pragma once

#include <sys/types.h>

#include <string>

#include "base/sys/result.h"

namespace sandboxd::copier {

struct Owner {
  uid_t user = 0;
  gid_t group = 0;
};

// "USER" or "USER:GROUP", from /etc/passwd and /etc/group alone: a static program cannot load NSS modules.
// Without a group, a name gets its user's own, and a number the same number.
Result<Owner> find_owner(const std::string& text);

}  // namespace sandboxd::copier
