#include "supervisor/guest/messages.h"

#include <algorithm>
#include <csignal>

#include "base/codec/text.h"

namespace sandboxd {
namespace {

constexpr std::size_t kMaxDetailBytes = 2048;

// All that a guest may give as a cause.
std::optional<std::pair<Cause, Status>> cause_in_guest(const std::string& name) {
  constexpr std::array<std::pair<Cause, Status>, 9> kCauses{{{Cause::python_missing, Status::error},
                                                             {Cause::interpreter_failed, Status::error},
                                                             {Cause::no_such_user, Status::error},
                                                             {Cause::exec_failed, Status::error},
                                                             {Cause::file_error, Status::error},
                                                             {Cause::memory_mib, Status::memory_limit},
                                                             {Cause::setup_failed, Status::sandbox_error},
                                                             {Cause::cell_lost, Status::sandbox_error},
                                                             {Cause::unkillable, Status::sandbox_error}}};
  const auto* const found =
      std::ranges::find(kCauses, name, [](const auto& entry) { return name_of(entry.first); });
  return found != kCauses.end() ? std::optional(*found) : std::nullopt;
}

bool is_errno(int number) { return number > 0 && ::strerrorname_np(number) != nullptr; }

std::optional<int> unless_absent(int number) { return number < 0 ? std::nullopt : std::optional(number); }

}  // namespace

std::string pack_ending(const Ending& ending) {
  const Refusal refusal = ending.refusal.value_or(Refusal{});
  return pack(std::tuple{std::string(name_of(ending.cause)), ending.detail.substr(0, kMaxDetailBytes),
                         std::string(ending.refusal ? name_of(refusal.cause) : ""), refusal.message,
                         refusal.field, refusal.error_number, refusal.path});
}

std::optional<Ending> unpack_ending(std::string_view bytes) {
  std::string name;
  std::string detail;
  std::string refusal_name;
  Refusal refusal;
  if (!unpack(bytes, std::tie(name, detail, refusal_name, refusal.message, refusal.field,
                              refusal.error_number, refusal.path))) {
    return std::nullopt;
  }
  const auto cause = cause_in_guest(name);
  if (!cause) return std::nullopt;
  Ending ending{cause->second, cause->first, printable(detail.substr(0, kMaxDetailBytes))};
  if (refusal_name.empty()) return ending;
  const auto refused = cause_in_guest(refusal_name);
  if (!refused || (refused->first == Cause::file_error && !is_errno(refusal.error_number))) {
    return std::nullopt;
  }
  ending.refusal = {refused->first, printable(refusal.message), printable(refusal.field),
                    refused->first == Cause::file_error ? refusal.error_number : 0, printable(refusal.path)};
  return ending;
}

std::string pack_end(const ProcessEnd& end) {
  return pack(std::tuple{end.exit_code.value_or(-1), end.signal.value_or(-1), end.exec_errno.value_or(-1),
                         end.peak_memory_bytes.value_or(0), end.program_head,
                         end.failure ? pack_ending(*end.failure) : ""});
}

std::optional<ProcessEnd> unpack_end(std::string_view bytes) {
  int exit_code = 0;
  int signal = 0;
  int exec_errno = 0;
  std::uint64_t peak_bytes = 0;
  std::string head;
  std::string failure;
  if (!unpack(bytes, std::tie(exit_code, signal, exec_errno, peak_bytes, head, failure)) || exit_code > 255 ||
      signal == 0 || signal >= NSIG || (exec_errno >= 0 && !is_errno(exec_errno)) ||
      peak_bytes > (1ULL << 50U)) {
    return std::nullopt;
  }
  ProcessEnd end{.exit_code = unless_absent(exit_code),
                 .signal = unless_absent(signal),
                 .exec_errno = unless_absent(exec_errno),
                 .failure = unpack_ending(failure),
                 .program_head = exec_errno >= 0 ? head : ""};
  if (!failure.empty() && !end.failure) return std::nullopt;
  if (peak_bytes > 0) end.peak_memory_bytes = peak_bytes;
  return end;
}

}  // namespace sandboxd
