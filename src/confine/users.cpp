#include "confine/users.h"

#include <grp.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "base/sys/files.h"
#include "confine/mounts.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

// A line of /etc/passwd or /etc/group.
using Entry = std::array<std::string, 6>;
enum Column : std::uint8_t { name = 0, id = 2, primary_group = 3, members = 3, home = 5 };

// Not by libc, whose look-ups would load the image's libraries. The job may have put anything in its place.
std::vector<Entry> entries_of(const char* path, std::string_view usual) {
  const auto file = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  std::string text = file ? read_at(file->get(), 0, 256 * kKiB).value_or("") : "";
  std::vector<Entry> entries;
  for (std::string& line : split(text.append("\n").append(usual), '\n')) {
    if (line.ends_with('\r')) line.pop_back();
    Entry& entry = entries.emplace_back();
    std::size_t column = 0;
    for (const auto part : std::views::split(line, ':') | std::views::take(entry.size())) {
      entry.at(column++).assign(part.begin(), part.end());
    }
  }
  return entries;
}

std::optional<std::uint32_t> as_id(const std::string& text) {
  const auto number = leading_number(text);
  if (!number || *number >= wire::kCellUids || std::to_string(*number) != text) return std::nullopt;
  return static_cast<std::uint32_t>(*number);
}

Result<std::uint32_t> id_in(const std::string& text) {
  if (const auto id = as_id(text)) return *id;
  return fail("find the user", ESRCH);
}

const Entry* entry_for(const std::vector<Entry>& entries, const std::string& wanted) {
  const Column key = as_id(wanted) ? Column::id : Column::name;
  const auto found = std::ranges::find(entries, wanted, [&](const Entry& entry) { return entry[key]; });
  return found != entries.end() ? &*found : nullptr;
}

}  // namespace

Result<CellUser> CellUser::find(const std::string& text) {
  const std::size_t colon = text.find(':');
  const std::string wanted = text.substr(0, colon);
  const auto users = entries_of("/etc/passwd", "root:x:0:0::/root\nsandbox:x:1000:1000::/home/sandbox");
  const auto groups = entries_of("/etc/group", "root:x:0:\nsandbox:x:1000:");
  const Entry* entry = entry_for(users, wanted);
  CellUser user{.uid = TRY(id_in(entry != nullptr ? (*entry)[Column::id] : wanted))};
  if (entry != nullptr) {
    user.gid = TRY(id_in((*entry)[Column::primary_group]));
    if (!(*entry)[Column::home].empty()) user.home = (*entry)[Column::home];
  }
  if (colon != std::string::npos) {
    const Entry* group = entry_for(groups, text.substr(colon + 1));
    user.gid = TRY(id_in(group != nullptr ? (*group)[Column::id] : text.substr(colon + 1)));
  }
  user.groups = {user.gid};
  if (colon != std::string::npos || entry == nullptr) return user;
  for (const Entry& group : groups) {
    const auto gid = as_id(group[Column::id]);
    const bool is_member = std::ranges::count(split(group[Column::members], ','), (*entry)[Column::name]) > 0;
    if (gid && gid != user.gid && is_member) user.groups.push_back(*gid);
  }
  return user;
}

Result<> CellUser::become() const {
  TRY(check(::setgroups(groups.size(), groups.data()), "setgroups"));
  TRY(check(::setresgid(gid, gid, gid), "setresgid"));
  TRY(check(::setresuid(uid, uid, uid), "setresuid"));
  TRY(check(::prctl(PR_SET_DUMPABLE, 0), "hide"));
  TRY(check(::setenv("HOME", home.c_str(), 0), "setenv"));
  return {};
}

Result<> CellUser::open_files_as() const {
  // gVisor has no ids that are only for files. There the real one stays root's.
  const bool has_file_ids = ::setfsuid(UINT32_MAX) != -1;
  if (!has_file_ids) TRY(check(::seteuid(0), "seteuid"));
  TRY(check(::setgroups(groups.size(), groups.data()), "setgroups"));
  if (!has_file_ids) {
    TRY(check(::setegid(gid), "setegid"));
    TRY(check(::seteuid(uid), "seteuid"));
    return {};
  }
  ::setfsgid(gid);
  // The kernel takes away the capabilities over files only in a step from root to another user.
  ::setfsuid(0);
  ::setfsuid(uid);
  if (std::cmp_not_equal(::setfsuid(uid), uid)) return fail("setfsuid", EPERM);
  return {};
}

Result<Fd> make_namespace_of_users(std::uint64_t first_uid) {
  const std::string map = "0 " + std::to_string(first_uid) + " " + std::to_string(wire::kCellUids);
  return make_user_namespace(map, map);
}

}  // namespace sandboxd
