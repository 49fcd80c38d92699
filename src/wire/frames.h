#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

// The streams between the supervisor and a cell: a kind and a size, in the host's byte order, then that many
// bytes. src/inside/runner/sandboxd_runner/frames.py has the same numbers.
namespace sandboxd::wire {

enum class Frame : std::uint32_t {
  none = 0,

  // To the runner, ending with a `run_` or an `open_` frame. Also the parts of a command, for the keeper.
  variable = 1,  // NAME=value
  argument = 2,
  folder = 3,
  file = 4,      // path NUL size, in decimal; the content follows the frame
  program = 5,   // the same, with run bits
  packages = 6,  // a layer is mounted
  link = 7,      // path NUL target
  run_code = 8,  // the limit on an exception's texts, in decimal
  run_code_afresh = 9,
  run_command = 10,
  // Before any of those: touch the pages that a job will, and say `waiting` again. It carries "0".
  rehearse = 11,
  open_session = 12,  // as run_code
  open_session_afresh = 13,

  authorities = 19,  // certificates to trust, as PEM
  installs = 88,     // pip is to ask the installer

  // Stdin, as a file: its size in decimal; the content follows the frame. The second is a file in /tmp.
  input = 70,
  input_on_disk = 71,
  stack = 72,  // its limit in MiB, in decimal

  // For a job with cases. The runner becomes their parent, and says `waiting`.
  open_cases = 73,  // as run_code
  open_cases_afresh = 74,
  compile_ahead = 75,  // before those: main.py is what each case will run
  // To the parent, with the case's own socket, stdout, stderr and any stdin. That socket then has the frames
  // of a job, which end with run_code, run_command or take_calls.
  fork_case = 76,
  become_case = 77,  // the parent itself, where it may not fork
  case_ended = 78,   // from the parent: a CaseExit
  // Its stdin then has an `expression` for each call. Its stdout has `waiting` once the code is imported, and
  // for each call a `json_part`, a `text_part` with a repr, or an exception, and then `call_returned`.
  take_calls = 79,
  expression = 80,
  call_returned = 81,  // the wall and CPU time in ns, in decimal, with a NUL between

  // In a writable cell. The first is also a part of a command, and the second goes to init before `collect`.
  user = 82,            // USER or USER:GROUP
  working_folder = 83,  // where paths start, and the job runs
  prepare_folder = 84,  // makes that, before any file is placed
  // In place of `started`: errno in decimal, the job's field, and a path, with NULs between.
  cannot_start = 85,
  lacks_python = 86,  // after `started`; the version that there is, if any

  // To a session's interpreter.
  keeper = 14,  // after `started`; with the keeper's socket, where the session has one
  call = 15,    // with the pipes for its stdout and stderr; `code` follows
  code = 16,    // the call's number, then each tool's name, with blanks between; NUL; the source
  reply = 17,   // the number from `tool_call`, NUL, and {"value": ...} or {"error": "...", "interrupted"?}
  leave = 18,
  reseed = 87,  // it has been restored from a snapshot

  // From the runner. Those after `started` may be forged by the job.
  waiting = 20,  // from a session's interpreter, with its pid in decimal
  setup_failed = 21,
  started = 22,      // "<CLOCK_MONOTONIC in ns> warm" or "... fresh"
  exec_failed = 23,  // errno in decimal, NUL, and the start of a file whose interpreter is missing
  exception_type = 24,
  exception_message = 25,
  exception_traceback = 26,
  display = 27,  // a bundle: any number of `_part` frames, each a MIME type, NUL and the content
  value = 28,    // the same
  text_part = 29,
  binary_part = 30,
  json_part = 31,
  call_started = 32,  // the cell's newest pid, in decimal
  call_ended = 33,    // the exit code, in decimal
  tool_call = 34,     // a number, NUL, and {"name": ..., "args": [...], "kwargs": {...}}

  // To init.
  glob = 40,
  collect = 41,            // the limit on all artifacts, in decimal
  start_file_server = 42,  // a packet of one byte follows, with the file server's socket
  listen = 43,             // the same, with a socket on which to send the proxy a gate's listener
  give_sockets = 45,       // the same, with a socket on which to send a TCP socket for IPv4, and one for IPv6
  answer_call = 44,        // the same, with a socket on which a HeldCall waits
  show_limits = 46,        // the same, with a socket on which ShownLimits wait

  // From init.
  artifact = 50,  // the path; any number of `content` follow
  skipped = 51,   // reason NUL path
  collected = 52,
  content = 53,

  // From the file server, once for each FileOrder.
  file_done = 60,    // the file's size in decimal, NUL, and what was read; or any number of `entry` frames
  file_failed = 61,  // errno in decimal
  entry = 62,        // st_mode and the size in decimal, the name, and a link's target, with NULs between
};

inline constexpr std::string_view kOverLimit =
    "over_limit";  // the reason that counts as hitting artifacts_mib
inline constexpr std::string_view kTooManyFiles = "too_many_files";
inline constexpr std::size_t kMaxArtifacts = 10'000;
inline constexpr std::size_t kMaxSkipped = 1'000;
inline constexpr std::size_t kMaxArtifactPath = 1024;
inline constexpr std::size_t kArtifactChunk = std::size_t{64} * 1024;

struct CaseExit {
  std::int64_t wait_status = 0, monotonic_ns = 0, peak_memory_kib = 0;
};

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

struct FrameView {
  Frame kind{};
  std::string_view payload;
};

// Takes the first frame off `bytes`, if it is whole.
inline std::optional<FrameView> take_frame(std::string_view& bytes) {
  if (bytes.size() < sizeof(FrameHeader)) return std::nullopt;
  const auto header = FrameHeader::from(bytes);
  if (bytes.size() - sizeof header < header.size) return std::nullopt;
  const FrameView taken{header.kind, bytes.substr(sizeof header, header.size)};
  bytes.remove_prefix(sizeof header + header.size);
  return taken;
}

// Takes what comes before the first NUL off `payload`, and the NUL.
inline std::string_view take_field(std::string_view& payload) {
  const std::string_view field = payload.substr(0, payload.find('\0'));
  payload.remove_prefix(std::min(field.size() + 1, payload.size()));
  return field;
}

}  // namespace sandboxd::wire
