#include "inside/init/cell_root.h"

#include <algorithm>
#include <array>

#include "base/sys/files.h"
#include "confine/mounts.h"
#include "inside/init/gpu_parts.h"
#include "inside/init/limit_views.h"
#include "inside/init/programs.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

constexpr const char* kHome = "home/sandbox";
constexpr std::array kOwnFolders{"data", "dev", "home", "proc", "sys", "var"};
constexpr std::array<std::pair<const char*, mode_t>, 5> kWritableFolders{
    {{"workspace", 0755}, {kHome, 0755}, {"tmp", 01777}, {"var/tmp", 01777}, {"dev/shm", 01777}}};

std::string in_image(const std::string& path) { return std::string(wire::kImageFolder) + "/" + path; }

std::uint64_t in_whole_pages(std::uint64_t bytes) {
  const auto page = static_cast<std::uint64_t>(::getpagesize());
  return (bytes + page - 1) / page * page;
}

Result<mode_t> type_of(const std::string& path) {
  struct stat status {};
  TRY(check(::lstat(path.c_str(), &status), "stat", path));
  return status.st_mode & S_IFMT;
}

Result<> give_to(uid_t owner, const std::string& path) {
  TRY(check(::lchown(path.c_str(), owner, owner), "chown", path));
  return {};
}

// The mounter has made each of these mount points anew, so no link or file of the image or of a snapshot is
// met.
Result<> attach_writable(const RootShape& shape) {
  constexpr std::uint64_t kMaxSharedMemoryMib = 4096;
  constexpr const char* kSmall = "mode=0755,size=4k,nr_inodes=8192";
  TRY(attach_mount(shape.writable_root, wire::kStagingFolder));
  TRY(check(::chdir(wire::kStagingFolder), "enter", wire::kStagingFolder));
  for (const char* folder : {"data", "volumes"}) {
    if (shape.has_mount_in(folder)) TRY(mount_new("tmpfs", folder, MS_NOSUID | MS_NODEV | MS_NOEXEC, kSmall));
  }
  TRY(mount_cell_devices(shape.gpus));
  const std::uint64_t mib = std::min(shape.disk_mib, kMaxSharedMemoryMib);
  return mount_new("tmpfs", "dev/shm", MS_NOSUID | MS_NODEV,
                   "size=" + std::to_string(mib) + "m,nr_inodes=" + std::to_string(mib * wire::kFilesPerMib));
}

}  // namespace

