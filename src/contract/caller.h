#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "contract/field.h"

namespace sandboxd {

// The peer of a connection, as the kernel names it.
struct Caller {
  uid_t uid = 0;
  std::string user;                 // empty if the uid has no name
  std::vector<std::string> groups;  // the number of each, and its name if it has one

  [[nodiscard]] Json to_json() const;
};

// Users and groups, each by name or by number.
struct CallerList {
  std::vector<std::string> users, groups;

  static Checked<CallerList> parse(const Field& field);
  [[nodiscard]] bool has(const Caller& caller) const;
};

}  // namespace sandboxd
