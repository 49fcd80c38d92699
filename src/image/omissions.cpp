#include "image/omissions.h"

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "image/platform.h"
#include "image/system_files.h"

namespace sandboxd {
namespace {

// Follows no link, since one could lead to the host's files.
Result<Fd> open_own_folder(const std::string& root, const std::string& path) {
  Fd folder = TRY(open_folder(root));
  for (const std::string& name : split(path, '/')) {
    folder = TRY(open_at(folder.get(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  }
  return folder;
}

}  // namespace

void Omissions::add_losses(const Field& losses) {
  for (const Field& loss : losses.members().value_or(std::vector<Field>())) {
    const Entries first{.example = loss["example"].text().value_or("")};
    losses_.try_emplace(loss.key(), first).first->second.count += loss["count"].whole(0, 1e9).value_or(0);
  }
}

void Omissions::add_defaults(const ImageSettings& settings) {
  // Without their values, which may be secret.
  std::vector<std::string> variables;
  for (const auto& [name, value] : settings.variables) {
    if (name != "PATH") variables.push_back(name);
  }
  add_list("of Env only PATH applies; a policy's env can set", variables);
  if (!settings.folder.empty()) {
    lines_.push_back("jobs start in /workspace, not in " + in_quotes(settings.folder));
  }
  if (!settings.user.empty()) {
    lines_.push_back("jobs run as the user sandbox, not as " + in_quotes(settings.user));
  }
}

void Omissions::add_settings(const Field& configuration) {
  const Field settings = configuration["config"];
  std::vector<std::string> others;
  for (const char* key : {"Volumes", "ExposedPorts", "StopSignal", "Healthcheck", "Labels"}) {
    const Field setting = settings[key];
    const bool is_empty = !setting || setting.json().empty() || setting.text().value_or("?").empty();
    if (!is_empty) others.emplace_back(key);
  }
  add_list("these settings are dropped", others);
  if (const std::string variant = configuration["variant"].text().value_or(""); !cpu_has_variant(variant)) {
    lines_.push_back("the image needs a CPU of the variant " + in_quotes(variant) +
                     ", which this one may not be");
  }
}

Result<> Omissions::add_covered(const std::string& root) {
  for (const std::string path :
       {"/workspace", "/data", "/home", "/tmp", "/var/tmp", "/dev", "/proc", "/sys"}) {
    const Result<Fd> folder = open_own_folder(root, path);
    const std::string what = "a cell has its own " + path;
    if (folder) {
      add_list(what + ", so jobs do not see", TRY(list_folder(folder->get())));
    } else if (folder.error().code != ENOENT) {
      lines_.push_back(what + ", so jobs do not see the image's link or file of that name");
    }
  }
  std::vector<std::string> replaced;
  const Fd top = TRY(open_folder(root));
  for (const auto& [name, content] : kIdentityFiles) {
    const std::string path = std::string("/etc/") + name;
    const Result<Fd> file = open_in_root(top, path);
    if (file && !read_at(file->get(), 0, 1).value_or("").empty()) replaced.push_back(path);
  }
  add_list("these files are replaced", replaced);
  return {};
}

Result<> Omissions::add_private(const std::string& root) {
  add_list("jobs cannot read what only its owner could, unless --readable names it",
           TRY(private_paths(root)));
  return {};
}

void Omissions::add_list(const std::string& what, const std::vector<std::string>& names) {
  constexpr std::size_t kMaxNamed = 20;
  if (names.empty()) return;
  std::string line = what + ":";
  for (std::size_t at = 0; at < std::min(names.size(), kMaxNamed); ++at) line += " " + in_quotes(names[at]);
  if (names.size() > kMaxNamed) line += " and " + std::to_string(names.size() - kMaxNamed) + " more";
  lines_.push_back(line);
}

std::vector<std::string> Omissions::lines() const {
  std::vector<std::string> all = lines_;
  for (const auto& [what, entries] : losses_) {
    all.push_back(printable(what) + " are dropped: " + in_quotes(entries.example) +
                  (entries.count > 1 ? " and " + std::to_string(entries.count - 1) + " more" : ""));
  }
  return all;
}

}  // namespace sandboxd
