#pragma once

#include <cstddef>
#include <cstdint>

// What the supervisor exchanges with the helpers in a session's cell.
namespace sandboxd::wire {

// A packet to the keeper.
struct KeeperOrder {
  enum class Kind : std::uint32_t {
    command,      // with the fds up to `errors`
    terminal,     // with the fds up to `parts`; rows, columns
    interpreter,  // with all the fds
    interrupt,    // `group`'s leader, and those of its members newer than `newest_pid`; sent back when done
    kill_group,
  };
  // `parts` is a file of frames: each `variable` and `argument`, any `user`, and the working `folder`.
  enum Fd : std::uint8_t { control, parts, input, output, errors, runner };
  Kind kind{};
  std::int32_t group = 0, newest_pid = 0;
  std::uint16_t rows = 0, columns = 0;
};

// A packet on a command's control socket, from its reaper.
struct CommandReport {
  enum class Kind : std::uint32_t {
    accepted,  // before anything of the command runs
    started,   // with a terminal's master, if it has one
    no_user,
    no_folder,    // errno
    not_started,  // errno; the start of the program's file follows, if what that names is missing
    exited,       // the wait status
  };
  Kind kind{};
  std::int32_t value = 0;
  std::int64_t monotonic_ns = 0;  // of the exit
};

// A packet to the reaper. SIGKILL, like closing that socket, reaches every descendant, and any other signal
// the command's process group.
struct CommandSignal {
  std::int32_t signal = 0;
};

// To the file server, on a stream. The path, a NUL and any user follow, then `size` bytes of content or of a
// link's target.
struct FileOrder {
  enum class Kind : std::uint16_t { read, list, write, make_folder, make_link, discard };
  enum class RunBits : std::uint8_t { keep, set, clear };
  Kind kind{};
  RunBits run_bits{};
  bool is_last = false;         // of its draft's pieces
  std::uint32_t path_size = 0;  // with the user
  std::uint64_t offset = 0;
  std::uint64_t size = 0;  // for `read`, the most that is wanted; nothing follows
  // If not 0, this and the path name a file that gets its name with its last piece, or is discarded.
  std::uint64_t draft = 0;
};

inline constexpr std::size_t kMaxListingBytes = std::size_t{8} << 20U;

}  // namespace sandboxd::wire
