#include "contract/catalog.h"

#include "base/codec/crypto.h"
#include "base/codec/json.h"

namespace sandboxd {

Json ImageListing::to_json() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"names", names},
          {"digest", digest},
          {"reference", or_null(reference)},
          {"python", or_null(python)},
          {"settings", settings.to_json()}};
}

std::string Catalog::encode(const Files& files, Budget host, const std::vector<PolicyListing>& listings) {
  Json policies = Json::array();
  for (const auto& [name, text, problem, revision, image_digest, python, image_bytes, image_wheels,
                    problem_cause, images, gpus, gpu_problem] : listings) {
    Json rows = Json::array();
    for (const ImageListing& image : images) {
      rows.push_back(Json::array({image.digest, image.reference, image.python, image.names,
                                  image.settings.to_json(), image.is_only_for_snapshots}));
    }
    Json gpu_rows = Json::array();
    for (const Gpu& gpu : gpus) {
      gpu_rows.push_back(Json::array({gpu.name, gpu.nodes, gpu.is_mig, gpu.variables}));
    }
    policies.push_back(Json::array({name, text, problem, revision, image_digest, python, image_bytes,
                                    image_wheels, problem_cause, rows, gpu_rows, gpu_problem}));
  }
  return to_text({{"config", files.config},
                  {"keys", files.keys},
                  {"reload_problems", files.reload_problems},
                  {"cpus", host.cpus},
                  {"memory_mib", host.memory_mib},
                  {"policies", policies}});
}

Checked<Catalog> Catalog::decode(std::string_view text) {
  const Json json = Json::parse(text);
  Catalog catalog;
  catalog.config =
      TRY(parse_config(json.at("config").get<std::string>(), {json.at("cpus"), json.at("memory_mib")}));
  auto keys = Keyring::load(catalog.config, [&](const std::string& path, bool) {
    return json.at("keys").at(path).get<std::string>();
  });
  if (!keys) return refuse(Cause::policy_broken, keys.error().message);
  catalog.keys = std::make_shared<Keyring>(std::move(*keys));
  catalog.reload_problems = json.at("reload_problems");
  std::shared_ptr<const ActivePolicy> installer;  // comes just ahead of its policy
  for (const Json& row : json.at("policies")) {
    PolicyListing listing{row.at(0), row.at(1), row.at(2), row.at(3), row.at(4),
                          row.at(5), row.at(6), row.at(7), row.at(8)};
    for (const Json& image : row.at(9)) {
      ImageSettings settings = TRY(ImageSettings::parse(Field(image.at(4), "the settings")));
      listing.images.push_back(
          {image.at(0), image.at(1), image.at(2), image.at(3), std::move(settings), image.at(5)});
    }
    for (const Json& gpu : row.at(10)) listing.gpus.push_back({gpu.at(0), gpu.at(1), gpu.at(2), gpu.at(3)});
    listing.gpu_problem = row.at(11);
    if (!listing.problem.empty()) {
      catalog.problems[listing.name] = {listing.problem_cause, listing.problem, "/policy"};
      continue;
    }
    Policy rules = TRY(parse_policy(listing.text, catalog.config.budget));
    auto policy = std::make_shared<ActivePolicy>(
        ActivePolicy{listing, sha256(listing.text), std::move(rules), std::exchange(installer, nullptr)});
    policy->is_emulated = catalog.config.emulates_microvms && policy->rules.isolation == Isolation::microvm;
    policy->min_isolation = catalog.config.min_isolation;
    (listing.name.ends_with(kInstallerSuffix) ? installer : catalog.policies[listing.name]) =
        std::move(policy);
  }
  return catalog;
}

}  // namespace sandboxd
