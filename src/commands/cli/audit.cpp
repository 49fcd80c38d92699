#include <deque>

#include "audit/reading/verification.h"
#include "base/codec/crypto.h"
#include "base/sys/files.h"
#include "commands/cli/audit_source.h"
#include "commands/cli/readable.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {
namespace {

Json parse_event(const std::string& line) {
  Json event = Json::parse(line, nullptr, false);
  if (event.is_object()) return event;
  return {{"seq", 0}, {"time", "?"}, {"type", "a damaged line; run sbx audit verify"}};
}

std::string one_line(const Json& event) {
  std::string line = in_words(event["time"]) + " " + in_words(event["seq"]) + " " + in_words(event["type"]);
  if (event.contains("job")) line += " " + in_words(event["job"]);
  if (const Json name = event.value(Json::json_pointer("/caller/name"), Json()); !name.is_null()) {
    line += " caller_name=" + in_words(name);
  }
  for (const std::string pointer :
       {"/caller/uid", "/contract/policy", "/policy", "/contract/from", "/snapshot",   "/parent",
        "/volume",     "/start",           "/status", "/exit_code",     "/signal",     "/usage/wall_ms",
        "/step",       "/tools",           "/name",   "/destination",   "/sent_bytes", "/received_bytes",
        "/asks",       "/allowed",         "/by",     "/image",         "/match",      "/reason",
        "/cause",      "/field",           "/labels"}) {
    const Json value = event.value(Json::json_pointer(pointer), Json());
    if (value.empty() || value == Json("")) continue;
    line += " " + pointer.substr(pointer.rfind('/') + 1) + "=" +
            (value.is_string() ? value.get<std::string>() : to_text(value));
  }
  return printable(line);
}

TakeEvent printer(const AuditOptions& options) {
  return [json = options.json](const std::string& line) -> Result<bool> {
    TRY(print_line(json ? line : one_line(parse_event(line))));
    return true;
  };
}

// Its type, and beneath that each fact that says something.
Result<> print_step(Json event, Moment began) {
  const double after_s =
      std::chrono::duration<double>(parse_timestamp(in_words(event["time"])).value_or(began) - began).count();
  std::array<char, 32> offset{};
  std::ignore = std::snprintf(offset.data(), offset.size(), "%+10.3f s  ", after_s);
  TRY(print_line(offset.data() + printable(in_words(event["type"])) + " (event " + in_words(event["seq"]) +
                 ")"));
  if (event["contract"].is_object()) event.update(std::exchange(event["contract"], nullptr));
  if (event["type"] != "job.deleted") event.erase("caller");
  for (const char* name : {"v", "seq", "time", "type", "job", "prev"}) event.erase(name);
  for (const auto& [name, value] : event.items()) {
    const std::string words = in_words(value);
    if (words != "none") TRY(print_line(std::string(16, ' ') + printable(name + ": " + words)));
  }
  return {};
}

Result<Expectations> expectations_of(const VerifyOptions& options) {
  Expectations expected{.is_partial = options.is_partial};
  for (const std::string& path : options.key_files) {
    expected.keys.push_back(TRY(during(path, PublicKey::parse(TRY(read_file(path, AT_FDCWD, kMiB))))));
  }
  if (const auto control = open_folder(options.folder + "/control")) {
    expected.synced = HeadNote::load(control->get()).value_or(HeadNote{}).head;
  }
  if (options.head.empty()) return expected;
  expected.head = {leading_number(options.head).value_or(0), options.head.substr(options.head.find(':') + 1)};
  if (expected.head->seq == 0 || !is_sha256(expected.head->hash)) {
    return fail("--head takes SEQ:HASH, as sbx audit checkpoint prints it");
  }
  return expected;
}

}  // namespace

Result<int> tail_audit(const DaemonOptions& daemon, const AuditOptions& options) {
  const auto connection = TRY(Daemon::reach(daemon));
  Client& client = connection->client();
  std::uint64_t last = client.call("daemon.info")["audit_seq"];
  std::deque<std::string> lines;
  // Other callers' events take up numbers too, so the look back widens until it has enough.
  for (std::uint64_t span = options.count;; span *= 8) {
    const std::uint64_t after = last - std::min(last, span);
    lines.clear();
    last = TRY(read_from_daemon(client, {{"after", after}, {"follow", false}}, [&](const std::string& line) {
      lines.push_back(line);
      if (lines.size() > options.count) lines.pop_front();
      return true;
    }));
    if (lines.size() == options.count || after == 0) break;
  }
  for (const std::string& line : lines) TRY(printer(options)(line));
  if (options.follows) TRY(read_from_daemon(client, {{"after", last}, {"follow", true}}, printer(options)));
  return 0;
}

Result<int> query_audit(const DaemonOptions& daemon, const AuditOptions& options) {
  TRY(read_events(daemon, options, printer(options)));
  return 0;
}

Result<int> show_timeline(const DaemonOptions& daemon, const AuditOptions& options) {
  std::optional<Moment> began;
  if (options.filter.at("job").empty()) return fail("name a job or session by its id");
  TRY(read_events(daemon, options, [&](const std::string& line) -> Result<bool> {
    Json event = parse_event(line);
    if (!began) {
      began = parse_timestamp(in_words(event["time"])).value_or(Moment());
      TRY(print_line(printable(in_words(event["job"]) + " of " + in_words(event["caller"]) + ", from " +
                               in_words(event["time"]))));
    }
    TRY(print_step(std::move(event), *began));
    return true;
  }));
  if (!began) {
    return fail("the audit log has no job " + in_quotes(options.filter.at("job")) + " that you may see");
  }
  return 0;
}

Result<int> make_checkpoint(const DaemonOptions& daemon) {
  const Json head = TRY(Daemon::reach(daemon))->client().call("audit.checkpoint");
  if (head["signed"] == false) complain("this is not signed, since the configuration has no audit.key_file");
  TRY(print_line(in_words(head["seq"]) + ":" + in_words(head["hash"])));
  return 0;
}

Result<int> verify_audit(const VerifyOptions& options) {
  const Expectations expected = TRY(expectations_of(options));
  const Verification found = TRY(verify_log(TRY(open_audit_folder(options.folder)).get(), expected));
  for (const std::string& fault : found.faults) TRY(print_line(fault));
  if (!found.faults.empty()) return fail("the audit log in " + options.folder + " is not intact");
  const std::string last = std::to_string(found.head.seq);
  std::string text = "ok: events " + std::to_string(found.first_seq) + " to " + last +
                     " form one chain\nhead: " + last + ":" + found.head.hash + '\n';
  if (!expected.keys.empty()) {
    text += "signed: up to event " + std::to_string(found.signed_through) +
            "; not yet signed: " + std::to_string(found.head.seq - found.signed_through) + '\n';
  } else if (!expected.head) {
    text += "Without --key or --head, a chain that was rewritten to its end would pass too.\n";
  }
  TRY(print(STDOUT_FILENO, text));
  return 0;
}

}  // namespace sandboxd::cli
