#include "contract/catalog.h"

#include "codec/crypto.h"
#include "codec/json.h"

namespace sandboxd {

std::string Catalog::encode(std::string_view config_text, Budget host,
                            const std::vector<PolicyListing>& listings) {
  Json policies = Json::array();
  for (const auto& [name, text, problem, revision, image_digest, python] : listings) {
    policies.push_back(Json::array({name, text, problem, revision, image_digest, python}));
  }
  return to_text({{"config", config_text},
                  {"cpus", host.cpus},
                  {"memory_mib", host.memory_mib},
                  {"policies", policies}});
}

Checked<Catalog> Catalog::decode(std::string_view text) {
  const Json json = Json::parse(text);
  Catalog catalog;
  catalog.config =
      TRY(parse_config(json.at("config").get<std::string>(), {json.at("cpus"), json.at("memory_mib")}));
  std::shared_ptr<const ActivePolicy> installer;  // comes just ahead of its policy
  for (const Json& row : json.at("policies")) {
    const PolicyListing listing{row.at(0), row.at(1), row.at(2), row.at(3), row.at(4), row.at(5)};
    if (!listing.problem.empty()) {
      catalog.problems[listing.name] = listing.problem;
      continue;
    }
    Policy rules = TRY(parse_policy(listing.text));
    auto policy = std::make_shared<ActivePolicy>(
        ActivePolicy{listing, sha256(listing.text), std::move(rules), std::exchange(installer, nullptr)});
    (listing.name.ends_with(kInstallerSuffix) ? installer : catalog.policies[listing.name]) =
        std::move(policy);
  }
  return catalog;
}

}  // namespace sandboxd
