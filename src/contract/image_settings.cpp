#include "contract/image_settings.h"

#include <climits>

#include "base/codec/json.h"
#include "contract/job.h"

namespace sandboxd {

Checked<ImageSettings> ImageSettings::parse(const Field& field) {
  TRY(field.has_only({"env", "user", "cwd", "cmd", "entrypoint", "shell"}));
  ImageSettings settings;
  settings.variables = TRY(parse_variables(field["env"]));
  if (field["user"]) settings.user = TRY(parse_user(field["user"]));
  if (field["cwd"]) {
    TRY(field["cwd"].text(PATH_MAX - 1));
    settings.folder = TRY(field["cwd"].absolute_path());
  }
  settings.command = TRY(parse_arguments(field["cmd"]));
  settings.entrypoint = TRY(parse_arguments(field["entrypoint"]));
  settings.shell = TRY(parse_arguments(field["shell"]));
  return settings;
}

Json ImageSettings::to_json() const {
  Json json = Json::object();
  if (!variables.empty()) json["env"] = variables;
  if (!user.empty()) json["user"] = user;
  if (!folder.empty()) json["cwd"] = folder;
  if (!command.empty()) json["cmd"] = command;
  if (!entrypoint.empty()) json["entrypoint"] = entrypoint;
  if (!shell.empty()) json["shell"] = shell;
  return json;
}

Checked<std::string> parse_user(const Field& field) {
  constexpr std::size_t kMaxBytes = 128;
  std::string user = field && field.json().is_number() ? std::to_string(TRY(field.whole(0, UINT16_MAX)))
                                                       : TRY(field.text(kMaxBytes));
  const auto is_in_name = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("._-$@:").contains(static_cast<char>(letter));
  };
  if (user.empty() || user.starts_with(':') || user.ends_with(':') || std::ranges::count(user, ':') > 1 ||
      !std::ranges::all_of(user, is_in_name)) {
    return field.wrong(R"(must be a user's name or number, or "USER:GROUP")");
  }
  return user;
}

std::string full_reference(std::string_view reference) {
  constexpr std::string_view kDefaultRegistry = "docker.io";
  std::string registry(kDefaultRegistry);
  const std::string_view first = reference.substr(0, reference.find('/'));
  const bool names_registry = first.contains('.') || first.contains(':') || first == "localhost";
  if (first.size() < reference.size() && names_registry) {
    if (first != "index.docker.io") registry = first;
    reference.remove_prefix(first.size() + 1);
  }
  const bool is_official = registry == kDefaultRegistry && !reference.contains('/');
  return registry + (is_official ? "/library/" : "/") + std::string(reference) +
         (reference.contains(':') ? "" : ":latest");
}

}  // namespace sandboxd
