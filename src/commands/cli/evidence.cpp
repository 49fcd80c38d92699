#include <cstdlib>
#include <set>

#include "audit/reading/event_line.h"
#include "audit/reading/segments.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "base/sys/reservation.h"
#include "commands/cli/audit_source.h"
#include "commands/cli/pages.h"
#include "commands/common/save_artifacts.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {
namespace {

// Writes the folder that docs/reference/operations.md describes.
class Evidence {
 public:
  Evidence(Client& client, Fd folder) : client_(client), folder_(std::move(folder)) {}

  Result<> gather(const Json& filter) {
    const Json head = client_.call("audit.checkpoint");
    const std::set<std::string> stored = list_stored();
    TRY(write_events(filter, head["seq"], stored));
    if (first_ == 0) return fail("no event matches, so there is nothing to export");
    for (const std::string& id : std::set(stored_jobs_)) TRY(write_job(id));
    TRY(write_json("daemon.json", client_.call("daemon.info")));
    TRY(write_chain(head["signed"]));  // last, since it leaves its subscription unread
    return write_json("evidence.json", {{"v", 1},
                                        {"time", timestamp()},
                                        {"filter", filter},
                                        {"events", count_},
                                        {"first_seq", first_},
                                        {"last_seq", last_},
                                        {"head", head},
                                        {"stored_jobs", stored_jobs_}});
  }

  [[nodiscard]] bool is_whole() const { return is_whole_; }

  [[nodiscard]] std::string summary() const {
    return std::to_string(count_) + " events and " + std::to_string(stored_jobs_.size()) + " stored results";
  }

 private:
  Result<> write_json(const std::string& path, const Json& json) const {
    return write_file(path, to_text(json, 2) + '\n', 0600, folder_.get());
  }

  std::set<std::string> list_stored() {
    std::set<std::string> ids;
    for (const Json& job : list_all(client_, "job.list", "jobs")) {
      if (job["state"] == "finished") ids.insert(job["id"]);
    }
    return ids;
  }

  Result<> write_events(const Json& filter, std::uint64_t head, const std::set<std::string>& stored) {
    const Fd file = TRY(create_anew(folder_, "events.jsonl", 0600));
    TRY(read_from_daemon(client_, {{"after", 0}, {"follow", false}, {"filter", filter}},
                         [&](const std::string& line) -> Result<bool> {
                           const EventLine event = EventLine::scan(line).value_or(EventLine{});
                           if (event.seq == 0 || event.seq > head) return true;
                           first_ = first_ == 0 ? event.seq : std::min(first_, event.seq);
                           last_ = std::max(last_, event.seq);
                           ++count_;
                           if (stored.contains(std::string(event.job))) stored_jobs_.emplace(event.job);
                           TRY(write_all(file.get(), line + '\n'));
                           return true;
                         }));
    return {};
  }

  // Every event from the first that matched to the checkpoint after the last, since a chain with gaps proves
  // nothing.
  Result<> write_chain(bool is_signed) {
    const Fd file = TRY(create_anew(TRY(enter_folder(folder_, "audit")), segment_name(first_), 0600));
    TRY(read_from_daemon(client_, {{"after", first_ - 1}, {"follow", false}},
                         [&](const std::string& line) -> Result<bool> {
                           TRY(write_all(file.get(), line + '\n'));
                           const EventLine event = EventLine::scan(line).value_or(EventLine{});
                           return event.seq < last_ || (is_signed && event.type != "log.checkpoint");
                         }));
    return {};
  }

  Result<> write_job(const std::string& id) try {
    const Json result = client_.call("job.wait", {{"id", id}, {"keep", true}});
    const Fd own = TRY(enter_folder(folder_, id));
    TRY(write_json(id + "/result.json", result));
    return save_artifacts(client_, result, TRY(enter_folder(own, "artifacts")));
  } catch (const ClientError& error) {
    complain("left out " + id + ": " + error.what());
    stored_jobs_.erase(id);
    // One that has expired since it was listed is no failure.
    is_whole_ = is_whole_ && error.reason() == "not_found";
    return {};
  }

  Client& client_;
  Fd folder_;
  std::uint64_t first_ = 0, last_ = 0, count_ = 0;
  std::set<std::string> stored_jobs_;
  bool is_whole_ = true;
};

}  // namespace

Result<int> export_evidence(const DaemonOptions& daemon, const AuditOptions& options,
                            const std::string& folder) {
  const Json filter = TRY(filter_of(options));
  if (filter.empty()) return fail("name a job with --job, or a period with --since and --until");
  const auto connection = TRY(Daemon::reach(daemon));
  if (exists(folder)) return fail("make the new folder " + folder, EEXIST);
  // A part must not be taken for the whole, even if this process is killed.
  std::string draft = folder.substr(0, folder.find_last_not_of('/') + 1) + ".unfinished-XXXXXX";
  if (::mkdtemp(draft.data()) == nullptr) return fail_errno("make the new folder", folder);
  const Reservation cleaning([&draft] { std::ignore = remove_tree(draft); });
  Evidence evidence(connection->client(), TRY(open_folder(draft)));
  TRY(during(folder, evidence.gather(filter)));
  TRY(check(::rename(draft.c_str(), folder.c_str()), "make the new folder", folder));
  TRY(print_line(printable(folder) + ": " + evidence.summary()));
  return evidence.is_whole() ? 0 : 1;
}

}  // namespace sandboxd::cli
