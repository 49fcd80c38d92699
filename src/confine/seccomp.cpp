#include "confine/seccomp.h"

#include <linux/filter.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "base/sys/files.h"
#include "confine/call_ranges.h"
#include "confine/refusals.h"
#include "confine/syscall_groups.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

// Libraries try these and do without. clone3 hides its flags from a filter; libc then falls back on clone.
constexpr std::string_view kAbsent =
    "cachestat clone3 get_mempolicy map_shadow_stack mbind pkey_alloc pkey_free pkey_mprotect set_mempolicy "
    "set_mempolicy_home_node";
// libseccomp knows these from 2.5.5. Without a name they get ENOSYS, as any unknown call does.
constexpr std::array<std::string_view, 3> kRecentlyNamed{"cachestat", "fchmodat2", "map_shadow_stack"};
// Init answers the first two with the cell's limits: see inside/init/held_calls.h. The numbers of its CPUs
// are then made up, and programs that bind themselves to those would all crowd onto the host's first.
constexpr std::string_view kHostsSize = "sched_getaffinity sysinfo", kChooseCpus = "sched_setaffinity";
// Nothing in a cell need reach a disk, and these would flush the host's.
constexpr std::string_view kNeedless = "sync syncfs";

// The kernel reads 32 bits of these arguments, so the upper half must not take part in a comparison.
scmp_arg_cmp masked(unsigned argument, std::uint32_t mask, std::uint32_t value) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}
scmp_arg_cmp is(unsigned argument, std::uint32_t value) { return masked(argument, UINT32_MAX, value); }
scmp_arg_cmp lacks(unsigned argument, std::uint32_t bits) { return masked(argument, bits, 0); }

// Comparisons that together match what `range` does, except where the low `bits` are one of `refused`.
// libseccomp has no masked "not equal".
std::vector<scmp_arg_cmp> all_but(scmp_arg_cmp range, unsigned bits, std::span<const std::uint32_t> refused) {
  const auto in_range = [&](std::uint32_t value) { return (value & range.datum_a) == range.datum_b; };
  if (std::ranges::none_of(refused, in_range)) return {range};
  if (bits == 0) return {};
  const std::uint64_t bit = std::uint64_t{1} << (bits - 1);
  range.datum_a |= bit;
  std::vector<scmp_arg_cmp> parts = all_but(range, bits - 1, refused);
  range.datum_b |= bit;
  std::ranges::copy(all_but(range, bits - 1, refused), std::back_inserter(parts));
  return parts;
}

class Filter {
 public:
  explicit Filter(std::uint32_t usual = SCMP_ACT_NOTIFY)
      : context_(::seccomp_init(usual), ::seccomp_release) {
    note(context_ ? 0 : -ENOMEM);
    note(::seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));
  }

  void answer(std::uint32_t action, std::string_view names, std::initializer_list<scmp_arg_cmp> when = {}) {
    for (const std::string& name : split(names, ' ')) {
      const auto found = system_call_number(name);
      if (!found) misspelt_ = found.error();
      const std::optional<int> number = found.value_or(std::nullopt);
      if (!number) continue;
      if (action == SCMP_ACT_ALLOW && when.size() == 0) {
        always_allowed_.insert(static_cast<std::uint32_t>(*number));
        continue;
      }
      note(::seccomp_rule_add_array(context_.get(), action, *number, static_cast<unsigned>(when.size()),
                                    when.begin()));
    }
  }

  void allow(std::string_view names, std::initializer_list<scmp_arg_cmp> when = {}) {
    answer(SCMP_ACT_ALLOW, names, when);
  }

  Result<std::string> program() {
    if (misspelt_) return std::unexpected(*misspelt_);
    const Fd file = TRY(memory_file("filter", ""));
    note(::seccomp_export_bpf(context_.get(), file.get()));
    if (error_ != 0) return fail("build the seccomp filter", error_);
    const std::string head =
        TRY(answer_call_ranges(SCMP_ACT_ALLOW, ::seccomp_arch_native(), always_allowed_));
    return head + TRY(read_at(file.get(), 0, BPF_MAXINSNS * sizeof(sock_filter)));
  }

 private:
  void note(int status) {
    if (error_ == 0) error_ = -status;
  }

  std::unique_ptr<void, void (*)(void*)> context_;
  std::set<std::uint32_t> always_allowed_;
  int error_ = 0;
  std::optional<Error> misspelt_;
};

