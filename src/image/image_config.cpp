#include "image/image_config.h"

#include <filesystem>

#include "base/codec/json.h"
#include "image/platform.h"

namespace sandboxd {
namespace {

// Docker takes a relative one too.
std::string working_folder(const std::string& given) {
  std::string folder = (std::filesystem::path("/") / given).lexically_normal();
  if (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
  return folder;
}

Checked<ImageSettings> read_settings(const Field& config) {
  Json ours = Json::object();
  for (const std::string& variable : TRY(config["Env"].texts())) {
    const std::size_t equals = variable.find('=');
    if (equals != std::string::npos) ours["env"][variable.substr(0, equals)] = variable.substr(equals + 1);
  }
  if (const std::string user = config["User"] ? TRY(config["User"].text()) : ""; !user.empty()) {
    ours["user"] = user;
  }
  if (const std::string cwd = config["WorkingDir"] ? TRY(config["WorkingDir"].text()) : ""; !cwd.empty()) {
    ours["cwd"] = working_folder(cwd);
  }
  for (const auto& [theirs, key] :
       {std::pair{"Cmd", "cmd"}, {"Entrypoint", "entrypoint"}, {"Shell", "shell"}}) {
    ours[key] = TRY(config[theirs].texts());
  }
  return ImageSettings::parse(Field(ours, "the settings"));
}

}  // namespace

Result<Manifest> read_image_config(const Field& configuration) {
  for (const auto& [key, ours] :
       {std::pair{"os", std::string("linux")}, {"architecture", oci_architecture()}}) {
    const std::string theirs = configuration[key].text().value_or("");
    if (!theirs.empty() && theirs != ours) return fail("the image is for " + in_quotes(theirs));
  }
  auto settings = read_settings(configuration["config"]);
  if (!settings) return fail("the image's settings are malformed: " + settings.error().message);
  Manifest manifest{.architecture = host_architecture(), .settings = std::move(*settings)};
  if (manifest.settings.variables.contains("PATH")) manifest.path = manifest.settings.variables["PATH"];
  return manifest;
}

}  // namespace sandboxd
