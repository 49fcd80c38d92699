#include "confine/inspect.h"

#include <array>

#include "base/sys/files.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

Result<Fd> open_process(pid_t pid) { return open_folder("/proc/" + std::to_string(pid)); }

Result<> expect(std::string_view status, std::string_view key, std::string_view wanted) {
  std::string_view value = line_value(status, key).value_or("missing");
  value = value.substr(0, value.find_last_not_of(' ') + 1);
  if (value == wanted) return {};
  return fail(std::string(key).append(" is ").append(value).append(", not ").append(wanted));
}

std::uint64_t filter_count(std::string_view status) {
  return leading_number(line_value(status, "Seccomp_filters:").value_or("")).value_or(0);
}

Result<> check_credentials(std::string_view status, const ExpectedJob& expected) {
  const std::string id = std::to_string(expected.host_uid);
  const std::string four_times = id + "\t" + id + "\t" + id + "\t" + id;
  for (const char* key : {"Uid:", "Gid:"}) TRY(expect(status, key, four_times));
  TRY(expect(status, "Groups:", ""));
  std::array<char, 17> kept{};
  std::ignore = std::snprintf(kept.data(), kept.size(), "%016lx", expected.capabilities);
  for (const char* key : {"CapPrm:", "CapEff:", "CapBnd:"}) TRY(expect(status, key, kept.data()));
  for (const char* key : {"CapInh:", "CapAmb:"}) TRY(expect(status, key, "0000000000000000"));
  TRY(expect(status, "NoNewPrivs:", "1"));
  // The daemon may itself run under filters, which every descendant has too.
  static const std::uint64_t inherited = filter_count(read_file("/proc/self/status").value_or(""));
  return expect(status, "Seccomp_filters:", std::to_string(inherited + 1));
}

Result<> check_namespaces(const Fd& job, const Fd& init, const Fd& cell_maker) {
  for (const std::string kind : {"mnt", "pid", "net", "ipc", "uts", "user", "cgroup"}) {
    const std::string link = "ns/" + kind;
    const std::string held = TRY(read_link(link, job.get()));
    const bool is_inits_too = kind != "user" && kind != "cgroup";
    if (held == TRY(read_link(link, cell_maker.get())) ||
        (is_inits_too && held != TRY(read_link(link, init.get())))) {
      return fail("the job's process is not in its own " + kind + " namespace");
    }
  }
  return {};
}

}  // namespace

Result<std::string> inspect_job(pid_t job, const ExpectedJob& expected) {
  const Fd process = TRY(open_process(job));
  const Fd init = TRY(open_process(expected.init));
  const Fd cell_maker = TRY(open_process(expected.cell_maker));
  TRY(check_credentials(TRY(read_file("status", process.get())), expected));
  TRY(check_namespaces(process, init, cell_maker));
  return read_file("cgroup", process.get());
}

Result<> inspect_template(pid_t interpreter) {
  const Fd process = TRY(open_process(interpreter));
  // First, since a GPU's name says more than the thread that CUDA starts too.
  const Fd fds = TRY(open_folder("fd", process.get()));
  for (const std::string& fd : TRY(list_folder(fds.get()))) {
    if (leading_number(fd) > wire::kForksFd && leading_number(fd) != wire::kChildSignalsFd) {
      return fail("it left " + TRY(read_link(fd, fds.get())) + " open");
    }
  }
  if (!expect(TRY(read_file("status", process.get())), "Threads:", "1")) return fail("it started a thread");
  for (const std::string& mapping : split(TRY(read_file("maps", process.get())), '\n')) {
    const std::string_view access = std::string_view(mapping).substr(mapping.find(' ') + 1, 4);
    if (access[1] == 'w' && access[3] == 's') return fail("it made a writable shared mapping");
  }
  return {};
}

}  // namespace sandboxd
