#include <deque>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "codec/text.h"

namespace sandboxd::cli {
namespace {

std::string readable(const Json& event) {
  std::string line =
      event["time"].get<std::string>() + " " + event["seq"].dump() + " " + event["type"].get<std::string>();
  if (event.contains("job")) line += " " + event["job"].get<std::string>();
  for (const std::string pointer :
       {"/caller/uid", "/contract/policy", "/policy", "/start", "/status", "/exit_code", "/signal",
        "/usage/wall_ms", "/step", "/tools", "/name", "/destination", "/sent_bytes", "/received_bytes",
        "/reason", "/field", "/labels"}) {
    const Json value = event.value(Json::json_pointer(pointer), Json());
    if (value.empty()) continue;
    line += " " + pointer.substr(pointer.rfind('/') + 1) + "=" +
            (value.is_string() ? value.get<std::string>() : to_text(value));
  }
  return printable(line);
}

// The last `count` of the events after `after` that this caller may see. Sets `last` to where the log then
// ended.
std::deque<Json> replay(Client& client, std::uint64_t after, std::size_t count, std::uint64_t& last) {
  std::deque<Json> events;
  client.send("audit.subscribe", {{"after", after}, {"follow", false}});
  while (true) {
    Json message = client.receive().value_or(Json());
    if (message.contains("error")) throw ClientError(message["error"]);
    if (message.contains("result")) {
      last = message["result"]["seq"];
      return events;
    }
    events.push_back(std::move(message["params"]["event"]));
    if (events.size() > count) events.pop_front();
  }
}

}  // namespace

Result<int> tail_audit(const DaemonOptions& daemon, const TailOptions& options) {
  const auto connection = TRY(Daemon::reach(daemon));
  Client& client = connection->client();
  const auto show = [&](const Json& event) {
    return print_line(options.json ? to_text(event) : readable(event));
  };

  std::uint64_t last = client.call("daemon.info")["audit_seq"];
  std::deque<Json> events;
  // Other callers' events take up numbers too, so the look back widens until it has enough.
  for (std::uint64_t span = options.count;; span *= 8) {
    const std::uint64_t after = last - std::min(last, span);
    events = replay(client, after, options.count, last);
    if (events.size() == options.count || after == 0) break;
  }
  for (const Json& event : events) TRY(show(event));
  if (!options.follows) return 0;
  client.call("audit.subscribe", {{"after", last}});
  while (true) TRY(show(client.receive().value_or(Json())["params"]["event"]));
}

}  // namespace sandboxd::cli
