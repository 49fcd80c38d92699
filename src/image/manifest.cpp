#include "image/manifest.h"

#include <sys/utsname.h>

#include "base/codec/json.h"

namespace sandboxd {
namespace {

constexpr std::array kOptionalFacts{std::pair{"sha256", &Package::sha256},
                                    std::pair{"build", &Package::build},
                                    std::pair{"source", &Package::source}};

Checked<std::vector<std::string>> read_layer_ids(const Field& field, std::size_t max) {
  std::vector<std::string> ids;
  for (const Field& item : TRY(field.items(max))) ids.push_back(TRY(item.sha256()));
  return ids;
}

Checked<> read_layered(const Field& root, Manifest& manifest) {
  constexpr std::size_t kMaxReadOnlyLayers = 8;
  manifest.layers = TRY(read_layer_ids(root["layers"], kMaxImageLayers));
  if (manifest.layers.empty()) return root["layers"].wrong("must not be empty");
  manifest.read_only_layers = TRY(read_layer_ids(root["read_only_layers"], kMaxReadOnlyLayers));
  if (manifest.read_only_layers.empty() != manifest.interpreter.empty()) {
    return root["read_only_layers"].wrong("must be there exactly if an interpreter is");
  }
  manifest.settings = TRY(ImageSettings::parse(root["settings"]));
  manifest.distribution = {TRY(root["distribution"]["id"].text()),
                           TRY(root["distribution"]["version"].text())};
  if (root["reference"]) manifest.reference = TRY(root["reference"].text());
  return {};
}

Checked<Manifest> read_manifest(const Field& root) {
  const bool is_layered = root["v"] && root["v"].json() == 2;
  if (!is_layered && !root["v"].is_version_1()) {
    return root["v"].wrong("is " + printable(to_text(root["v"].json())) +
                           ", but this version of sandboxd reads only versions 1 and 2");
  }
  Manifest manifest;
  for (const auto& [key, value] : {std::pair{"python", &manifest.python},
                                   {"interpreter", &manifest.interpreter},
                                   {"architecture", &manifest.architecture},
                                   {"name", &manifest.name},
                                   {"digest", &manifest.digest},
                                   {"created", &manifest.created}}) {
    *value = TRY(root[key].text());
  }
  manifest.size_bytes = TRY(root["size_bytes"].whole(0, 1e15));
  manifest.packages = TRY(parse_packages(root["packages"]));
  if (root["path"]) manifest.path = TRY(root["path"].text());
  if (is_layered) TRY(read_layered(root, manifest));
  return manifest;
}

}  // namespace

Checked<std::vector<Package>> parse_packages(const Field& field) {
  std::vector<Package> packages;
  for (const Field& item : TRY(field.items())) {
    Package& package = packages.emplace_back();
    package.kind = TRY(item["kind"].text());
    package.name = TRY(item["name"].text());
    package.version = TRY(item["version"].text());
    for (const auto& [key, member] : kOptionalFacts) {
      if (item[key]) package.*member = TRY(item[key].text());
    }
  }
  return packages;
}

Json packages_json(const std::vector<Package>& packages) {
  Json listed = Json::array();
  for (const Package& package : packages) {
    Json& entry = listed.emplace_back(
        Json{{"kind", package.kind}, {"name", package.name}, {"version", package.version}});
    for (const auto& [key, member] : kOptionalFacts) {
      if (!(package.*member).empty()) entry[key] = package.*member;
    }
  }
  return listed;
}

std::string host_architecture() {
  utsname host{};
  ::uname(&host);
  return host.machine;
}

std::vector<std::string> Manifest::all_layers() const {
  std::vector<std::string> all = layers;
  all.insert(all.end(), read_only_layers.begin(), read_only_layers.end());
  return all;
}

Result<Manifest> Manifest::parse(std::string_view text) {
  const Json json = TRY(parse_json(text));
  auto manifest = read_manifest(Field(json, "the manifest"));
  if (!manifest) return fail(manifest.error().message);
  return std::move(*manifest);
}

Json Manifest::to_json() const {
  Json json{{"v", is_layered() ? 2 : 1},
            {"name", name},
            {"digest", digest},
            {"created", created},
            {"size_bytes", size_bytes},
            {"python", python},
            {"interpreter", interpreter},
            {"architecture", architecture},
            {"packages", packages_json(packages)}};
  if (!path.empty()) json["path"] = path;
  if (!is_layered()) return json;
  json["layers"] = layers;
  json["read_only_layers"] = read_only_layers;
  json["settings"] = settings.to_json();
  json["distribution"] = {{"id", distribution.id}, {"version", distribution.version}};
  if (!reference.empty()) json["reference"] = reference;
  return json;
}

}  // namespace sandboxd
