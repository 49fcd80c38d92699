#include "image/recipe.h"

#include <filesystem>

#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "contract/packages.h"

namespace sandboxd {
namespace {

Checked<std::string> parse_python(const Field& field) {
  if (!field) return "";
  std::string version = field.json().is_string() ? field.json().get<std::string>() : "";
  const std::uint64_t minor = version.starts_with("3.") ? leading_number(version.substr(2)).value_or(0) : 0;
  if (minor < 10 || minor > 14 || version.find_first_not_of("0123456789.") != std::string::npos) {
    return field.wrong(R"(must be a version from "3.10" to "3.14", as a string)");
  }
  return version;
}

Checked<std::vector<Package>> parse_lock(const Field& root) {
  std::vector<Package> packages = TRY(parse_packages(root["locked"]));
  for (const char* name : {"debs", "pip", "requirements"}) {
    if (root[name] && !packages.empty()) {
      return root[name].wrong("does not go with locked; change the recipe, and build that");
    }
  }
  for (const Package& package : packages) {
    const std::string words = package.name + package.version + package.build + package.sha256;
    if (package.sha256.size() != 64 || package.name.starts_with('-') || printable(words) != words ||
        words.contains(' ')) {
      return root["locked"].wrong("has a malformed entry for " + in_quotes(package.name));
    }
  }
  return packages;
}

Checked<Recipe> read_recipe(const Field& root, const std::filesystem::path& path) {
  TRY(root["version"].is_version_1());
  TRY(root.has_only(
      {"version", "description", "debs", "requirements", "prepare", "python", "pip", "locked", "system"}));
  Recipe recipe{.name = path.stem().extension() == ".lock" ? path.stem().stem() : path.stem()};
  recipe.is_system = TRY(root["system"].flag(false));
  for (const char* name : {"requirements", "prepare", "python", "pip", "locked"}) {
    if (recipe.is_system && root[name]) {
      return root[name].wrong("does not go with system; add to such an image with sbx build");
    }
  }
  recipe.python = TRY(parse_python(root["python"]));
  for (const std::string& text : texts_of(TRY(Requirement::parse_all(root["pip"])))) {
    recipe.pip.push_back(text);
  }
  recipe.locked = TRY(parse_lock(root));
  for (const Field& item : TRY(root["debs"].items())) {
    recipe.debs.push_back(TRY(item.text()));
    if (recipe.debs.back().empty() || recipe.debs.back().starts_with('-')) {
      return item.wrong("is not a package's name");
    }
  }
  if (root["requirements"]) recipe.requirements = path.parent_path() / TRY(root["requirements"].text());
  if (root["prepare"]) recipe.prepare = TRY(root["prepare"].text());
  return recipe;
}

}  // namespace

std::vector<Package> Recipe::locked_of(std::string_view kind) const {
  std::vector<Package> packages;
  std::ranges::copy_if(locked, std::back_inserter(packages),
                       [&](const Package& each) { return each.kind == kind; });
  return packages;
}

Json Recipe::lock(const std::vector<Package>& packages) const {
  Json json{{"version", 1}};
  if (!python.empty()) json["python"] = python;
  if (!prepare.empty()) json["prepare"] = prepare;
  json["locked"] = packages_json(packages);
  return json;
}

Result<Recipe> load_recipe(const std::string& path) {
  const Json json =
      TRY(during(path + " is not valid JSON", parse_json(TRY(read_file(path, AT_FDCWD, kMiB)))));
  auto recipe = read_recipe(Field(json, "the recipe"), std::filesystem::absolute(path));
  if (!recipe) return fail(path + ": " + recipe.error().message);
  if (!is_plain_name(recipe->name)) {
    return fail(path + ": an image takes its recipe's name, which must be " + kPlainName);
  }
  if (!recipe->requirements.empty()) TRY(during(path, open_at(AT_FDCWD, recipe->requirements, O_RDONLY)));
  return std::move(*recipe);
}

}  // namespace sandboxd
