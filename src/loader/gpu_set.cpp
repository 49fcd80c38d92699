#include "loader/gpu_set.h"

#include <algorithm>
#include <filesystem>

#include "base/codec/json.h"
#include "base/sys/files.h"
#include "contract/globs.h"
#include "loader/launcher_link.h"
#include "loader/soname.h"
#include "wire/realm.h"

namespace sandboxd::loader {
namespace {

using Path = std::filesystem::path;

// A driver's node, and what its libraries read. CDI files leave that out, since containers have all of /sys.
constexpr std::array<std::pair<std::string_view, const char*>, 6> kReadFromSys{
    {{"/dev/nvidiactl", "/sys/module/nvidia"},
     {"/dev/nvidiactl", "/sys/module/nvidia_uvm"},
     {"/dev/nvidiactl", "/sys/devices/system/node"},
     {"/dev/nvidiactl", "/sys/devices/system/memory/block_size_bytes"},
     {"/dev/nvidiactl", "/sys/devices/system/memory/auto_online_blocks"},
     {"/dev/kfd", "/sys/devices/virtual/kfd/kfd/topology"}}};

// Whoever opens one first may set the host's displays, and computing needs none.
bool is_for_displays(const CdiEdits::Part& node) {
  return node.path.starts_with("/dev/dri/card") || node.path == "/dev/nvidia-modeset";
}

// Without opening it, which a device would notice.
Result<struct stat> status_behind_links(Path path) {
  constexpr int kMaxLinks = 8;
  for (int links = 0; links <= kMaxLinks; ++links) {
    const Fd file = TRY(open_by_launcher(path, true));
    struct stat status {};
    TRY(check(::fstat(file.get(), &status), "stat", path.string()));
    if (!S_ISLNK(status.st_mode)) return status;
    path = path.parent_path() / TRY(read_link("", file.get()));
  }
  return fail("follow " + path.string(), ELOOP);
}

// Something in a cell, and what it is made from.
struct Place {
  bool is_link = false;  // first, so that a file sorts ahead of a link of its name
  std::string path;
  std::string source;  // a path of the host, a device's number, or a link's target
  std::string stamp;

  auto operator<=>(const Place&) const = default;
};
using Places = std::vector<Place>;

Result<std::uint64_t> number_of(const CdiEdits::Part& node) {
  if (node.device) return *node.device;
  const struct stat status = TRY(status_behind_links(node.host_path));
  if (!S_ISCHR(status.st_mode)) return fail(node.host_path + " is not a character device");
  return status.st_rdev;
}

// With the links that ldconfig would make, and the one that a linker looks for.
Result<Places> places_of_library(const CdiEdits::Part& mount, const std::string& stamp) {
  const Result<std::string> soname = read_soname(TRY(open_by_launcher(mount.host_path)));
  if (!soname) return Places{};
  const std::string folder = std::string(wire::kDriverFolder) + "/lib/";
  const std::string name = Path(mount.path).filename();
  Places places{{false, folder + name, mount.host_path, stamp}};
  for (const std::string& link : {*soname, name.substr(0, name.find(".so")) + ".so"}) {
    if (!link.empty() && !link.contains('/')) places.push_back({true, folder + link, name});
  }
  return places;
}

// Only libraries, programs and parts of /sys are taken. A socket would be a way out, and firmware is of no
// use.
Result<Places> places_of_mount(const CdiEdits::Part& mount) {
  const Path path = mount.path;
  if (mount.path.starts_with("/sys/") && mount.host_path.starts_with("/sys/")) {
    TRY(status_behind_links(mount.host_path));
    return Places{{false, mount.path, mount.host_path}};
  }
  const bool is_program = path.parent_path().string().ends_with("bin");
  if (!is_program && !path.filename().string().contains(".so")) return Places{};
  const struct stat status = TRY(status_behind_links(mount.host_path));
  if (!S_ISREG(status.st_mode)) return Places{};
  const std::string stamp = std::to_string(status.st_ino) + " " + std::to_string(status.st_mtime);
  if (!is_program) return places_of_library(mount, stamp);
  return Places{{false, Path(wire::kDriverFolder) / "bin" / path.filename(), mount.host_path, stamp}};
}

class GpuFinder {
 public:
  // One that is another name for an earlier one, or for several, is left out.
  Result<> add(const CdiDevice& device) {
    Gpu gpu{.name = device.name, .variables = device.own.variables};
    gpu.variables.insert(device.common.variables.begin(), device.common.variables.end());
    for (const CdiEdits::Part& node : device.own.nodes) {
      gpu.nodes.insert(TRY(number_of(node)));
      gpu.is_mig = gpu.is_mig || node.path.starts_with("/dev/nvidia-caps/");
    }
    if (gpu.nodes.empty()) return fail("it has no device node of its own");
    if (std::ranges::any_of(gpus_, std::bind_front(&Gpu::overlaps, gpu))) return {};
    if (gpus_.size() == wire::kMaxGpus) return fail("a policy can have only 64 GPUs");
    Places places;
    for (const CdiEdits* edits : {&device.own, &device.common}) TRY(add_places(*edits, places));
    for (const Place& place : places) masks_[place] |= std::uint64_t{1} << gpus_.size();
    gpus_.push_back(std::move(gpu));
    return {};
  }

