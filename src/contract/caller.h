#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "contract/field.h"

namespace sandboxd {

// Whom work and stored things belong to, and whose turn it is.
struct CallerId {
  uid_t uid = 0;
  std::string name;  // only behind a gateway

  bool operator==(const CallerId& other) const = default;
  bool operator<(const CallerId& other) const {
    return std::tie(uid, name) < std::tie(other.uid, other.name);
  }
  // Such as "1000" or "1000:alice". Stored files are named after it.
  [[nodiscard]] std::string text() const;
  // Its turn at the worker threads.
  [[nodiscard]] std::int64_t worker_key() const;
};

// The peer of a connection, as the kernel names it, and the name that a gateway has given it.
struct Caller {
  uid_t uid = 0;
  std::string user;                 // empty if the uid has no name
  std::vector<std::string> groups;  // the number of each, and its name if it has one
  std::string name;
  std::optional<std::vector<std::string>> policies;  // the only ones that its gateway lets it use

  // Reads what to_json() wrote, and any `groups`.
  static Checked<Caller> parse(const Field& field);

  [[nodiscard]] CallerId id() const { return {uid, name}; }
  [[nodiscard]] std::int64_t worker_key() const { return id().worker_key(); }
  [[nodiscard]] bool may_name(std::string_view policy) const;
  Checked<> check_may_name(std::string_view policy, const char* field) const;
  // For a message.
  [[nodiscard]] std::string in_words() const;
  [[nodiscard]] Json to_json() const;
};

// Users and groups, each by name or by number. A caller behind a gateway is on it only by its name.
struct CallerList {
  std::vector<std::string> users, groups;
  std::vector<std::string> names;  // globs

  static Checked<CallerList> parse(const Field& field);
  static Checked<CallerList> parse_with_names(const Field& field);
  static Checked<CallerList> parse_users(const Field& list);
  [[nodiscard]] bool has(const Caller& caller) const;
  [[nodiscard]] Json to_json() const;
};

// The name of a caller behind a gateway.
Checked<std::string> parse_caller_name(const Field& field);

}  // namespace sandboxd
