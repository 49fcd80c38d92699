#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sandboxd {

// One line of the log. Its fields are found by their places, which the writer fixes, since parsing a million
// lines would take ten times as long. A quote inside a JSON string is escaped, so no text of a caller's can
// pass for a key.
struct EventLine {
  std::string_view text, time, type, job, prev;
  std::uint64_t seq = 0;
  std::optional<std::uint64_t> uid;
  std::string_view user, name, facts;  // the last is all that follows the caller

  static std::optional<EventLine> scan(std::string_view text);
  // The first string that has this key among the facts. Not for job.accepted, whose labels are the caller's
  // own.
  [[nodiscard]] std::string_view fact(std::string_view key) const;
  // The same within the contract of job.accepted, which comes after the labels.
  [[nodiscard]] std::string_view term(std::string_view key) const;
  // Of job.accepted and job.refused. Both arguments are as JSON writes them, without the quotes.
  [[nodiscard]] bool has_label(std::string_view name, std::string_view value) const;
};

inline constexpr std::size_t kHashDigits = 64;

// What the signature of a log.checkpoint covers.
inline std::string checkpoint_message(std::uint64_t seq, std::string_view prev) {
  return "sandboxd audit checkpoint 1 " + std::to_string(seq) + " " + std::string(prev);
}

}  // namespace sandboxd
