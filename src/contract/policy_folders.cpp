#include "contract/policy_folders.h"

#include <filesystem>
#include <ranges>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "contract/policy.h"
#include "wire/paths.h"

namespace sandboxd {
namespace {

using PolicyPaths = std::vector<std::filesystem::path>;

// Puts the base's entries in the place of each "..." in a list.
void splice_lists(Json& own, const Json& base) {
  if (own.is_object()) {
    for (auto [name, value] : own.items()) {
      splice_lists(value, base.is_object() ? base.value(name, Json()) : Json());
    }
  }
  if (!own.is_array()) return;
  for (Json& entry : std::exchange(own, Json::array())) {
    if (entry != "...") {
      own.push_back(std::move(entry));
    } else if (base.is_array()) {
      own.insert(own.end(), base.begin(), base.end());
    }
  }
}

Result<std::string> whole_policy(const PolicyFolders& from, PolicyPaths chain, std::string text);

// `chain` ends with the file that names the base, after those that extend that file.
Result<std::string> read_base(const PolicyFolders& from, PolicyPaths chain, const std::string& name) {
  const std::string own = chain.back();
  const bool replaces_base = chain.back().stem() == name;
  for (const std::string& folder : from.folders | std::views::reverse) {
    const auto path = (std::filesystem::path(folder) / (name + ".json")).lexically_normal();
    if (std::ranges::count(chain, path) > 0) {
      if (replaces_base) continue;
      return fail(own + ": /extends names " + in_quotes(name) + ", which itself extends this policy");
    }
    auto text = from.read_file(path);
    if (!text && text.error().code == ENOENT) continue;
    chain.push_back(path);
    return whole_policy(from, std::move(chain), TRY(std::move(text)));
  }
  return fail(own + ": /extends names " + in_quotes(name) + ", but there is no " +
              (replaces_base ? "other policy of that name" : "such policy") +
              " in the daemon's folders (the shipped ones are not among those under --policy-dir or "
              "/etc/sandboxd/policies)");
}

Result<std::string> whole_policy(const PolicyFolders& from, PolicyPaths chain, std::string text) {
  const std::filesystem::path path = chain.back();
  const auto check = [&]() -> Result<Policy> {
    auto rules = parse_policy(text);
    return rules ? Result<Policy>(std::move(*rules)) : fail(path.string() + ": " + rules.error().message);
  };
  Json own = parse_json(text).value_or(Json());  // check() says what is wrong with it
  if (const auto name = Field(own, "")["extends"].text(); name && !name->contains('/')) {
    Json merged = TRY(parse_json(TRY(read_base(from, std::move(chain), *name))));
    splice_lists(own, merged);
    merged.merge_patch(own);
    // A null counts as absent, and this way a misspelt name is still refused.
    for (const auto& [field, value] : own.items()) {
      if (value.is_null()) merged[field] = nullptr;
    }
    text = to_text(merged);
  }
  const std::string warm_up_path = TRY(check()).warm_up_path;
  if (warm_up_path.empty()) return text;

  const std::string field = path.string() + ": /warm_up/path";
  const std::string file = path.parent_path() / warm_up_path;
  const std::string source = TRY(during(field, from.read_file(file)));
  if (!is_utf8(source)) return fail(field + ": " + file + " is not UTF-8; save it so");
  Json whole = TRY(parse_json(text));
  whole["warm_up"] = source;
  text = to_text(whole);
  if (const auto rules = parse_policy(text); !rules) return fail(file + ": " + rules.error().message);
  return text;
}

}  // namespace

std::vector<std::string> choose_policy_folders(const std::string& main_folder,
                                               const std::string& extra_folder, const std::string& prefix,
                                               const std::function<bool(const char* path)>& is_there) {
  std::vector folders{main_folder};
  if (main_folder.empty()) {
    folders = {is_there(kOperatorsPolicyFolder) ? kOperatorsPolicyFolder : prefix + kShippedPolicyFolder};
  }
  if (!extra_folder.empty()) {
    folders.push_back(extra_folder);
  } else if (main_folder.empty() && is_there(kExtraPolicyFolder)) {
    folders.emplace_back(kExtraPolicyFolder);
  }
  return folders;
}

Result<std::string> PolicyFolders::read_policy(const std::string& path) const {
  return whole_policy(*this, {std::filesystem::path(path).lexically_normal()}, TRY(read_file(path)));
}

}  // namespace sandboxd
