#include "image/sbom.h"

#include <set>

#include "base/codec/json.h"
#include "base/codec/percent.h"
#include "base/sys/files.h"
#include "image/system_records.h"

namespace sandboxd {
namespace {

Distribution distribution_of(const Image& image) {
  if (image.manifest.is_layered()) return image.manifest.distribution;
  const auto root = open_folder(image.root());
  return root ? read_distribution(*root) : Distribution();
}

bool is_of_system(const Package& package) {
  return package.kind == "deb" || package.kind == "apk" || package.kind == "rpm";
}

std::string package_url(const Package& package, const Distribution& system) {
  const bool is_wheel = package.kind == "wheel" || package.kind == "other-wheel";
  const std::string own = percent_encoded(is_wheel ? normal_name(package.name) : package.name) + "@" +
                          percent_encoded(package.version);
  if (!is_of_system(package) || system.id.empty()) {
    return "pkg:" + (is_wheel ? "pypi" : percent_encoded(package.kind)) + "/" + own;
  }
  const std::string url = "pkg:" + package.kind + "/" + percent_encoded(system.id) + "/" + own +
                          "?distro=" + percent_encoded(system.id + "-" + system.version);
  return url + (package.source.empty() ? "" : "&upstream=" + percent_encoded(package.source));
}

Json component_of(const Package& package, const std::string& url) {
  Json component{{"type", "library"},
                 {"bom-ref", url},
                 {"name", package.name},
                 {"version", package.version},
                 {"purl", url}};
  if (package.sha256.size() == 64) {
    component["hashes"] = Json::array({{{"alg", "SHA-256"}, {"content", package.sha256}}});
  }
  // Distributions list flaws by source package. Grype reads that from the URL, and Trivy from here.
  if (is_of_system(package)) {
    component["properties"] =
        Json::array({{{"name", "aquasecurity:trivy:SrcName"},
                      {"value", package.source.empty() ? package.name : package.source}},
                     {{"name", "aquasecurity:trivy:SrcVersion"}, {"value", package.version}}});
  }
  return component;
}

}  // namespace

bool has_own_python(const Manifest& manifest) {
  const auto is_python = [](const Package& package) {
    return is_of_system(package) && (package.name == "python3" || package.name.starts_with("python3."));
  };
  const bool is_in_its_place =
      manifest.interpreter.starts_with("/usr/bin/") || manifest.interpreter.starts_with("/bin/");
  return !manifest.python.empty() && !(is_in_its_place && std::ranges::any_of(manifest.packages, is_python));
}

Json software_bill(const Image& image) {
  const Manifest& manifest = image.manifest;
  const Distribution system = distribution_of(image);
  Json components = Json::array();
  if (!system.id.empty()) {
    components.push_back(
        {{"type", "operating-system"}, {"bom-ref", "os"}, {"name", system.id}, {"version", system.version}});
  }
  std::set<std::string> seen;
  for (const Package& package : manifest.packages) {
    const std::string url = package_url(package, system);
    if (seen.insert(url).second) components.push_back(component_of(package, url));
  }
  // Scanners have no list of flaws for conda's packages, and know CPython by its CPE.
  if (has_own_python(manifest)) {
    components.push_back({{"type", "application"},
                          {"bom-ref", "cpython"},
                          {"name", "python"},
                          {"version", manifest.python},
                          {"cpe", "cpe:2.3:a:python:python:" + manifest.python + ":*:*:*:*:*:*:*"}});
  }
  const Json tool{{"type", "application"}, {"name", "sandboxd"}, {"version", SANDBOXD_VERSION}};
  return {{"bomFormat", "CycloneDX"},
          {"specVersion", "1.5"},
          {"version", 1},
          {"metadata",
           {{"timestamp", manifest.created},
            {"tools", {{"components", Json::array({tool})}}},
            {"component",
             {{"type", "container"},
              {"bom-ref", manifest.digest},
              {"name", manifest.name},
              {"version", manifest.digest}}}}},
          {"components", components}};
}

}  // namespace sandboxd