void allow_threads_and_processes(Filter& filter, bool subprocess) {
  // CLONE_PARENT would give the template children that it did not make.
  constexpr std::uint32_t kNever = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC |
                                   CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_PARENT;
  const std::uint32_t needed = subprocess ? 0 : CLONE_THREAD;
  filter.allow("clone", {masked(0, kNever | needed, needed)});
  filter.allow("unshare", {lacks(0, ~std::uint32_t{CLONE_FS | CLONE_FILES | CLONE_SYSVSEM})});
  if (subprocess) filter.allow("fork vfork");
}

void allow_sockets(Filter& filter) {
  constexpr std::uint32_t kTypeBits = 0xf;
  filter.allow("accept accept4 bind connect listen");
  filter.allow("socket", {is(0, AF_UNIX)});
  filter.allow("socket", {is(0, AF_NETLINK), is(2, NETLINK_ROUTE)});
  for (const std::uint32_t family : std::array<std::uint32_t, 2>{AF_INET, AF_INET6}) {
    using Kind = std::pair<std::uint32_t, std::uint32_t>;
    for (const auto& [type, protocol] : {Kind{SOCK_STREAM, IPPROTO_TCP}, Kind{SOCK_DGRAM, IPPROTO_UDP}}) {
      filter.allow("socket", {is(0, family), masked(1, kTypeBits, type), is(2, 0)});
      filter.allow("socket", {is(0, family), masked(1, kTypeBits, type), is(2, protocol)});
    }
  }
}

void allow_socket_options(Filter& filter) {
  for (const int level : {SOL_IP, SOL_IPV6, int{IPPROTO_UDP}, SOL_NETLINK}) {
    filter.allow("setsockopt", {is(1, static_cast<std::uint32_t>(level))});
  }
  // This goes to the listener, and init sets it: see inside/init/held_calls.h.
  constexpr std::array<std::uint32_t, 1> kSetByInit{SO_LINGER};
  for (const scmp_arg_cmp& option : all_but(lacks(2, ~0xffU), 8, kSetByInit)) {
    filter.allow("setsockopt", {is(1, SOL_SOCKET), option});
  }
  constexpr std::array<std::uint32_t, 1> kRefused{TCP_ULP};
  for (const scmp_arg_cmp& option : all_but(lacks(2, ~0x3fU), 6, kRefused)) {
    filter.allow("setsockopt", {is(1, IPPROTO_TCP), option});
  }
}

// A job owns a dataset's files through its mount, and a lease on one would stall every other reader of the
// host.
void allow_file_controls(Filter& filter) {
  constexpr std::array<std::uint32_t, 1> kRefused{F_SETLEASE};
  for (const scmp_arg_cmp& command : all_but(lacks(1, ~0x7ffU), 11, kRefused)) {
    filter.allow("fcntl", {command});
  }
}

// These hold a pipe's lock while they wait for a socket or a terminal, which would block whoever is at the
// pipe's other end: the supervisor. Only a file takes an offset. Programs copy by themselves after EINVAL.
void allow_copies_from_files(Filter& filter) {
  for (const auto& [name, offset] : {std::pair{"sendfile", 2U}, {"splice", 1U}}) {
    filter.allow(name, {{offset, SCMP_CMP_NE, 0}});
    filter.answer(SCMP_ACT_ERRNO(EINVAL), name, {{offset, SCMP_CMP_EQ, 0}});
  }
}

constexpr std::uint32_t kIoctlFamilyBits = 0xff00;

void allow_ioctls(Filter& filter) {
  constexpr std::uint32_t kTerminals = 0x5400;
  constexpr std::uint32_t kSockets = 0x8900;
  filter.allow("ioctl", {masked(1, kIoctlFamilyBits, kSockets)});
  for (const scmp_arg_cmp& request : all_but(masked(1, kIoctlFamilyBits, kTerminals), 8, kRefusedIoctls)) {
    filter.allow("ioctl", {request});
  }
}

// By their families, since each version of a driver has other requests. Filesystems have only two of these,
// FIBMAP and FIGETBSZ, which change nothing.
void allow_gpu_ioctls(Filter& filter) {
  constexpr std::uint32_t kNvidia = 0x4600;
  constexpr std::uint32_t kUnifiedMemory = 0x0000;
  constexpr std::uint32_t kDrm = 0x6400;
  constexpr std::uint32_t kAmdCompute = 0x4b00;
  constexpr std::uint32_t kUnifiedMemoryVersion = 2047;
  for (const std::uint32_t family : {kNvidia, kUnifiedMemory, kDrm, kAmdCompute}) {
    filter.allow("ioctl", {masked(1, kIoctlFamilyBits, family)});
  }
  filter.allow("ioctl", {is(1, kUnifiedMemoryVersion)});
}

