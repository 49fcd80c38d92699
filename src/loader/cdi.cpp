#include "loader/cdi.h"

#include <sys/sysmacros.h>
#include <yaml-cpp/yaml.h>

#include <filesystem>

#include "base/codec/json.h"
#include "base/sys/files.h"
#include "confine/trusted.h"
#include "contract/field.h"
#include "loader/launcher_link.h"

namespace sandboxd::loader {
namespace {

// Each scalar becomes a string, since a device's name may be a bare 0.
Json json_of(const YAML::Node& node, int depth = 0) {
  constexpr int kMaxDepth = 16;  // an alias may hold itself
  if (node.IsScalar()) return node.Scalar();
  if (node.IsNull() || depth == kMaxDepth) return {};
  Json json = node.IsMap() ? Json::object() : Json::array();
  for (const auto& child : node) {
    if (node.IsMap()) {
      json[child.first.Scalar()] = json_of(child.second, depth + 1);
    } else {
      json.push_back(json_of(child, depth + 1));
    }
  }
  return json;
}

Result<Json> parse_yaml(const std::string& text) try {
  return json_of(YAML::Load(text));
} catch (const YAML::Exception& error) {
  return fail(error.what());
}

Checked<unsigned> number_in(const Field& field) {
  if (!field || !field.json().is_string()) return static_cast<unsigned>(TRY(field.whole(0, 1 << 20, 0)));
  const auto number = leading_number(TRY(field.text()));
  if (!number) return field.must_be("a number");
  return static_cast<unsigned>(*number);
}

Checked<std::string> path_in(const Field& field) {
  return std::filesystem::path(TRY(field.absolute_path())).lexically_normal().string();
}

Checked<CdiEdits::Part> parse_node(const Field& field) {
  CdiEdits::Part node;
  node.path = TRY(path_in(field["path"]));
  if (!node.path.starts_with("/dev/")) return field["path"].wrong("must be in /dev");
  TRY(field["type"].one_of({"c", "u"}, "c"));  // a block device is no GPU
  node.host_path = field["hostPath"] ? TRY(path_in(field["hostPath"])) : node.path;
  const unsigned major_number = TRY(number_in(field["major"]));
  const unsigned minor_number = TRY(number_in(field["minor"]));
  if (major_number != 0) node.device = makedev(major_number, minor_number);
  return node;
}

Checked<CdiEdits> parse_edits(const Field& field) {
  CdiEdits edits;
  for (const Field& node : TRY(field["deviceNodes"].items())) edits.nodes.push_back(TRY(parse_node(node)));
  for (const Field& mount : TRY(field["mounts"].items())) {
    if (!mount["hostPath"].absolute_path()) continue;  // such as "tmpfs"
    CdiEdits::Part& part = edits.mounts.emplace_back();
    part.path = TRY(path_in(mount["containerPath"]));
    part.host_path = TRY(path_in(mount["hostPath"]));
  }
  for (const Field& item : TRY(field["env"].items())) {
    const std::string setting = TRY(item.text());
    const std::size_t sign = setting.find('=');
    if (sign == 0 || sign == std::string::npos) return item.must_be("NAME=VALUE");
    edits.variables[setting.substr(0, sign)] = setting.substr(sign + 1);
  }
  return edits;
}

// Fields that it does not know are let be, since the format is not ours.
Checked<std::vector<CdiDevice>> parse_devices(const Field& root) {
  const std::string kind = TRY(root["kind"].text());
  const CdiEdits common = TRY(parse_edits(root["containerEdits"]));
  std::vector<CdiDevice> devices;
  for (const Field& entry : TRY(root["devices"].items())) {
    const std::string name = kind + "=" + TRY(entry["name"].text());
    CdiEdits own = TRY(parse_edits(entry["containerEdits"]));
    devices.push_back({name, std::move(own), common});
  }
  return devices;
}

Result<std::vector<CdiDevice>> read_devices(const std::string& path) {
  const std::string text = TRY(read_trusted(TRY(open_by_launcher(path)), path));
  const Json json = TRY(during(path, path.ends_with(".json") ? parse_json(text) : parse_yaml(text)));
  Checked<std::vector<CdiDevice>> devices = parse_devices(Field(json, "it"));
  if (!devices) return fail(path + ": " + devices.error().message);
  return std::move(*devices);
}

Result<std::vector<std::string>> files_in(const std::string& folder) {
  std::vector<std::string> paths;
  for (const std::string& name : TRY(list_opened_folder(TRY(open_by_launcher(folder))))) {
    const bool is_spec = name.ends_with(".json") || name.ends_with(".yaml") || name.ends_with(".yml");
    if (is_spec && !name.starts_with('.')) paths.push_back(folder + "/" + name);
  }
  return paths;
}

}  // namespace

CdiFiles CdiFiles::read(const std::vector<std::string>& folders) {
  CdiFiles files;
  const auto note = [&](const Error& error) {
    files.problem = error.message;
    log(wire::LoaderReport::Kind::warning, "CDI: " + error.message);
  };
  for (const std::string& folder : folders) {
    const Result<std::vector<std::string>> paths = files_in(folder);
    if (!paths && paths.error().code != ENOENT) note(paths.error());
    for (const std::string& path : paths.value_or(std::vector<std::string>())) {
      const Result<std::vector<CdiDevice>> devices = read_devices(path);
      if (!devices) note(devices.error());
      for (CdiDevice& device : devices.value_or(std::vector<CdiDevice>())) {
        std::erase_if(files.devices, [&](const CdiDevice& earlier) { return earlier.name == device.name; });
        files.devices.push_back(std::move(device));
      }
    }
  }
  return files;
}

}  // namespace sandboxd::loader
