#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "contract/image_settings.h"

namespace sandboxd {

// What an archive has that a job will not find in its image.
class Omissions {
 public:
  // From the unpacker's report.
  void add_losses(const Field& losses);
  // From an OCI image's configuration.
  void add_settings(const Field& configuration);
  // The rest is only of read-only cells.
  void add_defaults(const ImageSettings& settings);
  // What a cell has its own of. Call it before any of that is replaced.
  Result<> add_covered(const std::string& root);
  Result<> add_private(const std::string& root);

  // For people.
  [[nodiscard]] std::vector<std::string> lines() const;

 private:
  struct Entries {
    std::uint64_t count = 0;
    std::string example;
  };

  void add_list(const std::string& what, const std::vector<std::string>& names);

  std::map<std::string, Entries> losses_;
  std::vector<std::string> lines_;
};

}  // namespace sandboxd
