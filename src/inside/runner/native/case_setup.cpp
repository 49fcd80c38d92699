#include "inside/runner/native/case_setup.h"

#include <fcntl.h>

#include <charconv>
#include <utility>

#include "inside/forking/raw.h"

namespace sandboxd::runner {
namespace {

// Longer than an argument can be. Only the pages that are used cost anything.
constinit std::array<char, std::size_t{128} << 10U> received{};

std::string_view receive(std::size_t size) {
  for (std::size_t got = 0; got < size;) {
    const long more = ::syscall(SYS_read, wire::kRunnerFd, &received[got], size - got);
    if (more <= 0) ::_exit(1);
    got += static_cast<std::size_t>(more);
  }
  return {received.data(), size};
}

void announce_start() {
  struct {
    wire::FrameHeader header{wire::Frame::started};
    std::array<char, 20> digits{};
  } frame;
  const char* end = std::to_chars(frame.digits.begin(), frame.digits.end(), wire::monotonic_ns()).ptr;
  frame.header.size = static_cast<std::uint32_t>(end - frame.digits.data());
  ::syscall(SYS_write, wire::kRunnerFd, &frame, sizeof frame.header + frame.header.size);
}

bool save_input(std::string_view size_in_digits, bool is_on_disk) {
  std::size_t size = 0;
  std::from_chars(size_in_digits.begin(), size_in_digits.end(), size);
  const long file = open_nameless_file(is_on_disk);
  for (std::size_t offset = 0; file >= 0 && offset < size;) {
    const std::string_view piece = receive(std::min(size - offset, received.size()));
    if (std::cmp_not_equal(::syscall(SYS_pwrite64, file, piece.data(), piece.size(), offset), piece.size())) {
      return false;
    }
    offset += piece.size();
  }
  const bool is_saved = ::syscall(SYS_dup3, file, STDIN_FILENO, 0) == STDIN_FILENO;
  close_fd(file);
  return is_saved;
}

// An earlier case has filled the cell, so this one fails as any program would.
[[noreturn]] void fail_for_lack_of_room() {
  constexpr std::string_view kComplaint = "the sandbox has no room left for this case's stdin\n";
  announce_start();
  ::syscall(SYS_write, STDERR_FILENO, kComplaint.data(), kComplaint.size());
  ::_exit(1);
}

}  // namespace

long open_nameless_file(bool is_on_disk) {
  return is_on_disk ? ::syscall(SYS_openat, AT_FDCWD, "/tmp", O_TMPFILE | O_RDWR, 0600)
                    : ::syscall(SYS_memfd_create, "stdin", 0U);
}

wire::Frame set_up_case(PyObject* arguments) {
  using wire::Frame;
  while (true) {
    wire::FrameHeader header;
    std::memcpy(&header, receive(sizeof header).data(), sizeof header);
    const std::string_view payload = receive(std::min<std::size_t>(header.size, received.size()));
    if (header.kind == Frame::argument) {
      PyObject* argument =
          PyUnicode_DecodeFSDefaultAndSize(payload.data(), static_cast<Py_ssize_t>(payload.size()));
      if (argument == nullptr || PyList_Append(arguments, argument) < 0) ::_exit(1);
      Py_DecRef(argument);
    } else if (header.kind == Frame::input || header.kind == Frame::input_on_disk) {
      if (!save_input(payload, header.kind == Frame::input_on_disk)) fail_for_lack_of_room();
    } else {
      announce_start();
      return header.kind;
    }
  }
}

}  // namespace sandboxd::runner
