#include "inside/agent/guest_root.h"

#include <filesystem>

#include "base/sys/files.h"
#include "confine/devices.h"
#include "confine/mounts.h"
#include "inside/init/limit_views.h"

namespace sandboxd {
namespace {

constexpr const char* kTemplatesFolder = "/template";
constexpr const char* kSmall = "mode=0755,size=4096";

// `more` are options that only Linux takes.
Result<> mount_as_able(const char* type, const std::string& target, unsigned long flags,
                       const std::string& options, const std::string& more) {
  const Result<> mounted = mount_new(type, target, flags, options + more);
  return !mounted && mounted.error().code == EINVAL ? mount_new(type, target, flags, options) : mounted;
}

Result<> make_read_only(const std::string& target, unsigned long flags) {
  flags |= MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID;
  TRY(check(::mount(nullptr, target.c_str(), nullptr, flags, nullptr), "make read-only", target));
  return {};
}

// The host's mount is read-only anyway, but a write should say so before it says that it is not permitted.
Result<> bind_read_only(const std::string& source, const std::string& target, unsigned long flags = 0) {
  TRY(bind_mount(source, target));
  return make_read_only(target, flags | MS_NODEV);
}

// In the working directory.
Result<Fd> add_kernels_files(const std::string& processor, const wire::ShownLimits& limits) {
  TRY(make_devices());
  TRY(mount_as_able("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, "",
                    "newinstance,ptmxmode=0666,mode=0600,max=32"));
  TRY(mount_new("proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, ""));
  TRY(make_limit_views(".", processor, limits, 0));
  TRY(cover_proc_with_views("."));
  Fd root = TRY(open_folder("."));
  TRY(check(::chdir("/"), "enter", "/"));
  return root;
}

// Its mount points are the mounter's, as for a native cell.
Result<> enter_writable(std::uint64_t disk_mib) {
  constexpr std::uint64_t kMaxSharedMemoryMib = 4096;
  TRY(check(::chdir(wire::kImageFolder), "enter", wire::kImageFolder));
  TRY(mount_new("tmpfs", "dev", MS_NOSUID | MS_NOEXEC, kSmall));
  TRY(make_folders("dev/shm"));
  return mount_new("tmpfs", "dev/shm", MS_NOSUID | MS_NODEV,
                   "mode=1777,size=" + std::to_string(std::min(disk_mib, kMaxSharedMemoryMib) * kMiB));
}

}  // namespace

Result<GuestRoot> GuestRoot::plan(const CellArguments& cell) {
  GuestRoot root;
  root.processor_ = TRY(describe_processor());
  root.limits_ = cell.template_limits;
  if (cell.users != wire::Users::of_read_only) return root;
  TRY(bind_read_only(wire::kImageFolder, wire::kImageFolder));
  root.read_only_ = TRY(CellRoot::plan(cell.switches));
  return root;
}

// Nothing in a guest can make a device but its agent, so they need no mount of their own.
Result<> GuestRoot::mount_own(const char* folder, std::uint64_t disk_mib, uid_t owner) const {
  if (!read_only_) return enter_writable(disk_mib);
  TRY(mount_as_able("tmpfs", folder, MS_NOSUID, read_only_->size_option(disk_mib),
                    read_only_->files_option(disk_mib)));
  TRY(check(::chdir(folder), "enter", folder));
  return read_only_->fill({.owner = owner});
}

Result<Fd> GuestRoot::make_for_template() const {
  constexpr std::uint64_t kDiskMib = 64;
  TRY(mount_own(kTemplatesFolder, kDiskMib, 0));
  TRY(bind_mount(wire::kRuntimeFolder, std::string(".") + wire::kRuntimeFolder));
  return add_kernels_files(processor_, limits_);
}

Result<Fd> GuestRoot::make_for_cell(const wire::Wake& shape) {
  TRY(mount_own(wire::kStagingFolder, shape.disk_mib, wire::kSandboxUid));
  TRY(bind_read_only(wire::kRuntimeFolder, std::string(".") + wire::kRuntimeFolder));
  const std::string datasets = exists(kSharedFolder) ? std::string(kSharedFolder) + "/data" : "/data";
  if (!list_folder(datasets).value_or(std::vector<std::string>()).empty()) {
    TRY(bind_read_only(datasets, "data", MS_NOEXEC));
  }
  if (exists("/volumes")) {
    TRY(make_folders("volumes"));
    TRY(bind_mount("/volumes", "volumes"));
  }
  limits_.millicpus = shape.cpu_count * 1000;
  return add_kernels_files(processor_, limits_);
}

Result<> GuestRoot::show_limits(std::uint64_t memory_mib, std::uint64_t processes) const {
  const std::string root = read_only_ ? wire::kStagingFolder : wire::kImageFolder;
  TRY(update_limit_views(root, {memory_mib, processes, limits_.millicpus}));
  // Not /dev, since gVisor would then refuse to write to /dev/null.
  return read_only_ ? Result<>{} : make_read_only(root + "/sys", MS_NOEXEC);
}

Result<> GuestRoot::show_packages() {
  if (!exists(kSharedFolder)) return {};
  return bind_mount(std::string(kSharedFolder) + wire::kLayerFolder,
                    std::string(wire::kStagingFolder) + wire::kLayerFolder);
}

Result<> keep_own_copy_of_runtime() {
  TRY(mount_new("tmpfs", kTemplatesFolder, MS_NOSUID | MS_NODEV, "mode=0755"));
  const std::filesystem::path original = wire::kRuntimeFolder;
  std::error_code error;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(original, error)) {
    const std::string copy = kTemplatesFolder / entry.path().lexically_relative(original);
    if (entry.path() == wire::kDriverProgram) continue;
    TRY(entry.is_directory() ? make_folders(copy) : write_file(copy, TRY(read_file(entry.path())), 0755));
  }
  if (error) return fail("copy our files", error.value());
  return bind_mount(kTemplatesFolder, wire::kRuntimeFolder);
}

}  // namespace sandboxd
