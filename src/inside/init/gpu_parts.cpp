#include "inside/init/gpu_parts.h"

#include "base/sys/files.h"
#include "confine/mounts.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

Result<> mount_empty(const std::string& folder) {
  return mount_new("tmpfs", folder, MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0755,size=4k,nr_inodes=4096");
}

Result<> bind_at(const std::string& place, const std::string& source) {
  return mount_at(place, TRY(copy_mount(TRY(open_at(AT_FDCWD, source, O_PATH)).get(), 0)));
}

Result<> link_at(const std::string& place, const std::string& target) {
  TRY(check(::symlink(target.c_str(), place.c_str()), "link", place));
  return {};
}

// Where two parts have the same place, the first stays.
Result<> place_parts(std::uint64_t gpus, const std::string& folder) {
  for (const std::string& item : split(TRY(read_file(wire::kGpuPlacesFile)), '\0')) {
    const std::vector<std::string> lines = split(item, '\n');
    if (lines.size() != 3) return fail("a part of a GPU has a line break in its name");
    const std::string place = "." + lines[1];
    const bool is_wanted =
        (leading_number(lines[0]).value_or(0) & gpus) != 0 && place.starts_with(folder + "/");
    if (!is_wanted || exists(place)) continue;
    TRY(lines[2].starts_with('/') ? bind_at(place, lines[2]) : link_at(place, lines[2]));
  }
  return {};
}

}  // namespace

Result<> mount_cell_devices(std::uint64_t gpus) {
  if (gpus == 0) return bind_mount("/dev", "dev");
  TRY(mount_empty("dev"));
  for (const std::string& name : TRY(list_folder("/dev"))) {
    const std::string source = "/dev/" + name;
    if (const Result<std::string> target = read_link(source)) {
      TRY(link_at("." + source, *target));
    } else {
      TRY(open_folder(source) ? make_folders("." + source) : bind_at("." + source, source));
    }
  }
  TRY(place_parts(gpus, "./dev"));
  return restrict_mount("dev", MOUNT_ATTR_RDONLY);
}

Result<> mount_driver_files(std::uint64_t gpus) {
  if (gpus == 0) return {};
  const std::string folder = std::string(".") + wire::kDriverFolder;
  TRY(mount_empty(folder));
  TRY(place_parts(gpus, folder));
  TRY(restrict_mount(folder, MOUNT_ATTR_RDONLY));
  return place_parts(gpus, "./sys");
}

}  // namespace sandboxd
