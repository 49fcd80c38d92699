#include "confine/refusals.h"

#include <fcntl.h>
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
  std::optional<wire::HeldCall> for_init;
};

// `error` stands if init cannot be asked.
Verdict leave_to_init(const seccomp_data& call, int error) {
  wire::HeldCall held{call.nr};
  std::copy_n(std::begin(call.args), held.arguments.size(), held.arguments.begin());
  return {.error = error, .for_init = held};
}

Verdict judge(const seccomp_data& call) {
  const auto argument = [&](int index) { return static_cast<std::uint32_t>(call.args[index]); };
  if (call.nr == SYS_exit_group) return {EPERM, {}, static_cast<int>(argument(0) & 0xffU)};
  if (call.nr == SYS_setsockopt && argument(1) == SOL_SOCKET && argument(2) == SO_LINGER) {
    return leave_to_init(call, 0);
  }
  if (call.nr == SYS_sched_getaffinity || call.nr == SYS_sysinfo) return leave_to_init(call, ENOSYS);
  const std::unique_ptr<char, void (*)(void*)> name(::seccomp_syscall_resolve_num_arch(call.arch, call.nr),
                                                    std::free);
  if (!name || is_newer_than_allowlist(call.nr)) return {ENOSYS};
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
  return WaitingCall{.id = call.id,
                     .thread = static_cast<pid_t>(call.pid),
                     .error = verdict.error,
                     .name = std::move(verdict.name),
                     .exit_code = verdict.exit_code,
                     .for_init = verdict.for_init};
}

void refuse_call(int listener, const WaitingCall& call) {
  seccomp_notif_resp answer{.id = call.id, .val = call.value, .error = -call.error};
  ::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);  // fails only if the caller has been killed
}

std::optional<Fd> pass_to_init(int init, const WaitingCall& call) {
  if (!call.for_init) return std::nullopt;
  auto sockets = make_socket_pair(SOCK_SEQPACKET);
  const f_owner_ex caller{F_OWNER_TID, call.thread};
  if (!sockets || ::fcntl(sockets->theirs.get(), F_SETOWN_EX, &caller) != 0) return std::nullopt;
  Result<Fd> answer =
      wire::ask_init(init, wire::Frame::answer_call, std::move(*sockets), Packet::of(*call.for_init));
  return answer ? std::optional(std::move(*answer)) : std::nullopt;
}

}  // namespace sandboxd
