#pragma once

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string_view>

#include "wire/realm.h"

// The native module makes system calls by number, and allocates nothing that a job's process would inherit.
namespace sandboxd::runner {

inline void close_fd(long fd) { ::syscall(SYS_close, fd); }

inline long send_report(int socket, wire::Report report, std::string_view text = {}, int fd = -1) {
  std::array<iovec, 2> parts{{{&report, sizeof report}, {const_cast<char*>(text.data()), text.size()}}};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fd)> control{};
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  if (fd >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  }
  return ::syscall(SYS_sendmsg, socket, &message, MSG_NOSIGNAL);
}

// Makes set-up fail closed: a step that fails is reported with its errno, and ends the process.
class Steps {
 public:
  explicit Steps(int reports) : reports_(reports) {}

  long operator()(std::string_view step, long returned) const {
    if (returned < 0) {
      send_report(reports_, {wire::Report::Kind::failed, errno}, step);
      ::_exit(1);
    }
    return returned;
  }

 private:
  int reports_;
};

}  // namespace sandboxd::runner
