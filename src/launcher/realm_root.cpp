#include "launcher/realm_root.h"

#include <sys/sysmacros.h>

#include <filesystem>

#include "base/sys/files.h"
#include "confine/devices.h"
#include "confine/mounts.h"
#include "wire/guest.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

std::string here(const std::string& path) { return "." + path; }

Result<> mount_devices(bool has_kvm) {
  TRY(make_folders("dev"));
  TRY(mount_new("tmpfs", "dev", MS_NOSUID | MS_NOEXEC, "mode=0755,size=4k,nr_inodes=32"));
  TRY(make_devices());
  if (has_kvm) TRY(make_device("dev/kvm", 10, 232));
  return restrict_mount("dev", MOUNT_ATTR_RDONLY);
}

Result<> mount_gpu_parts(const std::vector<GpuPart>& parts) {
  const std::string folder = here(wire::kGpuPartsFolder);
  TRY(make_folders(folder));
  TRY(mount_new("tmpfs", folder, MS_NOSUID | MS_NOEXEC, "mode=0755,size=4k,nr_inodes=4096"));
  for (std::size_t index = 0; const auto& [mount, device] : parts) {
    const std::string path = folder + "/" + std::to_string(index++);
    TRY(mount ? mount_at(path, mount) : make_device(path.c_str(), major(device), minor(device)));
  }
  return restrict_mount(folder, MOUNT_ATTR_RDONLY);
}

}  // namespace

// A socket or FIFO would be a way out, as would a folder that could hold one.
Result<GpuPart> GpuPart::open(const std::string& source) {
  if (!source.starts_with('/')) return GpuPart{.device = leading_number(source).value_or(0)};
  const Fd file = TRY(open_at(AT_FDCWD, source, O_PATH));
  struct stat status {};
  TRY(check(::fstat(file.get(), &status), "stat", source));
  if (!S_ISREG(status.st_mode) && !source.starts_with("/sys/")) return fail(source + " is not a file");
  return GpuPart{TRY(copy_mount(file.get(), kReadOnlyMount))};
}

Result<RuntimeFiles> read_runtime_files(const std::string& folder) {
  RuntimeFiles files;
  for (const std::string& name : TRY(list_folder(folder))) {
    const std::string path = folder + "/" + name;
    if (!open_folder(path)) {
      files[name] = TRY(read_file(path));
      continue;
    }
    for (auto& [inner, content] : TRY(read_runtime_files(path))) {
      files[name + "/" + inner] = std::move(content);
    }
  }
  return files;
}

Result<> enter_realm_root(const RealmRoot& root, uid_t realm_root) {
  constexpr const char* kAnyFolder = "/tmp";
  TRY(make_mounts_private());
  TRY(mount_new("tmpfs", kAnyFolder, MS_NOSUID | MS_NODEV, "mode=0755,size=32m,nr_inodes=256"));
  TRY(check(::chdir(kAnyFolder), "enter", kAnyFolder));
  for (const char* path :
       {wire::kImageFolder, wire::kStagingFolder, wire::kLayerFolder, wire::kPreparedFolder, "/proc"}) {
    TRY(make_folders(here(path)));
  }
  for (const auto& [name, content] : root.files) {
    const std::filesystem::path path = here(wire::kRuntimeFolder) + "/" + name;
    TRY(make_folders(path.parent_path()));
    TRY(write_file(path, content, path.has_extension() ? 0644 : 0755));
  }
  const std::string bytecode = here(wire::kBytecodeFolder);  // all that the realm can write here
  TRY(make_folders(bytecode));
  TRY(check(::chown(bytecode.c_str(), realm_root, realm_root), "chown", bytecode));
  if (root.image_mount) TRY(attach_mount(root.image_mount, here(wire::kImageFolder)));
  if (root.guest_runtime) TRY(mount_at(here(wire::kRuntimePath), root.guest_runtime));
  TRY(mount_devices(root.has_kvm));
  if (!root.gpu_parts.empty()) TRY(mount_gpu_parts(root.gpu_parts));
  // The kernel lets a user namespace mount a /proc only where one is mounted already.
  TRY(mount_new("proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, ""));
  return pivot_here();
}

}  // namespace sandboxd
