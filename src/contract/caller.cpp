#include "contract/caller.h"

#include <algorithm>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "contract/globs.h"

namespace sandboxd {
namespace {

Checked<std::vector<std::string>> names_or_numbers(const Field& field) {
  std::vector<std::string> names;
  for (const Field& item : TRY(field.items())) {
    names.push_back(TRY(item.name_or_number()));
    if (names.back().empty()) return item.wrong("must not be empty");
  }
  return names;
}

Checked<CallerList> parse_list(const Field& field, const Names& fields) {
  TRY(field.has_only(fields));
  CallerList list = TRY(CallerList::parse_users(field["users"]));
  list.groups = TRY(names_or_numbers(field["groups"]));
  list.names = TRY(field["names"].texts());
  return list;
}

}  // namespace

std::string CallerId::text() const { return std::to_string(uid) + (name.empty() ? "" : ":" + name); }

std::int64_t CallerId::worker_key() const {
  return name.empty() ? uid : static_cast<std::int64_t>(std::hash<std::string>{}(text()) / 2);
}

Checked<Caller> Caller::parse(const Field& field) {
  Caller caller{.uid = static_cast<uid_t>(TRY(field["uid"].whole(0, UINT32_MAX)))};
  if (field["user"]) caller.user = TRY(field["user"].text());
  caller.groups = TRY(field["groups"].texts());
  if (field["name"]) caller.name = TRY(parse_caller_name(field["name"]));
  return caller;
}

bool Caller::may_name(std::string_view policy) const {
  return !policies || std::ranges::count(*policies, policy) > 0;
}

Checked<> Caller::check_may_name(std::string_view policy, const char* field) const {
  if (may_name(policy)) return {};
  return refuse(Cause::caller_not_allowed,
                "the token of " + in_quotes(name) + " is not for the policy " + in_quotes(policy) +
                    "; `sbx policy list` shows those that it is for",
                field);
}

std::string Caller::in_words() const {
  return name.empty() ? "uid " + std::to_string(uid) : "the name " + in_quotes(name);
}

Json Caller::to_json() const {
  Json json{{"uid", uid}, {"user", user.empty() ? Json() : Json(user)}};
  if (!name.empty()) json["name"] = name;
  return json;
}

Checked<CallerList> CallerList::parse(const Field& field) { return parse_list(field, {"users", "groups"}); }

Checked<CallerList> CallerList::parse_with_names(const Field& field) {
  return parse_list(field, {"users", "groups", "names"});
}

Checked<CallerList> CallerList::parse_users(const Field& list) {
  CallerList parsed;
  parsed.users = TRY(names_or_numbers(list));
  return parsed;
}

bool CallerList::has(const Caller& caller) const {
  if (!caller.name.empty()) return matches_any(names, caller.name);
  return std::ranges::count(users, caller.user) > 0 ||
         std::ranges::count(users, std::to_string(caller.uid)) > 0 ||
         std::ranges::find_first_of(groups, caller.groups) != groups.end();
}

Json CallerList::to_json() const {
  Json json{{"users", users}, {"groups", groups}};
  if (!names.empty()) json["names"] = names;
  return json;
}

Checked<std::string> parse_caller_name(const Field& field) {
  std::string name = TRY(field.text());
  if (!is_plain_name(name)) return field.wrong(std::string("must have ") + kPlainName);
  return name;
}

}  // namespace sandboxd