// A guest has no listener to answer these as programs expect. They reach only its own kernel.
void allow_what_a_listener_settles(Filter& filter) {
  filter.allow("setsockopt");
  for (const scmp_arg_cmp& request : all_but(lacks(1, 0), 16, kRefusedIoctls)) {
    filter.allow("ioctl", {request});
  }
}

// For the same reason, this goes ahead of a guest's filter.
Result<std::string> deny_knowing_newer_calls() {
  constexpr std::uint32_t kBeyondAll = 1024;
  std::set<std::uint32_t> numbers;
  for (std::uint32_t number = 0; number < kBeyondAll; ++number) {
    if (is_newer_than_allowlist(static_cast<int>(number))) numbers.insert(number);
  }
  return answer_call_ranges(SCMP_ACT_ERRNO(ENOSYS), ::seccomp_arch_native(), numbers);
}

// A piped core_pattern ignores a limit of 0, so the limit of 1 must stay. Programs that turn core dumps off
// are told that they did.
void allow_resource_limits(Filter& filter) {
  constexpr std::array<std::uint32_t, 1> kRefused{RLIMIT_CORE};
  for (const scmp_arg_cmp& resource : all_but(lacks(1, ~0xfU), 4, kRefused)) {
    filter.allow("prlimit64", {resource});
    filter.allow("setrlimit", {{0, resource.op, resource.datum_a, resource.datum_b}});
  }
  filter.allow("prlimit64", {is(1, RLIMIT_CORE), {2, SCMP_CMP_EQ, 0}});
  filter.answer(SCMP_ACT_ERRNO(0), "prlimit64",
                {is(1, RLIMIT_CORE), {2, SCMP_CMP_NE, 0}, {3, SCMP_CMP_EQ, 0}});
  filter.answer(SCMP_ACT_ERRNO(0), "setrlimit", {is(0, RLIMIT_CORE)});
}

// Without native code, only files can be mapped to run, never writably, and the writable mount is noexec.
void allow_mappings(Filter& filter, bool native_code) {
  filter.allow("personality", {is(0, UINT32_MAX)});  // only asks
  if (native_code) {
    filter.allow("memfd_create mmap mprotect shmat");
    filter.allow("personality", {lacks(0, ~std::uint32_t{ADDR_NO_RANDOMIZE})});
    return;
  }
  filter.allow("mmap mprotect", {lacks(2, PROT_EXEC)});
  filter.allow("mmap", {masked(2, PROT_EXEC | PROT_WRITE, PROT_EXEC), lacks(3, MAP_ANONYMOUS)});
  filter.allow("shmat", {lacks(2, SHM_EXEC)});
}

// The daemon's own programs compute, and use the fds that they hold.
void allow_any_service(Filter& filter) {
  using namespace syscalls;
  for (const auto group : {kReadOpenFiles, kMemory, kTime, kRunThreads, kAskOwnIds}) filter.allow(group);
  filter.allow("exit_group fcntl memfd_create newfstatat write writev");
  allow_mappings(filter, false);
}

}  // namespace

Result<std::optional<int>> system_call_number(const std::string& name) {
  const int number = ::seccomp_syscall_resolve_name(name.c_str());
  if (number == __NR_SCMP_ERROR && std::ranges::count(kRecentlyNamed, name) == 0) {
    return fail("the seccomp filter lists " + name + ", which libseccomp does not know as a system call");
  }
  return number < 0 ? std::nullopt : std::optional(number);
}

