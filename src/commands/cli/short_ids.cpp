#include "commands/cli/short_ids.h"

#include <set>

#include "audit/reading/event_line.h"
#include "base/codec/text.h"
#include "commands/cli/audit_source.h"
#include "commands/cli/pages.h"
#include "contract/short_id.h"

namespace sandboxd::cli {
namespace {

Json list_of_kind(Client& client, IdKind kind) {
  switch (kind) {
    case IdKind::job: return list_all(client, "job.list", "jobs");
    case IdKind::session: return list_all(client, "job.list", "jobs", "session_");
    case IdKind::approval: return list_all(client, "approval.list", "approvals");
    case IdKind::snapshot: return client.call("snapshot.list")["snapshots"];
  }
  std::unreachable();
}

Result<std::string> only_match(const std::string& typed, const std::set<std::string>& ids) {
  if (ids.size() < 2) return ids.empty() ? typed : *ids.begin();
  return fail(in_quotes(typed) + " is short for several ids, such as " + *ids.begin() + " and " +
              *ids.rbegin() + "; give more digits, or the last ones");
}

}  // namespace

Result<std::string> whole_id(const DaemonOptions& daemon, IdKind kind, const std::string& typed) {
  if (!is_short_id(typed)) return typed;
  const auto list = [kind](Client& client) { return list_of_kind(client, kind); };
  std::set<std::string> ids;
  // If there is no daemon, the command itself says so.
  for (const Json& item : Daemon::list_on_each(daemon, list).value_or(Json::array())) {
    const Json names = item.value("names", Json::array());
    if (std::ranges::count(names, Json(typed)) > 0) return typed;  // a snapshot's name comes first
    if (const std::string id = item["id"]; stands_for(typed, id)) ids.insert(id);
  }
  return only_match(typed, ids);
}

Result<std::string> whole_id_in_log(const DaemonOptions& daemon, const AuditOptions& options) {
  const std::string& typed = options.filter.at("job");
  if (!is_short_id(typed)) return typed;
  std::set<std::string> ids;
  TRY(read_events(daemon, {.filter = {{"job", typed}}, .folder = options.folder},
                  [&](const std::string& line) -> Result<bool> {
                    if (const auto event = EventLine::scan(line)) ids.emplace(event->job);
                    return ids.size() < 2;
                  }));
  return only_match(typed, ids);
}

}  // namespace sandboxd::cli
