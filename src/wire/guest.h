#pragma once

#include <array>
#include <cstdint>

// A guest's runtime is the first process of a cell of namespaces that holds nothing else. Its stdin and
// stdout are the one stream to the agent inside, and the runner's socket leads to the driver that starts it.
namespace sandboxd::wire {

enum class Runtime : std::uint64_t { none, gvisor, kvm, tcg };
inline constexpr std::array kRuntimeNames{"none", "gvisor", "kvm", "tcg"};

inline constexpr const char* kRunscCure =
    "install runsc 2024-07 or later (Debian 12 has it in bookworm-backports), then run `sudo sbx reload`";

// Of gVisor, in a user namespace of its own: those of root in a cell, and DAC_READ_SEARCH, SETPCAP,
// SYS_CHROOT, SYS_PTRACE and SYS_ADMIN, with which it confines itself further.
inline constexpr std::uint32_t kGvisorsCapabilities = 0x802c'05ff;

// What a microVM is given, so that its job can have so much beside the kernel, the agent and the template.
constexpr std::uint64_t vm_memory_mib(std::uint64_t of_job) { return of_job + (of_job / 16) + 256; }
inline constexpr std::uint64_t kGvisorsMaxStackMib = 128;
inline constexpr std::uint64_t kQemusMib = 160;

// In a guest's realm, and at the same paths in each of its cells.
inline constexpr const char* kRuntimePath = "/runtime";      // runsc, or a folder with QEMU and the kernel
inline constexpr const char* kPreparedFolder = "/prepared";  // what the driver makes once for all cells
inline constexpr const char* kDriverProgram = "/.sandboxd/driver";
inline constexpr const char* kAgentProgram = "/.sandboxd/agent";
// In a cell: all the files that its guest is given, laid out as in a realm.
inline constexpr const char* kGuestFolder = "/guest";
// In a snapshot that has memory: gVisor's checkpoint.
inline constexpr const char* kMemoryFolder = "/.sandboxd-memory";

// Supervisor to driver. The last two are answered with a `waiting` frame, or with `setup_failed` and why.
struct DriverOrder {
  enum class Kind : std::uint64_t {
    start,
    start_from_memory,
    save_memory,  // the guest then stands still
    go_on,        // after either of those two; the checkpoint is deleted
  };
  Kind kind{};
  std::uint64_t memory_mib = 0, cpu_count = 0;  // of a start; the first is the job's
};

// The first message to an agent, which answers with a `waiting` frame, or with `setup_failed` and why.
struct Wake {
  std::uint64_t disk_mib = 0, cpu_count = 0;
  std::array<unsigned char, 64> seed{};
};

}  // namespace sandboxd::wire
