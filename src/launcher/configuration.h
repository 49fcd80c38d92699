#pragma once

#include <map>
#include <memory>
#include <string>

#include "contract/catalog.h"
#include "image/store.h"
#include "launcher/options.h"

namespace sandboxd {

// A policy and its image at one moment: all that a realm is made from.
struct Revision {
  std::string name, text;
  Policy rules;
  Image image;
};

// Reads the operator's files. Everything that the launcher mounts or runs comes from here.
class Configuration {
 public:
  Configuration(Options options, Budget host) : options_(std::move(options)), host_(host) {}

  // The configuration file, its keys and the policies. If this fails, they all stay as they were.
  Result<> read_files();
  // Looks up each policy's image, and gives the catalog for the supervisor.
  std::string list();
  // Recent revisions stay, for jobs that were accepted before a reload.
  [[nodiscard]] std::shared_ptr<const Revision> find(std::uint64_t revision) const;
  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const std::string& config_text() const { return files_.config; }

 private:
  Result<> replace_files();
  // Where the text cannot be used, the last one that could stays in force.
  Result<PolicyListing> activate_or_keep(const std::string& name, const Result<std::string>& text,
                                         std::vector<std::string>& problems);
  Result<PolicyListing> activate(const std::string& name, const Result<std::string>& text);

  Options options_;
  Budget host_;
  Config config_;
  Catalog::Files files_;
  std::map<std::string, Result<std::string>> policy_texts_;
  std::map<std::string, std::string> texts_in_force_;
  std::map<std::uint64_t, std::shared_ptr<const Revision>> revisions_;
  std::map<std::string, std::uint64_t> current_;
  std::uint64_t last_revision_ = 0;
};

}  // namespace sandboxd
