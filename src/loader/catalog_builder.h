#pragma once

#include <map>
#include <string>
#include <vector>

#include "contract/catalog.h"
#include "image/store.h"
#include "loader/gpu_set.h"

namespace sandboxd::loader {

struct Paths {
  std::string config_file, policy_folder, extra_policy_folder, image_folder, prefix;
};

// Works out the configuration and the policies that are in force, from the operator's files and from what was
// in force before.
class CatalogBuilder {
 public:
  // `state` is what the last loader left, or empty.
  CatalogBuilder(Paths paths, Budget host, const std::string& state);

  // The configuration file, its keys and the policies. If this fails, they all stay as they were.
  Result<> read_files();
  // Looks up each policy's image, and sends the launcher its revisions and the catalog.
  Result<> publish();

 private:
  // Each with whether it is there only for the snapshots that stand on it.
  using MarkedImages = std::vector<std::pair<Image, bool>>;

  struct PolicyFile {
    std::string text, problem;  // one of the two
  };
  // The revision stays the same for as long as all that it is made from does.
  struct InForce {
    std::uint64_t revision = 0;
    std::string text, image_digest;
    std::string stamp;  // of the image's build, and of any runtime or GPUs
  };

  Result<> replace_files();
  [[nodiscard]] Result<std::map<std::string, PolicyFile>> read_policies() const;
  // Where the file cannot be used, the last text that could stays in force.
  Checked<PolicyListing> activate_or_keep(const std::string& name, const PolicyFile& file,
                                          std::vector<std::string>& problems);
  Checked<PolicyListing> activate(const std::string& name, const std::string& text);
  // The images that a writable policy allows, with its own first.
  MarkedImages images_of(const Policy& rules, const Image& own);
  Checked<GpuSet> gpus_of(const Policy& rules);
  [[nodiscard]] std::string state() const;

  Paths paths_;
  Budget host_;
  Catalog::Files files_;
  std::map<std::string, PolicyFile> policy_files_;
  std::map<std::string, InForce> in_force_;
  std::uint64_t last_revision_ = 0;
  // These two once a policy has needed them.
  std::optional<MarkedImages> all_images_;
  std::optional<CdiFiles> cdi_files_;
};

}  // namespace sandboxd::loader
