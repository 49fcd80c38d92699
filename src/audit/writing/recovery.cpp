#include "audit/writing/recovery.h"

#include <ranges>

#include "audit/reading/audit_reader.h"
#include "audit/reading/segments.h"
#include "base/codec/crypto.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

// Only a hint: without it, the whole log is read.
constexpr const char* kSettledFile = ".settled";

// The last line that is an event, without any blanks around it.
std::optional<EventLine> last_event_in(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  while (true) {
    text = text.substr(0, text.find_last_not_of(kBlanks) + 1);
    if (text.empty()) return std::nullopt;
    const std::size_t start = text.rfind('\n') + 1;
    if (auto event = EventLine::scan(text.substr(text.find_first_not_of(kBlanks, start)))) return event;
    text = text.substr(0, start);
  }
}

// An earlier release began again at 1 after a blank line, and readers skip a seq that they have passed.
void pass_repeated_events(std::string_view text, const std::string& name, LogEnd& end) {
  for (const auto line : std::views::split(text, '\n')) {
    const auto event = EventLine::scan(std::string_view(line.begin(), line.end()));
    if (!event || event->seq <= end.seq) continue;
    end.seq = event->seq;
    end.broken = {"seq_repeated", name};
  }
}

// Makes the segment end with its last event and a line break. Gives whether it has an event.
Result<bool> mend_end(int folder, std::uint64_t segment, LogEnd& end) {
  constexpr std::size_t kMaxForeignBytes = 64 * kKiB;
  const std::string name = segment_name(segment);
  const std::string text = TRY(read_file(name, folder));
  const std::optional<EventLine> event = last_event_in(text);
  std::size_t sound = 0;
  if (event) {
    end.seq = event->seq;
    end.last_hash = sha256(event->text);
    sound = static_cast<std::size_t>(event->text.data() - text.data()) + event->text.size();
  }
  pass_repeated_events(text, name, end);
  const bool lacks_break = event && text[sound] != '\n';
  if (event && !lacks_break) ++sound;
  const std::string_view rest = std::string_view(text).substr(sound);
  if (rest.size() > kMaxForeignBytes && rest.contains('\n')) {
    end.broken = {"extended", name};  // too much to keep in an event, so it stays where it is
  } else if (lacks_break || !rest.empty()) {
    const Fd file = TRY(open_at(folder, name, O_WRONLY | O_APPEND));
    TRY(check(::ftruncate(file.get(), static_cast<off_t>(sound)), "truncate", name));
    if (lacks_break) TRY(write_all(file.get(), "\n"));
    end.torn.insert(0, rest);
  }
  return event.has_value();
}

// No number is used twice, if anything shows that it has been used.
void pass_lost_events(const LogHead& synced, LogEnd& end) {
  const std::string name = segment_name(end.segment);
  if (synced.seq > end.seq || (synced.seq == end.seq && end.seq > 0 && synced.hash != end.last_hash)) {
    end.broken = {"end_lost", name};
    end.seq = synced.seq;
    end.last_hash = synced.hash;
  }
  if (end.segment > end.seq + 1) {
    end.broken = {"end_lost", name};
    end.seq = end.segment - 1;
  }
}

Result<> find_open_jobs(int folder, LogEnd& end) {
  const std::string hint = read_file(kSettledFile, folder).value_or("");
  AuditReader reader(folder, leading_number(line_value(hint, "v1").value_or("")).value_or(0));
  while (reader.seq() < end.seq) {
    TRY(reader.read(end.seq, [&](const EventLine& event) {
      const std::string job(event.job);
      if (event.type == "job.accepted") {
        end.open_jobs[job].accepted_seq = event.seq;
        end.open_jobs[job].caller = {
            {"uid", event.uid.value_or(0)},
            {"user",
             event.user.empty() ? Json() : Json::parse('"' + std::string(event.user) + '"', nullptr, false)}};
        if (!event.name.empty()) end.open_jobs[job].caller["name"] = event.name;
      }
      if (event.type == "job.finished" || event.type == "job.lost") end.open_jobs.erase(job);
    }));
  }
  return {};
}

}  // namespace

Result<LogEnd> recover_log(int folder, const LogHead& synced) {
  LogEnd end;
  std::vector<std::uint64_t> segments = TRY(list_segments(folder));
  if (!segments.empty()) end.segment = segments.back();
  while (!segments.empty() && !TRY(mend_end(folder, segments.back(), end))) segments.pop_back();
  pass_lost_events(synced, end);
  TRY(find_open_jobs(folder, end));
  return end;
}

Result<> mark_settled(int folder, std::uint64_t seq) {
  return write_file(kSettledFile, "v1 " + std::to_string(seq) + "\n", 0600, folder);
}

}  // namespace sandboxd
