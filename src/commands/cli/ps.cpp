#include <cmath>

#include "base/codec/text.h"
#include "commands/cli/commands.h"
#include "commands/cli/pages.h"
#include "commands/cli/readable.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {
namespace {

std::string state_of(const Json& job) {
  if (job.contains("awaits_approval")) return "approval";
  if (job.contains("waiting_for")) return "queued:" + job["waiting_for"].get<std::string>();
  return job[job.value("status", Json()).is_null() ? "state" : "status"];
}

std::vector<std::string> row_of(const Json& job) {
  return {job["id"],
          state_of(job),
          job["policy"],
          name_of_caller(job["caller"]),
          to_the_second(job["accepted"]),
          labels_of(job)};
}

std::vector<std::string> row_of_session(const Json& session) {
  std::vector<std::string> row = row_of(session);
  const Json cpu_ms = session.value("cpu_ms", Json());
  row.insert(row.end() - 1,
             {in_mib(session.value("memory_bytes", Json())), in_mib(session.value("disk_bytes", Json())),
              cpu_ms.is_number() ? number_text(std::round(cpu_ms.get<double>() / 100) / 10) : "-"});
  return row;
}

Result<int> call_for_each(const DaemonOptions& daemon, const std::string& method,
                          const std::vector<std::string>& ids) {
  return Daemon::for_each_named(daemon, "id", ids, [&](Client& client, const std::string& id) {
    return print_line(id + " " + client.call(method, {{"id", id}}).value("status", "deleted"));
  });
}

}  // namespace

Result<int> list_jobs(const DaemonOptions& daemon, bool all, bool json) {
  const auto list = [](Client& client) -> Json { return list_all(client, "job.list", "jobs"); };
  std::vector<std::vector<std::string>> rows{{"ID", "STATE", "POLICY", "CALLER", "ACCEPTED", "LABELS"}};
  for (const Json& job : TRY(Daemon::list_on_each(daemon, list))) {
    if (!all && job["state"] == "finished") continue;
    if (json) TRY(print_line(to_text(job)));
    rows.push_back(row_of(job));
  }
  if (!json) TRY(print_table(rows));
  return 0;
}

Result<int> list_sessions(const DaemonOptions& daemon, bool json) {
  std::vector<std::vector<std::string>> rows{
      {"ID", "STATE", "POLICY", "CALLER", "OPENED", "MEMORY_MIB", "DISK_MIB", "CPU_S", "LABELS"}};
  const auto list = [](Client& client) -> Json { return client.call("session.list")["sessions"]; };
  for (const Json& session : TRY(Daemon::list_on_each(daemon, list))) {
    if (json) TRY(print_line(to_text(session)));
    rows.push_back(row_of_session(session));
  }
  if (!json) TRY(print_table(rows));
  return 0;
}

Result<int> cancel_jobs(const DaemonOptions& daemon, const std::vector<std::string>& ids) {
  return call_for_each(daemon, "job.cancel", ids);
}

Result<int> delete_jobs(const DaemonOptions& daemon, const std::vector<std::string>& ids) {
  return call_for_each(daemon, "job.delete", ids);
}

}  // namespace sandboxd::cli