  [[nodiscard]] GpuSet finish() const {
    GpuSet set{.gpus = gpus_};
    for (std::size_t number = 0; const auto& [place, mask] : masks_) {
      const std::string in_realm = std::string(wire::kGpuPartsFolder) + "/" + std::to_string(number++);
      set.places +=
          std::to_string(mask) + '\n' + place.path + '\n' + (place.is_link ? place.source : in_realm) + '\0';
      if (!place.is_link) set.parts += place.source + '\0';
      set.stamp += place.stamp;
    }
    for (const Gpu& gpu : gpus_) set.stamp += gpu.name + to_text(gpu.variables);
    set.stamp += set.places + set.parts;
    return set;
  }

 private:
  Result<> add_places(const CdiEdits& edits, Places& places) {
    for (const CdiEdits::Part& node : edits.nodes) {
      if (is_for_displays(node)) continue;
      places.push_back({false, node.path, std::to_string(TRY(number_of(node)))});
      for (const auto& [reader, path] : kReadFromSys) {
        if (node.path == reader) std::ignore = add_mount({path, path}, places);  // if the host has it
      }
    }
    for (const CdiEdits::Part& mount : edits.mounts) TRY(add_mount(mount, places));
    return {};
  }

  // All devices of a file have the same libraries.
  Result<> add_mount(const CdiEdits::Part& mount, Places& places) {
    const std::pair key{mount.path, mount.host_path};
    if (!known_.contains(key)) {
      Places found = TRY(places_of_mount(mount));
      known_[key] = std::move(found);
    }
    std::ranges::copy(known_[key], std::back_inserter(places));
    return {};
  }

  std::vector<Gpu> gpus_;
  std::map<Place, std::uint64_t> masks_;  // of the GPUs that each is for
  std::map<std::pair<std::string, std::string>, Places> known_;
};

}  // namespace

GpuSet GpuSet::find(const GpuRules& rules, const CdiFiles& files) {
  std::vector<const CdiDevice*> allowed;
  // "all" comes last, so it is one GPU only to a policy that allows none of its parts.
  for (const bool is_all : {false, true}) {
    for (const CdiDevice& device : files.devices) {
      if (device.name.ends_with("=all") == is_all && matches_any(rules.allow, device.name)) {
        allowed.push_back(&device);
      }
    }
  }
  GpuFinder finder;
  std::string problem = files.problem;
  if (allowed.empty() && problem.empty()) {
    problem =
        "no device of the CDI files matches gpus.allow; for NVIDIA's, run: sudo nvidia-ctk cdi generate "
        "--output=/etc/cdi/nvidia.yaml";
  }
  for (const CdiDevice* device : allowed) {
    if (const Result<> added = finder.add(*device); !added) {
      problem = device->name + ": " + added.error().message + "; make its CDI file again";
    }
  }
  GpuSet set = finder.finish();
  if (!problem.empty()) set.problem = problem + ", then run `sudo sbx reload`";
  return set;
}

}  // namespace sandboxd::loader
