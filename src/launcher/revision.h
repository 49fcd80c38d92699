#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/sys/packet.h"
#include "wire/loader.h"

namespace sandboxd {

// A dataset, or a folder within it, that a cell is to have.
struct DatasetPart {
  std::string name, host_path;
  std::vector<std::string> folders;  // on the way down from `host_path`
};

// A policy and its image at one moment, as the loader has compiled them. All that the supervisor asks for is
// held against this, so even one that has been taken over gets no more than the policy allows.
struct Revision {
  wire::RevisionLimits limits;
  Fd image;  // its folder, which keeps the files on disk even if the image is removed
  std::string filter, warm_up, gpu_places, runtime_path;
  std::string policy_text;                                     // for the proxy; the launcher does not read it
  std::vector<std::string> gpu_parts, arguments, environment;  // the last two are the cell maker's
  std::map<std::string, std::string> datasets, secrets;        // the host's path for each name
  std::map<std::string, std::string> images;   // for each digest that a writable cell may have
  std::map<std::string, std::string> volumes;  // the MiB of each

  static Result<Revision> from_report(const wire::RevisionLimits& limits, const Packet& report);

  Result<> check_limits(const wire::CgroupLimits& asked, std::uint64_t disk_mib, std::uint64_t gpus) const;
  // `asked` is "name" or "name/part".
  Result<DatasetPart> find_dataset(const std::string& asked) const;
  Result<> check_layer(const std::string& key) const;
  Result<Fd> open_image(const std::string& digest) const;
  [[nodiscard]] bool is_writable() const { return limits.users != wire::Users::of_read_only; }
  [[nodiscard]] bool is_gvisor() const { return limits.runtime == wire::Runtime::gvisor; }
  [[nodiscard]] bool has_uid_ranges() const { return is_writable() || is_gvisor(); }
  [[nodiscard]] bool has_root() const { return limits.users == wire::Users::any; }
};

}  // namespace sandboxd
