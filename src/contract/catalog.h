#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "contract/config.h"
#include "contract/policy.h"

namespace sandboxd {

// A policy file and its image, as the launcher found them.
struct PolicyListing {
  std::string name, text;
  std::string problem;  // why it takes no jobs, with the cure; if so, the rest is empty
  std::uint64_t revision = 0;
  std::string image_digest, python;
};

// One revision of a policy that takes jobs. A job keeps the one that accepted it.
struct ActivePolicy {
  PolicyListing listing;
  std::string sha256;
  Policy rules;
  std::shared_ptr<const ActivePolicy> installer;  // for the cells that install its packages, if it allows any
};

// The configuration and the policies in force. Only the launcher reads their files.
struct Catalog {
  Config config;
  std::map<std::string, std::shared_ptr<const ActivePolicy>> policies;
  std::map<std::string, std::string> problems;  // of the policies that take no jobs

  static std::string encode(std::string_view config_text, Budget host,
                            const std::vector<PolicyListing>& listings);
  static Checked<Catalog> decode(std::string_view text);

  [[nodiscard]] bool is_admin(const Caller& caller) const {
    return caller.uid == 0 || config.admins.has(caller);
  }
  // Whether `caller` may see, cancel and delete what belongs to `owner`.
  [[nodiscard]] bool may_see(const Caller& caller, uid_t owner) const {
    return caller.uid == owner || is_admin(caller);
  }
};

}  // namespace sandboxd
