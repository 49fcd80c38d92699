#pragma once

#include <array>
#include <string_view>

// The system calls that are allowed whatever their arguments, in groups named for what they are for. A name
// that an architecture lacks is left out there, and one that none has is an error. seccomp.cpp has the calls
// whose arguments are checked.
namespace sandboxd::syscalls {

constexpr std::string_view kReadOpenFiles = "close fstat getdents64 lseek pread64 read readv";
constexpr std::string_view kWriteOpenFiles = "fdatasync fsync ftruncate pwrite64 write writev";
constexpr std::string_view kTuneFileAccess =
    "close_range copy_file_range dup dup2 dup3 fadvise64 fallocate flock getdents preadv preadv2 "
    "pwritev pwritev2 readahead sync_file_range tee";
constexpr std::string_view kLookUpPaths =
    "access faccessat faccessat2 fstatfs lstat newfstatat readlink readlinkat stat statfs statx";
constexpr std::string_view kOpenPaths = "creat open openat openat2";
constexpr std::string_view kChangeFolders = "mkdir mkdirat rename renameat renameat2 rmdir unlink unlinkat";
constexpr std::string_view kMakeLinksAndNodes = "link linkat mknod mknodat symlink symlinkat";
constexpr std::string_view kChangeFileDetails =
    "chmod chown fchmod fchmodat fchmodat2 fchown fchownat futimesat lchown truncate umask utime "
    "utimensat utimes";
constexpr std::string_view kExtendedAttributes =
    "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr "
    "lsetxattr removexattr setxattr";
constexpr std::string_view kWorkingFolder = "chdir fchdir getcwd";
constexpr std::string_view kPipes = "pipe pipe2";
constexpr std::string_view kWatchFiles = "inotify_add_watch inotify_init inotify_init1 inotify_rm_watch";

constexpr std::string_view kMemory =
    "brk madvise membarrier mincore mlock mlock2 mlockall mremap msync munlock munlockall munmap";
constexpr std::string_view kWaitForEvents =
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 pause "
    "poll ppoll pselect6 select";
constexpr std::string_view kTime =
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer time "
    "timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create "
    "timerfd_gettime timerfd_settime times";
// What libc needs of any program, even to abort.
constexpr std::string_view kRunThreads =
    "exit futex getpid getrandom gettid restart_syscall rseq rt_sigaction rt_sigprocmask rt_sigreturn "
    "sched_yield set_robust_list tgkill";
constexpr std::string_view kSignals =
    "kill pidfd_open pidfd_send_signal rt_sigpending rt_sigqueueinfo rt_sigsuspend rt_sigtimedwait "
    "rt_tgsigqueueinfo sigaltstack signalfd signalfd4 tkill";
constexpr std::string_view kRunPrograms =
    "arch_prctl execve execveat futex_waitv prctl set_tid_address wait4 waitid";
constexpr std::string_view kAskOwnIds = "getegid geteuid getgid getuid";
constexpr std::string_view kAskAboutSelf =
    "capget getcpu getgroups getpgid getpgrp getppid getresgid getresuid getrlimit getrusage getsid "
    "uname";
constexpr std::string_view kChangeOwnIds =
    "setfsgid setfsuid setgid setgroups setpgid setregid setresgid setresuid setreuid setsid setuid";
constexpr std::string_view kRestrictSelf =
    "capset landlock_add_rule landlock_create_ruleset landlock_restrict_self";
constexpr std::string_view kScheduling =
    "getpriority ioprio_get sched_get_priority_max sched_get_priority_min "
    "sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_setattr sched_setparam sched_setscheduler setpriority";
constexpr std::string_view kOwnIpc =
    "msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmctl shmdt shmget";
// Also for socket pairs, which asyncio needs under every policy.
constexpr std::string_view kUseOpenSockets =
    "getpeername getsockname getsockopt recvfrom recvmmsg recvmsg sendmmsg sendmsg sendto shutdown";

// A job has them all.
constexpr std::array kAllGroups{kReadOpenFiles,
                                kWriteOpenFiles,
                                kTuneFileAccess,
                                kLookUpPaths,
                                kOpenPaths,
                                kChangeFolders,
                                kMakeLinksAndNodes,
                                kChangeFileDetails,
                                kExtendedAttributes,
                                kWorkingFolder,
                                kPipes,
                                kWatchFiles,
                                kMemory,
                                kWaitForEvents,
                                kTime,
                                kRunThreads,
                                kSignals,
                                kRunPrograms,
                                kAskOwnIds,
                                kAskAboutSelf,
                                kChangeOwnIds,
                                kRestrictSelf,
                                kScheduling,
                                kOwnIpc,
                                kUseOpenSockets};

}  // namespace sandboxd::syscalls
