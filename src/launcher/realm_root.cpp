#include "launcher/realm_root.h"

#include <sys/sysmacros.h>

#include <filesystem>

#include "base/sys/files.h"
#include "confine/mounts.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

std::string here(const std::string& path) { return "." + path; }

Result<> make_devices() {
  TRY(make_folders("dev"));
  TRY(mount_new("tmpfs", "dev", MS_NOSUID | MS_NOEXEC, "mode=0755,size=4k,nr_inodes=32"));
  for (const auto& [path, major, minor] : {std::tuple{"dev/null", 1U, 3U},
                                           {"dev/zero", 1U, 5U},
                                           {"dev/full", 1U, 7U},
                                           {"dev/random", 1U, 8U},
                                           {"dev/urandom", 1U, 9U},
                                           {"dev/tty", 5U, 0U}}) {
    TRY(check(::mknod(path, S_IFCHR, makedev(major, minor)), "make", path));
    TRY(check(::chmod(path, 0666), "chmod", path));
  }
  for (const auto& [path, target] : {std::pair{"dev/fd", "/proc/self/fd"},
                                     {"dev/stdin", "/proc/self/fd/0"},
                                     {"dev/stdout", "/proc/self/fd/1"},
                                     {"dev/stderr", "/proc/self/fd/2"},
                                     {"dev/ptmx", "pts/ptmx"}}) {
    TRY(check(::symlink(target, path), "link", path));
  }
  for (const char* path : {"dev/pts", "dev/shm"}) TRY(make_folders(path));
  return restrict_mount("dev", MOUNT_ATTR_RDONLY);
}

}  // namespace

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

Result<> enter_realm_root(const Fd& image_mount, const RuntimeFiles& runtime, uid_t realm_root) {
  constexpr const char* kAnyFolder = "/tmp";
  TRY(make_mounts_private());
  TRY(mount_new("tmpfs", kAnyFolder, MS_NOSUID | MS_NODEV, "mode=0755,size=16m,nr_inodes=256"));
  TRY(check(::chdir(kAnyFolder), "enter", kAnyFolder));
  for (const char* path : {wire::kImageFolder, wire::kStagingFolder, wire::kLayerFolder, "/proc"}) {
    TRY(make_folders(here(path)));
  }
  for (const auto& [name, content] : runtime) {
    const std::filesystem::path path = here(wire::kRuntimeFolder) + "/" + name;
    TRY(make_folders(path.parent_path()));
    TRY(write_file(path, content, path.has_extension() ? 0644 : 0755));
  }
  const std::string bytecode = here(wire::kBytecodeFolder);  // all that the realm can write here
  TRY(make_folders(bytecode));
  TRY(check(::chown(bytecode.c_str(), realm_root, realm_root), "chown", bytecode));
  if (image_mount) TRY(attach_mount(image_mount, here(wire::kImageFolder)));
  TRY(make_devices());
  // The kernel lets a user namespace mount a /proc only where one is mounted already.
  TRY(mount_new("proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, ""));
  return pivot_here();
}

}  // namespace sandboxd
