#include "image/manifest.h"

#include "codec/json.h"
#include "contract/field.h"

namespace sandboxd {
namespace {

Checked<Manifest> read_manifest(const Field& root) {
  TRY(root["v"].is_version_1());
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
  for (const Field& item : TRY(root["packages"].items())) {
    Package& package = manifest.packages.emplace_back();
    package.kind = TRY(item["kind"].text());
    package.name = TRY(item["name"].text());
    package.version = TRY(item["version"].text());
  }
  return manifest;
}

}  // namespace

Result<Manifest> Manifest::parse(std::string_view text) {
  const Json json = TRY(parse_json(text));
  auto manifest = read_manifest(Field(json, "the manifest"));
  if (!manifest) return fail(manifest.error().message);
  return std::move(*manifest);
}

Json Manifest::to_json() const {
  Json listed = Json::array();
  for (const Package& package : packages) {
    listed.push_back({{"kind", package.kind}, {"name", package.name}, {"version", package.version}});
  }
  return {{"v", 1},
          {"name", name},
          {"digest", digest},
          {"created", created},
          {"size_bytes", size_bytes},
          {"python", python},
          {"interpreter", interpreter},
          {"architecture", architecture},
          {"packages", listed}};
}

}  // namespace sandboxd
