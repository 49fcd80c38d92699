#include "inside/agent/vm_boot.h"

#include <linux/random.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <thread>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/loopback.h"
#include "confine/mounts.h"
#include "inside/agent/guest_root.h"

namespace sandboxd {
namespace {

// Their names give their order.
Result<> load_modules(const std::string& folder) {
  for (const std::string& name : TRY(list_folder(folder))) {
    const Fd module = TRY(open_at(AT_FDCWD, folder + "/" + name, O_RDONLY));
    TRY(check(::syscall(SYS_finit_module, module.get(), "", 0), "load", name));
  }
  return remove_tree(folder);
}

// It appears a moment after its driver, and is hung up until QEMU has said that its own end is there.
Result<Fd> open_stream() {
  for (int tries = 0; tries < 30'000; ++tries) {
    const std::vector<std::string> devices = TRY(list_folder("/dev"));
    const auto port =
        std::ranges::find_if(devices, [](const std::string& name) { return name.starts_with("vport"); });
    Result<Fd> stream = port != devices.end() ? open_at(AT_FDCWD, "/dev/" + *port, O_RDWR) : fail("none yet");
    if (stream) {
      while (has_hung_up(stream->get())) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      return stream;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return fail("find the stream to the supervisor");
}

Result<> mount_files() {
  constexpr unsigned long kFlags = MS_RDONLY | MS_NOSUID | MS_NODEV;
  for (const char* folder : {wire::kImageFolder, wire::kStagingFolder, "/template", "/proc", "/cgroup"}) {
    TRY(make_folders(folder));
  }
  TRY(check(::mount("/dev/vda", wire::kImageFolder, "ext4", kFlags, nullptr), "mount the image"));
  if (!exists("/modules-9p")) return {};
  TRY(load_modules("/modules-9p"));
  TRY(make_folders(kSharedFolder));
  TRY(check(::mount("files", kSharedFolder, "9p", kFlags,
                    "trans=virtio,version=9p2000.L,msize=512000,cache=loose,access=any"),
            "mount the host's files"));
  return {};
}

Result<> become_agent() {
  constexpr std::string_view kHost = "sandbox";
  TRY(mount_new("proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, ""));
  TRY(check(::sethostname(kHost.data(), kHost.size()), "sethostname"));
  TRY(bring_up_loopback());
  std::vector<std::string> command = split(TRY(read_file("/arguments")), '\0');
  command.insert(command.begin(), {wire::kAgentProgram, "vm"});
  const std::vector<std::string> variables = split(TRY(read_file("/variables")), '\0');
  return std::unexpected(execute(command, &variables));
}

}  // namespace

Result<> boot_vm() {
  TRY(make_folders("/dev"));
  TRY(mount_new("devtmpfs", "/dev", MS_NOSUID | MS_NOEXEC, ""));
  TRY(load_modules("/modules"));
  const int stream = TRY(open_stream()).release();
  TRY(keep_only_fds({stream, stream, TRY(open_at(AT_FDCWD, "/dev/null", O_WRONLY)).release()}));
  TRY(mount_files());
  TRY(wait_for(TRY(start_process(CLONE_NEWPID, [] { return become_agent() ? 0 : 1; }))));
  return {};
}

Result<> seed_kernel(const wire::Wake& wake) {
  const struct {
    int bits, bytes;
    decltype(wake.seed) seed;
  } entropy{8 * sizeof wake.seed, sizeof wake.seed, wake.seed};
  const Fd pool = TRY(open_at(AT_FDCWD, "/dev/urandom", O_WRONLY));
  TRY(check(::ioctl(pool.get(), RNDADDENTROPY, &entropy), "seed the kernel"));
  TRY(check(::ioctl(pool.get(), RNDRESEEDCRNG), "reseed the kernel's generator"));
  return {};
}

Result<> set_clock(std::int64_t realtime_ns) {
  constexpr std::int64_t kSecond = 1'000'000'000;
  const timespec now{realtime_ns / kSecond, realtime_ns % kSecond};
  TRY(check(::clock_settime(CLOCK_REALTIME, &now), "set the clock"));
  return {};
}

}  // namespace sandboxd
