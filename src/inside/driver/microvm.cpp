#include <sys/stat.h>

#ifdef __x86_64__
#include <x86intrin.h>
#endif

#include <chrono>
#include <thread>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "inside/driver/guest.h"
#include "inside/driver/initramfs.h"
#include "wire/realm.h"

namespace sandboxd::driver {
namespace {

std::string of_runtime(const std::string& name) { return std::string(wire::kRuntimePath) + "/" + name; }

std::string nul_separated(const std::vector<std::string>& items) {
  std::string list;
  for (const std::string& item : items) list += item + '\0';
  return list;
}

// A guest that measures this for itself hangs if the host is busy meanwhile.
std::uint64_t measure_tsc_khz() {
#ifdef __x86_64__
  // The pair of readings that lie closest together, of a few.
  const auto read_both = [] {
    std::pair<std::int64_t, std::uint64_t> best;
    for (std::uint64_t tries = 0, least = UINT64_MAX; tries < 16; ++tries) {
      const std::uint64_t before = __rdtsc();
      const std::int64_t ns = wire::monotonic_ns();
      const std::uint64_t span = __rdtsc() - before;
      if (span < least) best = {ns, before};
      least = std::min(least, span);
    }
    return best;
  };
  const auto [first_ns, first_ticks] = read_both();
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const auto [last_ns, last_ticks] = read_both();
  return (last_ticks - first_ticks) * 1'000'000 / static_cast<std::uint64_t>(last_ns - first_ns);
#else
  return 0;
#endif
}

}  // namespace

Result<> prepare_microvm(const Guest& guest, const std::vector<std::string>& variables) {
  Initramfs files;
  TRY(files.copy(wire::kRuntimeFolder, wire::kRuntimeFolder));
  TRY(files.copy(of_runtime("modules"), "/modules"));
  if (guest.may_have_files) TRY(files.copy(of_runtime("modules-9p"), "/modules-9p"));
  files.add("/arguments", S_IFREG | 0600, nul_separated(guest.cell_arguments));
  files.add("/variables", S_IFREG | 0600, nul_separated(variables));
  TRY(write_file(prepared("initramfs"), files.finish()));
  return write_file(
      prepared("command-line"),
      "panic=-1 reboot=t quiet loglevel=0 no_timer_check tsc=reliable cryptomgr.notests tsc_early_khz=" +
          std::to_string(measure_tsc_khz()) + " rdinit=" + wire::kAgentProgram + " -- boot");
}

Result<> run_microvm(const Guest& guest, const wire::DriverOrder& start) {
  const bool has_kvm = guest.runtime == wire::Runtime::kvm;
  std::vector<std::string> command{
      of_runtime("lib/ld.so"), "--library-path",  of_runtime("lib"), of_runtime("qemu"),
      "-nodefaults",           "-no-user-config", "-no-reboot"};
  const auto add = [&](const char* option, const std::string& value) {
    command.insert(command.end(), {option, value});
  };
  add("-accel", has_kvm ? "kvm" : "tcg,tb-size=64");
  add("-cpu", has_kvm ? "host" : "max");
  // Debian's kernel finds the devices only through ACPI.
  add("-M", "microvm,acpi=on,pit=off,pic=off,rtc=on,isa-serial=off,pcie=off,usb=off,x-option-roms=on");
  add("-m", std::to_string(wire::vm_memory_mib(start.memory_mib)));
  add("-smp", std::to_string(start.cpu_count));
  add("-display", "none");
  add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
  add("-L", of_runtime("firmware"));
  add("-kernel", of_runtime("kernel"));
  add("-initrd", prepared("initramfs"));
  add("-append", TRY(read_file(prepared("command-line"))));
  add("-drive", std::string("if=none,id=image,format=raw,readonly=on,file.locking=off,file=") +
                    wire::kGuestFolder + wire::kImageFolder + "/disk");
  add("-device", "virtio-blk-device,drive=image");
  add("-chardev", "stdio,id=stream,signal=off");
  add("-device", "virtio-serial-device,max_ports=2");
  add("-device", "virtserialport,chardev=stream,nr=1");
  if (guest.may_have_files) {
    add("-fsdev", std::string("local,id=files,security_model=none,readonly=on,multidevs=remap,path=") +
                      wire::kGuestFolder);
    add("-device", "virtio-9p-device,fsdev=files,mount_tag=files");
  }
  const std::vector<std::string> variables{"QEMU_MODULE_DIR=" + of_runtime("lib")};
  return std::unexpected(execute(command, &variables));
}

}  // namespace sandboxd::driver
