#include "commands/cli/audit_source.h"

#include "audit/reading/audit_reader.h"
#include "audit/reading/event_filter.h"
#include "audit/reading/segments.h"
#include "base/sys/files.h"

namespace sandboxd::cli {
namespace {

std::string full_time(const std::string& typed) {
  if (typed.size() == sizeof "2000-01-01" - 1 && typed[4] == '-') return typed + "T00:00:00Z";
  const std::map<char, std::int64_t> units{{'s', 1}, {'m', 60}, {'h', 3600}, {'d', 86'400}};
  const bool is_span = typed.size() > 1 && typed.size() < 7 && units.contains(typed.back()) &&
                       typed.find_first_not_of("0123456789") == typed.size() - 1;
  return is_span ? timestamp(moment_now() - std::chrono::seconds(std::stol(typed) * units.at(typed.back())))
                 : typed;
}

Result<> read_from_folder(const AuditOptions& options, const TakeEvent& take) {
  const Json wanted = TRY(filter_of(options));
  auto filter = EventFilter::parse(Field(wanted, "the filter"));
  if (!filter) return fail(filter.error().message);
  const Fd folder = TRY(open_audit_folder(options.folder));
  AuditReader reader(folder.get(), 0);
  while (reader.seq() < UINT64_MAX) {
    std::string lines;
    TRY(reader.read(UINT64_MAX, [&](const EventLine& event) { filter->pass(event, lines); }));
    for (const std::string& line : split(lines, '\n')) {
      if (!TRY(take(line))) return {};
    }
  }
  return {};
}

}  // namespace

Result<Json> filter_of(const AuditOptions& options) {
  Json filter = Json::object();
  for (const auto& [name, typed] : options.filter) {
    if (!typed.empty()) filter[name] = name == "since" || name == "until" ? full_time(typed) : typed;
  }
  if (!options.labels.empty()) filter["labels"] = TRY(parse_settings("--label", options.labels));
  return filter;
}

Result<Fd> open_audit_folder(const std::string& path) {
  auto folder = open_folder(exists(path + "/audit") ? path + "/audit" : path);
  const auto segments = folder ? list_segments(folder->get()) : std::unexpected(folder.error());
  if (!segments) {
    return fail(segments.error().message + (segments.error().code == EACCES ? "; use sudo" : ""));
  }
  if (segments->empty()) {
    return fail(path + " holds no audit log, whose files have names such as " + segment_name(1));
  }
  return folder;
}

Result<std::uint64_t> read_from_daemon(Client& client, const Json& params, const TakeEvent& take) {
  const std::int64_t request = client.send("audit.subscribe", params);
  while (true) {
    Json message = client.receive().value_or(Json());
    if (message.contains("error")) throw ClientError(message["error"]);
    if (message["id"] == request && params["follow"] == false) {
      return message["result"]["seq"].get<std::uint64_t>();
    }
    if (message["params"]["request"] == request && !TRY(take(to_text(message["params"]["event"])))) return 0;
  }
}

Result<> read_events(const DaemonOptions& daemon, const AuditOptions& options, const TakeEvent& take) {
  if (!options.folder.empty()) return read_from_folder(options, take);
  const Json filter = TRY(filter_of(options));
  const auto connection = TRY(Daemon::reach(daemon));
  TRY(read_from_daemon(connection->client(), {{"after", 0}, {"follow", options.follows}, {"filter", filter}},
                       take));
  return {};
}

}  // namespace sandboxd::cli
