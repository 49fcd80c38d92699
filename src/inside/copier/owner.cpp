#include "inside/copier/owner.h"

#include <grp.h>
#include <pwd.h>

#include <charconv>
#include <cstdio>
#include <memory>
#include <optional>

namespace sandboxd::copier {
namespace {

std::optional<id_t> as_id(const std::string& text) {
  id_t id = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
  return error == std::errc{} && *end == '\0' ? std::optional(id) : std::nullopt;
}

auto open_table(const char* path) {
  const auto close_table = [](FILE* file) { std::ignore = std::fclose(file); };
  return std::unique_ptr<FILE, decltype(close_table)>(std::fopen(path, "re"), close_table);
}

Result<Owner> find_user(const std::string& name) {
  if (const auto id = as_id(name)) return Owner{*id, *id};
  if (const auto table = open_table("/etc/passwd")) {
    while (const passwd* entry = ::fgetpwent(table.get())) {
      if (entry->pw_name == name) return Owner{entry->pw_uid, entry->pw_gid};
    }
  }
  if (name == "root") return Owner{};
  return fail("/etc/passwd has no user \"" + name + '"');
}

Result<gid_t> find_group(const std::string& name) {
  if (const auto id = as_id(name)) return *id;
  if (const auto table = open_table("/etc/group")) {
    while (const group* entry = ::fgetgrent(table.get())) {
      if (entry->gr_name == name) return entry->gr_gid;
    }
  }
  if (name == "root") return 0;
  return fail("/etc/group has no group \"" + name + '"');
}

}  // namespace

Result<Owner> find_owner(const std::string& text) {
  const std::size_t colon = text.find(':');
  Owner owner = TRY(find_user(text.substr(0, colon)));
  if (colon != std::string::npos) owner.group = TRY(find_group(text.substr(colon + 1)));
  return owner;
}

}  // namespace sandboxd::copier
