#include "inside/agent/process_table.h"

#include <algorithm>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

std::uint64_t figure_of(pid_t process, std::string_view key) {
  const std::string status = read_file("/proc/" + std::to_string(process) + "/status").value_or("");
  return leading_number(line_value(status, key).value_or("")).value_or(0);
}

}  // namespace

std::vector<pid_t> list_processes(std::initializer_list<pid_t> but) {
  std::vector<pid_t> processes;
  for (const std::string& name : list_folder("/proc").value_or(std::vector<std::string>())) {
    const auto process = static_cast<pid_t>(leading_number(name).value_or(0));
    if (process > 1 && std::ranges::count(but, process) == 0) processes.push_back(process);
  }
  return processes;
}

std::uint64_t count_threads(const std::vector<pid_t>& processes) {
  std::uint64_t count = 0;
  for (const pid_t process : processes) count += figure_of(process, "Threads:");
  return count;
}

pid_t largest_of(const std::vector<pid_t>& processes) {
  std::pair<std::uint64_t, pid_t> largest;
  for (const pid_t process : processes) largest = std::max(largest, {figure_of(process, "VmRSS:"), process});
  return largest.second;
}

}  // namespace sandboxd