Result<std::string> compile_filter(SyscallGrants grants) {
  Filter filter(grants.is_in_guest ? SCMP_ACT_ERRNO(EPERM) : SCMP_ACT_NOTIFY);
  for (const auto group : syscalls::kAllGroups) filter.allow(group);
  filter.answer(SCMP_ACT_ERRNO(ENOSYS), kAbsent);
  filter.answer(SCMP_ACT_ERRNO(0), kNeedless);
  filter.allow("exit_group", {{1, SCMP_CMP_NE, wire::kHeldExit}});
  filter.allow("seccomp", {lacks(1, SECCOMP_FILTER_FLAG_NEW_LISTENER)});
  filter.allow("socketpair", {is(0, AF_UNIX)});
  if (grants.sockets) allow_sockets(filter);
  // As on a kernel without these. useradd and PAM give up at any other error, and ss reads /proc instead.
  for (const std::uint32_t protocol : std::array<std::uint32_t, 2>{NETLINK_AUDIT, NETLINK_SOCK_DIAG}) {
    filter.answer(SCMP_ACT_ERRNO(EPROTONOSUPPORT), "socket", {is(0, AF_NETLINK), is(2, protocol)});
  }
  if (grants.debuggers) filter.allow("process_vm_readv process_vm_writev ptrace");
  grants.is_in_guest ? allow_what_a_listener_settles(filter) : allow_socket_options(filter);
  allow_threads_and_processes(filter, grants.subprocess);
  allow_file_controls(filter);
  allow_copies_from_files(filter);
  if (!grants.is_in_guest) allow_ioctls(filter);
  if (grants.shows_host) filter.allow(kHostsSize);
  filter.answer(grants.shows_host ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(0), kChooseCpus);
  if (grants.gpus) allow_gpu_ioctls(filter);
  allow_resource_limits(filter);
  allow_mappings(filter, grants.native_code);
  const std::string head = grants.is_in_guest ? TRY(deny_knowing_newer_calls()) : "";
  return head + TRY(filter.program());
}

Result<std::string> compile_runtime_filter(bool is_gvisor) {
  // Not left to a listener, since the runtime may add one of its own, which could let those calls through.
  Filter filter(SCMP_ACT_ERRNO(ENOSYS));
  for (const auto group : syscalls::kAllGroups) filter.allow(group);
  for (const auto names : {kHostsSize, kChooseCpus}) filter.allow(names);
  filter.allow("exit_group ioctl memfd_create mmap mprotect seccomp setsockopt");
  filter.allow("socket socketpair", {is(0, AF_UNIX)});
  allow_file_controls(filter);
  allow_copies_from_files(filter);
  allow_resource_limits(filter);
  if (is_gvisor) {
    filter.allow("accept4 bind connect listen");  // its own control socket
    filter.allow("chroot clone mount pivot_root ptrace sethostname setns umount2 unshare vfork");
  } else {
    allow_threads_and_processes(filter, false);
  }
  return filter.program();
}

Result<std::string> compile_proxy_filter() {
  Filter filter;
  allow_any_service(filter);
  filter.allow(syscalls::kUseOpenSockets);
  filter.allow("access faccessat openat statx uname");  // for the resolver and OpenSSL
  filter.allow("ioctl", {is(1, FIONREAD)});
  filter.allow("dup eventfd2 poll ppoll setsockopt");
  filter.allow("socketpair", {is(0, AF_UNIX)});
  allow_sockets(filter);
  allow_threads_and_processes(filter, false);
  return filter.program();
}

Result<std::string> compile_supervisor_filter(bool checks_leaks) {
  using namespace syscalls;
  Filter filter;
  allow_any_service(filter);
  for (const auto group :
       {kWriteOpenFiles, kLookUpPaths, kChangeFolders, kPipes, kWaitForEvents, kUseOpenSockets}) {
    filter.allow(group);
  }
  filter.allow("fchmod openat sendfile syncfs");
  filter.allow("accept4 setsockopt");
  filter.allow("connect");  // name services such as sssd have sockets
  filter.allow("socket socketpair", {is(0, AF_UNIX)});
  for (const unsigned long request :
       std::initializer_list<unsigned long>{FIONBIO, FIONREAD, TIOCGPTN, TIOCSIG, TIOCSWINSZ,
                                            SECCOMP_IOCTL_NOTIF_RECV, SECCOMP_IOCTL_NOTIF_SEND}) {
    filter.allow("ioctl", {is(1, static_cast<std::uint32_t>(request))});
  }
  if (checks_leaks) {
    filter.allow("clone getdents getppid open prctl prlimit64 ptrace sched_getaffinity sigaltstack wait4");
  } else {
    allow_threads_and_processes(filter, false);
  }
  return filter.program();
}

Result<std::string> compile_loader_filter() {
  Filter filter;
  allow_any_service(filter);
  filter.allow("readlinkat recvmsg sendmsg");
  return filter.program();
}

Result<> apply_filter(std::string_view program) {
  std::vector<sock_filter> instructions(program.size() / sizeof(sock_filter));
  std::memcpy(instructions.data(), program.data(), instructions.size() * sizeof(sock_filter));
  const sock_fprog filter{static_cast<unsigned short>(instructions.size()), instructions.data()};
  TRY(check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter), "apply the seccomp filter"));
  return {};
}

}  // namespace sandboxd
