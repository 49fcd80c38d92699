#include "image/recipe.h"

#include <filesystem>

#include "codec/json.h"
#include "contract/field.h"
#include "sys/files.h"

namespace sandboxd {
namespace {

Checked<Recipe> read_recipe(const Field& root, const std::filesystem::path& path) {
  TRY(root["version"].is_version_1());
  TRY(root.has_only({"version", "description", "debs", "requirements", "prepare"}));
  Recipe recipe{.name = path.stem()};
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
