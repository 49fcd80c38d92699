#include "confine/refusals.h"

#include <poll.h>
#include <seccomp.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>

namespace sandboxd {
namespace {

struct Verdict {
  int error = EPERM;
  std::string name;
  std::optional<int> exit_code;
};

Verdict judge(const seccomp_data& call) {
  const auto argument = [&](int index) { return static_cast<std::uint32_t>(call.args[index]); };
  if (call.nr == SYS_exit_group) return {EPERM, {}, static_cast<int>(argument(0) & 0xffU)};
  const std::unique_ptr<char, void (*)(void*)> name(::seccomp_syscall_resolve_num_arch(call.arch, call.nr),
                                                    std::free);
  if (!name) return {ENOSYS};
  // Such as FICLONE, which cp tries first.
  if (call.nr == SYS_ioctl && std::ranges::count(kRefusedIoctls, argument(1) & 0xffffU) == 0) return {ENOTTY};
  // glibc looks for nscd like this before each look-up of a user or host.
  if (call.nr == SYS_socket && argument(0) == AF_UNIX &&
      argument(1) == (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)) {
    return {EPERM};
  }
  return {EPERM, name.get()};
}

}  // namespace

std::optional<WaitingCall> receive_call(int listener) {
  // Receiving would block, whatever the fd's flags.
  pollfd waiting{.fd = listener, .events = POLLIN};
  if (::poll(&waiting, 1, 0) != 1 || (waiting.revents & POLLIN) == 0) return std::nullopt;
  seccomp_notif call{};
  if (::ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) return std::nullopt;
  Verdict verdict = judge(call.data);
  return WaitingCall{call.id, static_cast<pid_t>(call.pid), verdict.error, std::move(verdict.name),
                     verdict.exit_code};
}

void refuse_call(int listener, const WaitingCall& call) {
  seccomp_notif_resp answer{.id = call.id, .error = -call.error};
  ::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);  // fails only if the caller has been killed
}

}  // namespace sandboxd
