#include <sys/ioctl.h>

#include <cmath>
#include <thread>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/cli/commands.h"
#include "commands/cli/readable.h"

namespace sandboxd::cli {
namespace {

using Lines = std::vector<std::string>;
using Seconds = std::chrono::duration<double>;

// The daemon gives CPU time so far, so a rate takes two looks.
class ActivityMeter {
 public:
  explicit ActivityMeter(Client& client) : client_(client) { std::ignore = look(); }

  // The answer of daemon.top, with the `cpus` that each has used since the last look. The largest in memory
  // come first.
  Json look() {
    Json activity = client_.call("daemon.top");
    const auto now = std::chrono::steady_clock::now();
    const double elapsed_ms = in_ms(now - std::exchange(looked_at_, now));
    std::map<std::string, double> before = std::exchange(cpu_ms_, {});
    auto& running = activity["running"].get_ref<Json::array_t&>();
    for (Json& row : running) {
      const std::string id = row["id"];
      cpu_ms_[id] = row["cpu_ms"];
      row["cpus"] = std::round(std::max(0.0, cpu_ms_[id] - before[id]) / elapsed_ms * 100) / 100;
    }
    std::ranges::sort(running, std::greater{}, [](const Json& row) {
      return std::pair(row["memory_bytes"].get<std::uint64_t>(), row["id"].get<std::string>());
    });
    return activity;
  }

 private:
  Client& client_;
  std::chrono::steady_clock::time_point looked_at_;
  std::map<std::string, double> cpu_ms_;
};

std::string last_digits(const std::string& id) { return id.substr(id.size() - 8); }

std::string age_of(const Json& row) {
  const Moment now = moment_now();
  const auto seconds = (now - parse_timestamp(row["accepted"]).value_or(now)) / std::chrono::seconds(1);
  if (seconds < 120) return std::to_string(seconds) + "s";
  return seconds < 7200 ? std::to_string(seconds / 60) + "m" : std::to_string(seconds / 3600) + "h";
}

std::string budget_line(const Json& activity) {
  const auto share = [&](const char* name) {
    const Json& budget = activity["budget"];
    return in_words(activity["used"][name]) + (budget.contains(name) ? " of " + in_words(budget[name]) : "");
  };
  return "Budget in use: " + share("cpus") + " CPUs, " + share("memory_mib") + " MiB of memory, " +
         share("disk_mib") + " MiB of disk, " + share("gpu_grants") + " GPUs";
}

Lines queue_table(const Json& queue) {
  if (queue.empty()) return {"Nothing is queued."};
  std::vector<Lines> rows{{"QUEUED", "WAITING_FOR", "POLICY", "CALLER", "OLDEST", "AGE"}};
  for (const Json& row : queue) {
    rows.push_back({in_words(row["count"]), row["waiting_for"], row["policy"], name_of_caller(row["caller"]),
                    last_digits(row["oldest"]), age_of(row)});
  }
  return table_lines(rows);
}

Lines running_table(const Json& running) {
  if (running.empty()) return {"Nothing is running."};
  std::vector<Lines> rows{
      {"ID", "KIND", "STATE", "POLICY", "CALLER", "CPU%", "MEMORY_MIB", "DISK_MIB", "GPUS", "AGE", "LABELS"}};
  for (const Json& row : running) {
    const std::string id = row["id"];
    rows.push_back({last_digits(id), id.substr(0, id.find('_')), row["state"], row["policy"],
                    name_of_caller(row["caller"]), number_text(std::round(row["cpus"].get<double>() * 100)),
                    in_mib(row["memory_bytes"]) + "/" + in_words(row["memory_mib"]),
                    in_mib(row["disk_bytes"]), row["gpus"].empty() ? "-" : in_words(row["gpus"]), age_of(row),
                    labels_of(row)});
  }
  return table_lines(rows);
}

// The queue comes first, since the other table may not fit on the screen.
Lines report_of(const Json& activity) {
  Lines lines{budget_line(activity)};
  for (const Lines& table : {queue_table(activity["queue"]), running_table(activity["running"])}) {
    lines.emplace_back();
    lines.insert(lines.end(), table.begin(), table.end());
  }
  return lines;
}

// It changes no mode of the terminal, so a signal leaves nothing to undo.
Result<> draw_screen(Lines lines) {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  const std::size_t columns = size.ws_col > 1 ? size.ws_col - 1U : 79;
  const std::size_t room = size.ws_row > 1 ? size.ws_row - 1U : 23;
  if (lines.size() > room) {
    lines[room - 1] =
        "and " + std::to_string(lines.size() - room + 1) + " more lines; sbx top | less shows all";
    lines.resize(room);
  }
  std::string screen = "\x1b[H";
  for (const std::string_view line : lines) {
    screen.append(without_partial_end(line.substr(0, columns))) += "\x1b[K\n";
  }
  return write_all(STDOUT_FILENO, screen + "\x1b[J");
}

}  // namespace

Result<int> show_activity(const DaemonOptions& daemon, double interval_s, bool json) {
  const auto connection = TRY(Daemon::reach(daemon));
  ActivityMeter meter(connection->client());
  const auto next = [&] {
    std::this_thread::sleep_for(Seconds(interval_s));
    return meter.look();
  };
  if (!json && ::isatty(STDOUT_FILENO) == 1) {
    while (true) TRY(draw_screen(report_of(next())));
  }
  for (const std::string& line : json ? Lines{to_text(next())} : report_of(next())) TRY(print_line(line));
  return 0;
}

}  // namespace sandboxd::cli
