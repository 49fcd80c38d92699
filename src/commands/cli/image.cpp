#include <map>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/cli/commands.h"
#include "commands/cli/image_import.h"
#include "commands/common/terminal.h"
#include "image/build.h"
#include "image/digest.h"
#include "image/export.h"
#include "image/layer_store.h"
#include "image/sbom.h"
#include "image/scan.h"
#include "image/tool.h"

namespace sandboxd::cli {
namespace {

Result<ImageReference> reference_to(const std::string& image) {
  const auto reference = ImageReference::parse(image);
  if (!reference) return fail(in_quotes(image) + " is neither an image's name nor a whole sha256: digest");
  return *reference;
}

Result<Recipe> find_recipe(const std::string& name) {
  if (!is_plain_name(name) || name.ends_with(".json") || name.ends_with(".lock")) return load_recipe(name);
  std::vector<std::string> known;
  for (const std::string& policies : {std::string(kExtraPolicyFolder), std::string(kOperatorsPolicyFolder),
                                      TRY(install_prefix()) + kShippedPolicyFolder}) {
    const std::string folder = policies + "/images";
    if (const std::string path = folder + "/" + name + ".json"; exists(path)) return load_recipe(path);
    for (const std::string& file : list_folder(folder).value_or(std::vector<std::string>{})) {
      if (file.ends_with(".json")) known.push_back(file.substr(0, file.rfind('.')));
    }
  }
  return fail("there is no recipe " + in_quotes(name) + "; " +
              suggestion(name, {known.begin(), known.end()}));
}

// Whether each is intact, by id. Images share them, and each is read once.
using CheckedLayers = std::map<std::string, bool>;

Result<> verify_layered(const Image& image, CheckedLayers& checked) {
  const std::string name = image.manifest.name + "@" + image.manifest.digest;
  if (::geteuid() != 0) return fail(name + " has files that only root can read; run it with sudo");
  if (layered_digest(image.manifest) != image.manifest.digest || !LayerStore::has_own_links(image)) {
    return fail(name + " has changed since it was added; import, pull or build it again");
  }
  for (const std::string& id : image.manifest.all_layers()) {
    const std::string path = LayerStore::beside(image).path_of(id);
    if (!checked.contains(id)) checked[id] = layer_id(path).value_or("") == id;
    if (!checked[id]) {
      return fail(name + " has changed since it was added, in " + path +
                  "; remove each image with this layer, run `sudo sbx image prune`, and add them again");
    }
  }
  return print_line(name + " ok");
}

Result<> verify_flat(const Image& image) {
  const Result<Measure> measure = measure_image(image.root(), image.manifest);
  const std::string name = image.manifest.name + "@" + image.manifest.digest;
  if (!measure && measure.error().code == EACCES) {
    return fail(name + " has files that only root can read; run it with sudo");
  }
  if (TRY(measure).digest != image.manifest.digest) {
    return fail(name + " has changed since it was built; run: sudo sbx image build " + image.manifest.name);
  }
  return print_line(name + " ok");
}

// Gives the exit code.
int complain_of(const std::vector<Error>& errors) {
  for (const Error& error : errors) complain(error.message);
  return errors.empty() ? 0 : 1;
}

}  // namespace

Result<int> build_images(const std::string& folder, const std::vector<std::string>& recipes) {
  std::vector<Recipe> found;
  for (const std::string& name : recipes) found.push_back(TRY(find_recipe(name)));
  if (::geteuid() != 0) return fail("building an image needs root; run it with sudo");
  for (const Recipe& recipe : found) {
    if (recipe.is_system) {
      TRY(build_system_image(folder, recipe));
      continue;
    }
    const Manifest built = TRY(build_image(
        recipe, ImageStore(folder), [&](const std::string& step) { complain(recipe.name + ": " + step); }));
    complain(built.name + ": to keep its lock, run: sbx image lock " + built.name + " >" + built.name +
             ".lock");
    TRY(print_line(built.name + "@" + built.digest));
  }
  return 0;
}

Result<int> list_images(const std::string& folder, bool json) {
  std::vector<std::vector<std::string>> rows{{"NAME", "PYTHON", "SIZE", "BUILT", "DIGEST"}};
  std::vector<Error> damaged;
  for (const Image& image : TRY(ImageStore(folder).list(&damaged))) {
    const Manifest& manifest = image.manifest;
    Json entry = manifest.to_json();
    entry.erase("packages");
    entry["names"] = image.names;
    if (json) TRY(print_line(to_text(entry)));
    for (const std::string& name :
         image.names.empty() ? std::vector{"(old " + manifest.name + ")"} : image.names) {
      rows.push_back({name, manifest.python.empty() ? "-" : manifest.python,
                      std::to_string(manifest.size_bytes / kMiB) + " MiB",
                      manifest.created.substr(0, manifest.created.find('T')), manifest.digest});
    }
  }
  if (!json) TRY(print_table(rows));
  return complain_of(damaged);
}

Result<int> inspect_image(const std::string& folder, const std::string& image) {
  const Image found = TRY(ImageStore(folder).find(TRY(reference_to(image))));
  Json json = found.manifest.to_json();
  if (!found.manifest.is_layered()) json["root"] = found.root();
  TRY(print_line(to_text(json, 2)));
  return 0;
}

Result<int> export_image(const std::string& folder, const std::string& image, const std::string& file) {
  const Image found = TRY(ImageStore(folder).find(TRY(reference_to(image))));
  if (::geteuid() != 0) return fail("exporting an image needs root; run it with sudo");
  TRY(write_export(ImageStore(folder), found, file));
  return 0;
}

Result<int> print_lock(const std::string& folder, const std::string& image) {
  const std::string path = TRY(ImageStore(folder).find(TRY(reference_to(image)))).folder + "/" + kLockFile;
  if (!exists(path)) {
    return fail("image " + in_quotes(image) +
                " has no lock; only a build from a recipe without `system` writes one");
  }
  TRY(print(STDOUT_FILENO, TRY(read_file(path))));
  return 0;
}

Result<int> print_bill(const std::string& folder, const std::string& image) {
  TRY(print_line(to_text(software_bill(TRY(ImageStore(folder).find(TRY(reference_to(image))))), 2)));
  return 0;
}

Result<int> scan_image(const std::string& folder, const std::string& image, std::string scanner,
                       const std::vector<std::string>& options) {
  const Image found = TRY(ImageStore(folder).find(TRY(reference_to(image))));
  for (const char* known : {"grype", "trivy", "osv-scanner"}) {
    if (scanner.empty() && is_installed(known)) scanner = known;
  }
  if (scanner.empty()) return fail("there is no scanner on the PATH; install grype, trivy or osv-scanner");
  return run_scanner(found, scanner, options);
}

Result<int> verify_images(const std::string& folder, const std::vector<std::string>& images) {
  const ImageStore store(folder);
  std::vector<Image> found;
  std::vector<Error> damaged;
  if (images.empty()) found = TRY(store.list(&damaged));
  for (const std::string& image : images) found.push_back(TRY(store.find(TRY(reference_to(image)))));
  CheckedLayers checked;
  int exit_code = complain_of(damaged);
  for (const Image& image : found) {
    const Result<> verified =
        image.manifest.is_layered() ? verify_layered(image, checked) : verify_flat(image);
    if (verified) continue;
    complain(verified.error().message);
    exit_code = 1;
  }
  return exit_code;
}

Result<int> remove_images(const std::string& folder, const std::vector<std::string>& images) {
  const ImageStore store(folder);
  bool has_left_layers = false;
  for (const std::string& image : images) {
    const ImageReference reference = TRY(reference_to(image));
    const Result<Image> found = store.find(reference);
    has_left_layers = has_left_layers || (found && found->manifest.is_layered());
    const bool is_cleared = TRY(store.remove(reference));
    TRY(print_line("removed " + image +
                   (is_cleared ? ""
                               : "; files that are still in use, by jobs or snapshots, go with a later "
                                 "build, removal or prune")));
  }
  if (has_left_layers) complain("to free the layers that no image uses, run: sudo sbx image prune");
  return 0;
}

Result<int> prune_layers(const std::string& folder) {
  if (::geteuid() != 0) return fail("pruning needs root; run it with sudo");
  ImageStore(folder).clear_leftovers();
  const LayerStore::Pruned pruned = TRY(LayerStore(ImageStore(folder)).prune());
  TRY(print_line("removed " + std::to_string(pruned.layers) + (pruned.layers == 1 ? " layer" : " layers") +
                 " and freed " + std::to_string((pruned.bytes + kMiB - 1) / kMiB) + " MiB"));
  return 0;
}

}  // namespace sandboxd::cli
