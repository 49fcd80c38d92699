#include "contract/packages.h"

#include <algorithm>

#include "base/codec/json.h"

namespace sandboxd {
namespace {

constexpr std::string_view kInNames = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";

std::optional<Requirement> parse_requirement(std::string text) {
  text.erase(0, text.find_first_not_of(" \t"));
  const std::size_t name_end = std::min(text.find_first_not_of(kInNames), text.size());
  const std::string name = normal_name(text.substr(0, name_end));
  std::string rest = text.substr(name_end);
  std::erase_if(rest, [](char letter) { return std::isspace(static_cast<unsigned char>(letter)) != 0; });
  const bool is_sound = !name.empty() && !name.starts_with('-') && !name.ends_with('-') &&
                        (rest.empty() || std::string_view("[<>=!~").contains(rest.front())) &&
                        rest.find_first_not_of(std::string(kInNames) + "[],<>=!~*+") == std::string::npos;
  return is_sound ? std::optional(Requirement{name, name + rest}) : std::nullopt;
}

}  // namespace

std::string normal_name(std::string_view name) {
  std::string normal;
  for (const char letter : name) {
    if (!std::string_view("._-").contains(letter)) {
      normal += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    } else if (!normal.ends_with('-')) {
      normal += '-';
    }
  }
  return normal;
}

Checked<std::vector<Requirement>> Requirement::parse_all(const Field& field) {
  constexpr std::size_t kMaxRequirements = 256;
  constexpr std::size_t kMaxRequirement = 256;
  std::vector<Requirement> requirements;
  for (const Field& item : TRY(field.items(kMaxRequirements))) {
    const auto requirement = parse_requirement(TRY(item.text(kMaxRequirement)));
    if (!requirement) {
      return item.wrong(R"(must be a package's name, with any extras and versions, such as "scipy>=1.11"; )"
                        "a URL, path, marker or option cannot be installed");
    }
    requirements.push_back(*requirement);
  }
  std::ranges::sort(requirements);
  requirements.erase(std::ranges::unique(requirements).begin(), requirements.end());
  return requirements;
}

std::string PackageForm::text() const {
  std::string words = kind == Kind::layer ? "layer" : "wheels";
  for (const std::string& option : pip_options) words += " " + option;
  return words;
}

Checked<PipRequest> PipRequest::parse(std::string_view text) {
  const Json json = parse_json(text).value_or(Json());
  const Field root(json, "pip's request");
  TRY(root.has_only({"packages", "options"}));
  PipRequest request{.form = {.kind = PackageForm::Kind::wheels}};
  request.packages = TRY(Requirement::parse_all(root["packages"]));
  for (const Field& option : TRY(root["options"].items(4))) {
    TRY(option.text());
    request.form.pip_options.push_back(
        TRY(option.one_of({"--ignore-installed", "--no-deps", "--pre", "--upgrade"}, {})));
  }
  if (request.packages.empty()) return root["packages"].wrong("must name a package");
  return request;
}

Checked<PackageRules> PackageRules::parse(const Field& field) {
  TRY(field.has_only({"allow", "index", "hosts", "wheels", "max_mib"}));
  PackageRules rules;
  for (const Field& item : TRY(field["allow"].items())) {
    const std::string glob = TRY(item.text());
    if (glob.empty() || glob.find_first_not_of(std::string(kInNames) + "*") != std::string::npos) {
      return item.wrong(R"(must be a package's name without a version, in which "*" stands for any text)");
    }
    rules.allow.push_back(normal_name(glob));
  }
  rules.hosts = TRY(parse_destinations(field["hosts"]));
  if (field["wheels"]) rules.wheels = TRY(field["wheels"].text());
  if (field["wheels"] && !rules.wheels.starts_with('/')) {
    return field["wheels"].wrong("must be an absolute path");
  }
  if (field["index"]) {
    rules.index = TRY(field["index"].text());
    const auto url = Url::parse(rules.index);
    if (!url) return field["index"].wrong("must be an http:// or https:// URL");
    rules.hosts.push_back(url->destination);
  }
  if (rules.hosts.empty() && rules.wheels.empty()) rules.hosts = {{"*", 443}};  // for pip's own index
  rules.max_mib = TRY(field["max_mib"].whole(1, 1e6, 1024));
  return rules;
}

std::string PackageRules::installer_policy(const std::string& digest) const {
  Json network{{"allow", Json::array()}, {"allow_private", Json::array()}, {"max_mib", 4 * max_mib}};
  for (const Destination& host : hosts) {
    network[host.host == "*" ? "allow" : "allow_private"].push_back(host.text());
  }
  Json policy{{"image", digest},
              {"limits", {{"wall_s", 900}, {"output_kib", 256}, {"artifacts_mib", max_mib}}},
              {"max_limits", {{"memory_mib", 1e9}, {"disk_mib", 1e9}}},
              // So that no package is built from source, even one that a wheel asks for by its URL.
              {"allow", {{"subprocess", false}}},
              {"per_caller", {{"running", 2}, {"queued", 64}}},
              {"network", network}};
  if (!wheels.empty()) policy["datasets"]["wheels"]["path"] = wheels;
  return to_text(policy);
}

}  // namespace sandboxd
