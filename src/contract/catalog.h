#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "contract/keyring.h"
#include "contract/policy.h"

namespace sandboxd {

// An image that writable cells may have.
struct ImageListing {
  std::string digest, reference, python;
  std::vector<std::string> names;
  ImageSettings settings;
  bool is_only_for_snapshots = false;  // it has been removed or replaced, so no job may name it

  [[nodiscard]] Json to_json() const;
};

// A policy file and its image, as the loader found them.
struct PolicyListing {
  std::string name, text;
  std::string problem;  // why it takes no jobs, with the cure; if so, the rest is empty
  std::uint64_t revision = 0;
  std::string image_digest, python;
  std::uint64_t image_bytes = 0;
  std::vector<std::string> image_wheels;  // each NAME==VERSION
  Cause problem_cause = Cause::policy_broken;
  std::vector<ImageListing> images;  // of a writable policy, with its own first
  std::vector<Gpu> gpus;             // those that it allows
  std::string gpu_problem;           // why it has none, or lacks one
};

// One revision of a policy that takes jobs. A job keeps the one that accepted it.
struct ActivePolicy {
  PolicyListing listing;
  std::string sha256;
  Policy rules;
  std::shared_ptr<const ActivePolicy> installer;  // for the cells that install its packages, if it allows any
  // These two are the configuration's.
  bool is_emulated = false;
  MinIsolation min_isolation;
};

inline std::string named(const ActivePolicy& policy) { return "policy " + in_quotes(policy.listing.name); }

// The configuration and the policies in force. Only the loader reads their files.
struct Catalog {
  Config config;
  std::shared_ptr<const Keyring> keys = std::make_shared<Keyring>();
  std::vector<std::string> reload_problems;  // of the files whose earlier versions are still in force
  std::map<std::string, std::shared_ptr<const ActivePolicy>> policies;
  std::map<std::string, Refusal> problems;  // of the policies that take no jobs

  // What the loader has read.
  struct Files {
    std::string config;
    std::map<std::string, std::string> keys;  // by path
    std::vector<std::string> reload_problems;
  };

  static std::string encode(const Files& files, Budget host, const std::vector<PolicyListing>& listings);
  static Checked<Catalog> decode(std::string_view text);

  // Root is both, unless it acts under a name.
  [[nodiscard]] bool is_admin(const Caller& caller) const {
    return caller.id() == CallerId{} || config.admins.has(caller);
  }
  [[nodiscard]] bool is_approver(const Caller& caller) const {
    return caller.id() == CallerId{} || config.approvers.has(caller);
  }
  // Whether `caller` may see, cancel and delete what belongs to `owner`.
  [[nodiscard]] bool may_see(const Caller& caller, const CallerId& owner) const {
    return caller.id() == owner || is_admin(caller);
  }
};

}  // namespace sandboxd
