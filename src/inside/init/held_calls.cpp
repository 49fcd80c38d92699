#include "inside/init/held_calls.h"

#include <sched.h>
#include <sys/capability.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "inside/init/limit_views.h"
#include "wire/init.h"

namespace sandboxd {
namespace {

Result<Fd> copy_fd_of(pid_t thread, int fd) {
  // Before Linux 6.9, only a process's first thread has a pidfd.
  const std::string status = TRY(read_file("/proc/" + std::to_string(thread) + "/status"));
  const auto process = leading_number(line_value(status, "Tgid:").value_or("")).value_or(0);
  const Fd pidfd = TRY(open_pidfd(static_cast<pid_t>(process)));
  return Fd(static_cast<int>(TRY(check(::syscall(SYS_pidfd_getfd, pidfd.get(), fd, 0), "copy an fd"))));
}

Result<linger> read_linger_of(pid_t thread, std::uint64_t address, int length) {
  linger asked{};
  if (std::cmp_less(length, sizeof asked)) return fail("read SO_LINGER", EINVAL);
  const iovec ours{&asked, sizeof asked};
  const iovec theirs{std::bit_cast<void*>(address), sizeof asked};
  const ssize_t size = TRY(check(::process_vm_readv(thread, &ours, 1, &theirs, 1, 0), "read SO_LINGER"));
  if (size != sizeof asked) return fail("read SO_LINGER", EFAULT);
  return asked;
}

// The time that is set is always zero, whatever the job changes meanwhile. A longer one turns lingering off.
Result<> set_linger_for(pid_t thread, const wire::HeldCall& call) {
  const auto& [fd, level, option, address, length] = call.arguments;
  const Fd socket = TRY(copy_fd_of(thread, static_cast<int>(fd)));
  const linger asked = TRY(read_linger_of(thread, address, static_cast<int>(length)));
  const linger given{.l_onoff = asked.l_onoff != 0 && asked.l_linger == 0 ? 1 : 0, .l_linger = 0};
  TRY(check(::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &given, sizeof given), "set SO_LINGER"));
  return {};
}

// Any other means that the job was out of reach, as under Yama's strictest scope. The option is then ignored.
bool is_callers_mistake(int error) {
  return error == EBADF || error == ENOTSOCK || error == EINVAL || error == EFAULT;
}

// Like the kernel's own copy, this reaches only what the thread could write itself.
Result<> copy_out(pid_t thread, std::uint64_t address, const iovec& ours) {
  const iovec theirs{std::bit_cast<void*>(address), ours.iov_len};
  const ssize_t size = TRY(check(::process_vm_writev(thread, &ours, 1, &theirs, 1, 0), "write an answer"));
  return std::cmp_equal(size, ours.iov_len) ? Result<>{} : fail("write an answer", EFAULT);
}

// Gives the size of the set.
Result<int> tell_cpus(pid_t thread, const wire::HeldCall& call, const wire::ShownLimits& limits) {
  constexpr std::uint64_t kWordBytes = sizeof(long);
  const std::uint64_t count = std::min(limits.cpu_count(), kMaxShownCpus);
  const std::uint64_t room = static_cast<std::uint32_t>(call.arguments[1]);
  const std::uint64_t size = CPU_ALLOC_SIZE(count);
  if (room < size || room % kWordBytes != 0) return fail("fit a set of CPUs", EINVAL);
  TRY(check(::sched_getscheduler(static_cast<pid_t>(call.arguments[0])), "find the process"));
  cpu_set_t cpus = first_cpus(count);
  TRY(copy_out(thread, call.arguments[2], {&cpus, size}));
  return static_cast<int>(size);
}

Result<int> tell_memory(pid_t thread, const wire::HeldCall& call, const wire::ShownLimits& limits) {
  struct sysinfo shown {};
  TRY(check(::sysinfo(&shown), "sysinfo"));
  shown.totalram = shown.freeram = limits.memory_mib * kMiB;
  shown.sharedram = shown.bufferram = shown.totalswap = shown.freeswap = 0;
  shown.mem_unit = 1;
  TRY(copy_out(thread, call.arguments[0], {&shown, sizeof shown}));
  return 0;
}

Result<int> make_call(pid_t thread, const wire::HeldCall& call, const wire::ShownLimits& limits) {
  if (call.number == SYS_sched_getaffinity) return tell_cpus(thread, call, limits);
  if (call.number == SYS_sysinfo) return tell_memory(thread, call, limits);
  const Result<> set = set_linger_for(thread, call);
  if (!set && is_callers_mistake(set.error().code)) return std::unexpected(set.error());
  return 0;
}

}  // namespace

Result<> keep_only_reach_into_job() {
  const std::unique_ptr<std::remove_pointer_t<cap_t>, int (*)(void*)> kept(
      ::cap_from_text("cap_sys_ptrace=ep cap_setpcap=p"), ::cap_free);
  TRY(check(::cap_set_proc(kept.get()), "drop capabilities"));
  return {};
}

Result<> answer_held_call(int socket, const wire::ShownLimits& limits) {
  const auto call = TRY(TRY(receive_packet(socket)).take_header<wire::HeldCall>());
  f_owner_ex caller{};
  TRY(check(::fcntl(socket, F_GETOWN_EX, &caller), "find the calling thread"));
  const Result<int> made = make_call(caller.pid, call, limits);
  return send_packet(socket, Packet::of(wire::InitAnswer{made ? 0 : made.error().code, made.value_or(0)}));
}

}  // namespace sandboxd
