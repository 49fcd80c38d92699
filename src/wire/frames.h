#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

// The streams between the supervisor and a cell: a kind and a size, in the host's byte order, then that many
// bytes. src/runner/sandboxd_runner/frames.py has the same numbers.
namespace sandboxd::wire {

enum class Frame : std::uint32_t {
  none = 0,

  // To the runner, ending with one of the last three.
  variable = 1,  // NAME=value
  argument = 2,
  folder = 3,
  file = 4,      // path NUL size, in decimal; the content follows the frame
  program = 5,   // the same, with run bits
  link = 7,      // path NUL target
  run_code = 8,  // the limit on an exception's texts, in decimal
  run_code_afresh = 9,
  run_command = 10,
  // Before any of those: touch the pages that a job will, and say `waiting` again. It carries "0".
  rehearse = 11,

  // From the runner. Those after `started` may be forged by the job.
  waiting = 20,
  setup_failed = 21,
  started = 22,      // "<CLOCK_MONOTONIC in ns> warm" or "... fresh"
  exec_failed = 23,  // errno in decimal
  exception_type = 24,
  exception_message = 25,
  exception_traceback = 26,

  // To init.
  glob = 40,
  collect = 41,  // the limit on all artifacts, in decimal

  // From init.
  artifact = 50,  // the path; any number of `content` follow
  skipped = 51,   // reason NUL path
  collected = 52,
  content = 53,
};

inline constexpr std::string_view kOverLimit =
    "over_limit";  // the reason that counts as hitting artifacts_mib
inline constexpr std::size_t kMaxArtifacts = 10'000;
inline constexpr std::size_t kMaxSkipped = 1'000;
inline constexpr std::size_t kMaxArtifactPath = 1024;
inline constexpr std::size_t kArtifactChunk = std::size_t{64} * 1024;

struct FrameHeader {
  Frame kind{};
  std::uint32_t size = 0;

  // `bytes` holds at least a header.
  static FrameHeader from(std::string_view bytes) {
    FrameHeader header;
    bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
    return header;
  }
};

inline std::string frame_header(Frame kind, std::size_t size) {
  const FrameHeader header{kind, static_cast<std::uint32_t>(size)};
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

inline std::string frame(Frame kind, std::string_view payload = {}) {
  return frame_header(kind, payload.size()).append(payload);
}

}  // namespace sandboxd::wire