Result<> cover_root() {
  TRY(check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root"));
  TRY(check(::chroot("."), "enter the new root"));
  return {};
}

bool RootShape::has_mount_in(const std::string& folder) const {
  return std::ranges::any_of(mounts,
                             [&](const auto& mount) { return mount.first.starts_with(folder + "/"); });
}

Result<CellRoot> CellRoot::plan(const RootSwitches& switches) {
  CellRoot root;
  root.native_code_ = switches.native_code;
  root.processor_ = TRY(describe_processor());
  TRY(root.plan_image_folder("",
                             {"data", "dev", "home", "proc", "sys", "tmp", "var", "workspace", ".sandboxd"}));
  if (exists(in_image("var"))) TRY(root.plan_image_folder("var/", {"tmp"}));
  if (exists(in_image(kHome))) TRY(root.plan_home(kHome));
  TRY(root.plan_grants(switches));
  return root;
}

Result<CellRoot> CellRoot::writable() {
  using Use = PathGrant::Use;
  CellRoot root;
  root.processor_ = TRY(describe_processor());
  root.grants_ = {{"/", Use::change}, {"/", Use::run}, {"/dev", Use::read_and_write}};
  return root;
}

Result<> CellRoot::plan_image_folder(const std::string& folder, const std::vector<std::string>& reserved) {
  for (const std::string& name : TRY(list_folder(in_image(folder)))) {
    if (std::ranges::count(reserved, name) > 0) continue;
    const std::string path = folder + name;
    const std::string source = in_image(path);
    const mode_t type = TRY(type_of(source));
    if (type == S_IFLNK) {
      image_entries_.push_back({Entry::Kind::link, path, TRY(read_link(source))});
    } else if (type == S_IFDIR) {
      const auto names = list_folder(source);  // fails for a private one, such as /root
      image_entries_.push_back(
          {names && names->empty() ? Entry::Kind::folder : Entry::Kind::bound_folder, path});
    } else if (type == S_IFREG) {
      image_entries_.push_back({Entry::Kind::bound_file, path});
    }
  }
  return {};
}

// Each job gets its own copy of the image's home, which holds caches such as matplotlib's list of fonts.
Result<> CellRoot::plan_home(const std::string& folder) {
  for (const std::string& name : TRY(list_folder(in_image(folder)))) {
    const std::string path = folder + "/" + name;
    const mode_t type = TRY(type_of(in_image(path)));
    if (type == S_IFDIR) {
      home_entries_.push_back({Entry::Kind::folder, path});
      TRY(plan_home(path));
    } else if (type == S_IFREG) {
      home_entries_.push_back({Entry::Kind::file, path, TRY(read_file(in_image(path), AT_FDCWD, kMiB))});
      own_bytes_ += in_whole_pages(home_entries_.back().content.size());
    }
  }
  return {};
}

Result<> CellRoot::plan_grants(const RootSwitches& switches) {
  using Use = PathGrant::Use;
  // Writing to /proc/self/mem changes code that is mapped read-only.
  grants_ = {{"/", Use::list},
             {"/dev", Use::read_and_write},
             {"/proc", switches.native_code ? Use::read_and_write : Use::read}};
  for (const auto& [path, mode] : kWritableFolders) grants_.push_back({std::string("/") + path, Use::change});
  if (std::ranges::count(switches.programs, "*") > 0) {
    grants_.push_back({"/", Use::run});
    return {};
  }
  for (const char* path : {"/data", "/sys", wire::kRuntimeFolder}) grants_.push_back({path, Use::read});
  for (const Entry& entry : image_entries_) {
    if (entry.kind != Entry::Kind::link) TRY(grant_reading_all_but_programs("/" + entry.path, grants_));
  }
  return grant_programs(switches.interpreter, switches.programs, grants_);
}

std::vector<PathGrant> CellRoot::grants(bool has_volumes) const {
  std::vector<PathGrant> all = grants_;
  if (has_volumes) all.push_back({"/volumes", PathGrant::Use::change});
  return all;
}

Result<> CellRoot::make(const Entry& entry) {
  switch (entry.kind) {
    case Entry::Kind::folder: return make_folders(entry.path);
    case Entry::Kind::file: return write_file(entry.path, entry.content);
    case Entry::Kind::link:
      TRY(check(::symlink(entry.content.c_str(), entry.path.c_str()), "link", entry.path));
      return {};
    case Entry::Kind::bound_folder: TRY(make_folders(entry.path)); break;
    case Entry::Kind::bound_file: TRY(write_file(entry.path, "")); break;
  }
  return bind_mount(in_image(entry.path), entry.path);
}

std::string CellRoot::size_option(std::uint64_t disk_mib) const {
  return "mode=0755,size=" + std::to_string((disk_mib * kMiB) + own_bytes_);
}

std::string CellRoot::files_option(std::uint64_t disk_mib) const {
  const std::uint64_t own_files = 32 + image_entries_.size() + home_entries_.size();
  return ",nr_inodes=" + std::to_string((disk_mib * wire::kFilesPerMib) + own_files);
}

Result<> CellRoot::fill(const RootShape& shape) const {
  for (const char* path : kOwnFolders) TRY(make_folders(path));
  for (const auto& [path, mode] : kWritableFolders) {
    TRY(make_folders(path));
    TRY(check(::chmod(path, mode), "chmod", path));
    TRY(give_to(shape.owner, path));
  }
  for (const Entry& entry : image_entries_) {
    if (!shape.has_mount_in(entry.path)) TRY(make(entry));
  }
  for (const Entry& entry : home_entries_) {
    TRY(make(entry));
    TRY(give_to(shape.owner, entry.path));
  }
  return make_folders(std::string(".") + wire::kRuntimeFolder);
}

Result<> CellRoot::put_together(const RootShape& shape) const {
  TRY(mount_new("tmpfs", wire::kStagingFolder, MS_NOSUID | MS_NODEV | (native_code_ ? 0 : MS_NOEXEC),
                size_option(shape.disk_mib) + files_option(shape.disk_mib)));
  TRY(check(::chdir(wire::kStagingFolder), "enter", wire::kStagingFolder));
  TRY(fill(shape));
  const Fd shared_memory = TRY(copy_mount(TRY(open_folder("dev/shm")).get(), 0));
  TRY(mount_cell_devices(shape.gpus));
  return attach_mount(shared_memory, "dev/shm");
}

Result<> CellRoot::enter(const RootShape& shape) const {
  TRY(shape.writable_root ? attach_writable(shape) : put_together(shape));
  TRY(make_limit_views(".", processor_, shape.limits, shape.inits_group));
  TRY(bind_mount(wire::kRuntimeFolder, std::string(".") + wire::kRuntimeFolder));
  TRY(mount_driver_files(shape.gpus));
  TRY(mount_new("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0600,max=32"));
  // Hiding would also keep root from seeing the processes of the cell's other users.
  const char* hiding = shape.writable_root ? "" : "hidepid=invisible";
  TRY(shape.has_own_processes ? mount_new("proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, hiding)
                              : bind_mount("/proc", "proc"));
  TRY(cover_proc_with_views("."));
  for (const auto& [path, mount] : shape.mounts) {
    TRY(mount_at(path, mount));
    if (!native_code_) TRY(restrict_mount(path, MOUNT_ATTR_NOEXEC));
  }
  return cover_root();
}

}  // namespace sandboxd
