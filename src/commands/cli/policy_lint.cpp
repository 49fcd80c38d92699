#include <filesystem>

#include "base/sys/files.h"
#include "commands/cli/operator_commands.h"
#include "commands/common/terminal.h"
#include "confine/trusted.h"
#include "contract/globs.h"
#include "contract/keyring.h"
#include "contract/policy.h"
#include "contract/policy_folders.h"

namespace sandboxd::cli {
namespace {

Result<std::string> read_as_daemon(const std::string& path, bool is_secret = false) {
  return read_trusted(TRY(open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK)), path, is_secret);
}

void add_doubts_about(const NetworkRules& network, std::vector<std::string>& doubts) {
  for (const std::string& destination : texts_of(network.allow)) {
    if (destination.starts_with("*:")) {
      doubts.push_back("/network/allow has " + destination +
                       ", so a job can send what it holds to any public host");
    }
  }
  for (const Destination& destination : network.allow) {
    const auto address = destination.address();
    const bool is_private = address ? !address->is_public() : destination.host == "localhost";
    if (is_private && !covers(network.allow_private, destination)) {
      doubts.push_back("/network/allow has " + destination.text() +
                       ", which is not a public address, so no job can reach it; move it to allow_private");
    }
  }
}

void add_doubts_about_environments(const Policy& policy, std::vector<std::string>& doubts) {
  if (policy.has_any_user && !policy.callers && !policy.requires_signature) {
    doubts.emplace_back("/callers is missing, so whoever can reach the socket can be root in a cell");
  }
}

std::vector<std::string> doubts_about(const Policy& policy) {
  std::vector<std::string> doubts;
  const auto approves = [&](const char* name) { return std::ranges::count(policy.approve, name) > 0; };
  const bool has_network = !policy.network.allow.empty() || !policy.network.allow_private.empty();
  const bool is_guarded = policy.max_classification > Classification::internal;
  if (policy.owner.empty()) doubts.emplace_back("/owner is missing, so nobody answers for this policy");
  add_doubts_about(policy.network, doubts);
  if (!policy.callers && (!policy.secrets.empty() || (is_guarded && !policy.datasets.empty())) &&
      !policy.requires_signature) {
    doubts.emplace_back(
        "/callers is missing, so whoever can reach the socket can use its secrets and datasets");
  }
  add_doubts_about_environments(policy, doubts);
  for (const auto& [name, dataset] : policy.datasets) {
    if (dataset.classification > policy.max_classification) {
      doubts.push_back("/datasets/" + name + " is above max_classification, so no job can have it");
    } else if (dataset.classification == Classification::confidential && has_network && !approves("run") &&
               !approves("network") && !approves("datasets")) {
      doubts.push_back("/datasets/" + name +
                       " is confidential, and a job can have it together with a network, unapproved");
    }
    if (!exists(dataset.path)) doubts.push_back("/datasets/" + name + "/path is not on this host");
  }
  for (const auto& [name, is_offered] : {std::pair{"network", has_network},
                                         {"secrets", !policy.secrets.empty()},
                                         {"packages", !policy.packages.allow.empty()},
                                         {"datasets", !policy.datasets.empty()},
                                         {"volumes", !policy.volumes.empty()},
                                         {"gpus", policy.gpus.has_value()}}) {
    if (approves(name) && !is_offered) {
      doubts.push_back(std::string("/approve lists ") + name + ", which this policy gives no job");
    }
  }
  return doubts;
}

class Linter {
 public:
  // A policy may extend one in those folders, or one beside it.
  explicit Linter(std::vector<std::string> usual_folders) : usual_folders_(std::move(usual_folders)) {}

  // Ahead of the policies.
  void read_config(const std::string& path) {
    ++files_;
    const auto text = read(path);
    if (!text) return error(path, text.error().message);
    const auto config = parse_config(*text, {1, kKiB});
    if (!config) return error(path, config.error().message);
    const auto keys = Keyring::load(*config, read_as_daemon);
    if (!keys) error(path, keys.error().message);
    config_ = *config;
  }

  void read_policy(const std::string& path) {
    ++files_;
    PolicyFolders bases{usual_folders_, [this](const std::string& file) { return read(file); }};
    const std::string own_folder = std::filesystem::path(path).parent_path();
    if (std::ranges::count(usual_folders_, own_folder) == 0) bases.folders.push_back(own_folder);
    const auto text = bases.read_policy(path);
    if (!text) return error(path, text.error().message);
    const auto policy = parse_policy(*text);
    if (!policy) return error(path, policy.error().message);
    for (const std::string& doubt : doubts_about(*policy)) warn(path, doubt);
    if (policy->base.empty() && text->contains(R"("...")")) {
      warn(path, R"(a list has "...", which means nothing without /extends)");
    }
    const std::string name = std::filesystem::path(path).stem();
    const auto signs_for_it = [&](const auto& key) { return matches_any(key.second.policies, name); };
    if (policy->requires_signature && config_ && std::ranges::none_of(config_->trusted_keys, signs_for_it)) {
      warn(path,
           "/require_signature is true, but none of the configuration's trusted_keys lists this policy");
    }
  }

  Result<int> report() {
    lines_.push_back("files: " + std::to_string(files_) + ", errors: " + std::to_string(errors_) +
                     ", warnings: " + std::to_string(lines_.size() - errors_));
    for (const std::string& line : lines_) TRY(print_line(printable(line)));
    return errors_ > 0 ? 1 : 0;
  }

 private:
  Result<std::string> read(const std::string& path) {
    std::string text = TRY(read_file(path, AT_FDCWD, kMiB));
    // It may be a draft that is not in place yet.
    if (const auto trusted = read_as_daemon(path); !trusted) {
      warn(path, "the daemon would not take it: " + trusted.error().message);
    }
    return text;
  }

  void warn(const std::string& path, const std::string& text) {
    lines_.push_back(path + ": warning: " + text);
  }

  void error(const std::string& path, const std::string& text) {
    lines_.push_back(path + ": error: " + text.substr(text.starts_with(path + ": ") ? path.size() + 2 : 0));
    ++errors_;
  }

  std::vector<std::string> usual_folders_;
  std::optional<Config> config_;
  std::vector<std::string> lines_;
  std::size_t files_ = 0, errors_ = 0;
};

}  // namespace

Result<int> lint_policies(std::vector<std::string> paths, const std::string& config_file) {
  const auto usual =
      choose_policy_folders("", "", TRY(install_prefix()), [](const char* path) { return exists(path); });
  Linter linter(usual);
  if (!config_file.empty() || (paths.empty() && exists(kDefaultConfigFile))) {
    linter.read_config(config_file.empty() ? kDefaultConfigFile : config_file);
  }
  if (paths.empty()) paths = usual;
  for (const std::string& path : paths) {
    const auto names = list_folder(path);
    if (!names) linter.read_policy(path);
    for (const std::string& name : names.value_or(std::vector<std::string>{})) {
      if (!name.starts_with('.') && name.ends_with(".json")) {
        linter.read_policy(std::filesystem::path(path) / name);
      }
    }
  }
  return linter.report();
}

}  // namespace sandboxd::cli
