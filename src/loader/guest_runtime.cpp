#include "loader/guest_runtime.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "confine/trusted.h"
#include "image/microvm.h"
#include "loader/launcher_link.h"

namespace sandboxd::loader {
namespace {

Checked<std::string> stamp_of(const std::string& path, const std::string& if_missing) {
  const Result<Fd> file = open_by_launcher(path);
  struct stat status {};
  if (!file || ::fstat(file->get(), &status) != 0) return refuse(Cause::runtime_missing, if_missing);
  if (const auto trusted = check_trusted(file->get(), path); !trusted) {
    return refuse(Cause::policy_broken, trusted.error().message);
  }
  return " " + std::to_string(status.st_ino) + "." + std::to_string(status.st_ctim.tv_sec);
}

// Some hosts have the device, but a CPU that cannot serve it.
bool has_kvm() {
#ifdef __x86_64__
  constexpr unsigned kVmx = 1U << 5U;
  constexpr unsigned kSvm = 1U << 2U;
  const auto has_feature = [](unsigned leaf, unsigned bit) {
    unsigned ignored = 0;
    unsigned features = 0;
    return __get_cpuid(leaf, &ignored, &ignored, &features, &ignored) != 0 && (features & bit) != 0;
  };
  if (!has_feature(1, kVmx) && !has_feature(0x8000'0001, kSvm)) return false;
#endif
  const Result<Fd> device = open_by_launcher("/dev/kvm", true);
  struct stat status {};
  return device && ::fstat(device->get(), &status) == 0 && status.st_rdev == makedev(10, 232);
}

// Its version is checked when it first runs.
Checked<GuestRuntime> find_runsc() {
  const char* local = "/usr/local/bin/runsc";
  const std::string path = open_by_launcher(local) ? local : "/usr/bin/runsc";
  return GuestRuntime{wire::Runtime::gvisor,
                      path,
                      {},
                      TRY(stamp_of(path, std::string("gVisor is not installed; ") + wire::kRunscCure))};
}

}  // namespace

Checked<GuestRuntime> GuestRuntime::find(Isolation tier, bool emulates, const std::string& image_store,
                                         const Image& image) {
  if (tier == Isolation::namespaces) return GuestRuntime{};
  if (tier == Isolation::gvisor) return find_runsc();
  if (!emulates && !has_kvm()) {
    return refuse(
        Cause::runtime_missing,
        "this host has no KVM, which a microvm needs; turn on hardware virtualization, or use gvisor");
  }
  GuestRuntime runtime{emulates ? wire::Runtime::tcg : wire::Runtime::kvm,
                       image_store + "/" + kMicrovmRuntimeFolder, image.folder + "/" + kMicrovmDiskFolder,
                       emulates ? "emulated" : ""};
  const std::string cure = " is not prepared for a microvm; run: sudo sbx microvm prepare";
  runtime.stamp += TRY(stamp_of(runtime.path, "this host" + cure));
  runtime.stamp += TRY(stamp_of(runtime.disk_folder, "its image" + cure));
  return runtime;
}

}  // namespace sandboxd::loader
