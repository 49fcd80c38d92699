#include "commands/cli/image_import.h"

#include <filesystem>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/cli/commands.h"
#include "commands/cli/image_read_only.h"
#include "commands/common/terminal.h"
#include "image/build.h"
#include "image/digest.h"
#include "image/pull.h"
#include "image/system_files.h"

namespace sandboxd::cli {
namespace {

// Gives an image's layers to the importer, and names the image.
using ImageSource = std::function<Result<Manifest>(Importer& importer, const std::string& scratch)>;

std::unexpected<Error> name_is_taken(const std::string& name) {
  return fail("there is an image " + in_quotes(name) +
              " already; give --name, to replace it or to name this one otherwise");
}

// An archive must not choose which of the policies' images it replaces, by its name or by its reference.
Result<> check_replaces_nothing(const ImageStore& store, const Manifest& manifest) {
  if (const auto taken = store.find({manifest.name}); taken && taken->manifest.digest != manifest.digest) {
    return name_is_taken(manifest.name);
  }
  if (manifest.reference.empty()) return {};
  for (const Image& other : TRY(store.list())) {
    const bool is_rival = other.manifest.reference == manifest.reference && !other.names.empty();
    if (is_rival && other.manifest.digest != manifest.digest) return name_is_taken(other.names.front());
  }
  return {};
}

// Gives the manifest its digest, and leaves the draft ready to publish.
Result<> finish_draft(const ImageStore::Draft& draft, const LayerStack& stack, Manifest& manifest) {
  const std::string claimed = manifest.digest;
  const bool is_flat = !claimed.empty() && !manifest.is_layered();
  if (is_flat) {
    TRY(settle_permissions(draft.folder + "/root", 0, Privacy::kept));
    const Measure measure = TRY(measure_image(draft.folder + "/root", manifest));
    manifest.digest = measure.digest;
    manifest.size_bytes = measure.size_bytes;
  } else {
    TRY(stack.describe(manifest));
    manifest.digest = layered_digest(manifest);
  }
  if (!claimed.empty() && manifest.digest != claimed) {
    return fail("its content does not match its digest; export it again");
  }
  return stack.store(manifest);
}

Result<Manifest> import_into(const ImageStore& store, const ImageSource& source,
                             const ImportOptions& options) {
  const ImageStore::Draft draft = TRY(store.start_draft());
  LayerStack stack = TRY(LayerStack::start(store, draft, options.max_mib * kMiB));
  Importer importer(stack, draft.folder, [](const std::string& step) { complain(step); });
  Manifest manifest = TRY(source(importer, stack.scratch()));
  if (!is_plain_name(manifest.name)) return fail(std::string("give --name, with ") + kPlainName);
  if (manifest.digest.empty()) {
    for (const std::string& line : importer.omissions()) complain(line);
    if (!options.is_writable_only) TRY(prepare_for_read_only(stack, manifest, options.readable));
    manifest.created = timestamp();
  } else if (!options.readable.empty() || options.is_writable_only) {
    return fail("--readable and --writable-only would change an export's digest");
  }
  TRY(finish_draft(draft, stack, manifest));
  TRY(store.publish(draft, manifest));
  return manifest;
}

// `what` starts its errors.
Result<int> import_from(const ImageStore& store, const std::string& what, const ImageSource& source,
                        const ImportOptions& options) {
  if (::geteuid() != 0) return fail("adding an image needs root; run it with sudo");
  if (!options.name.empty() && !is_plain_name(options.name)) {
    return fail(std::string("--name must be ") + kPlainName);
  }
  ::umask(022);
  const Result<Manifest> imported = during(what, import_into(store, source, options));
  store.clear_leftovers();
  const Manifest manifest = TRY(imported);
  TRY(print_line(manifest.name + "@" + manifest.digest));
  return 0;
}

}  // namespace

Result<int> import_image(const std::string& folder, const ImportOptions& options) {
  const Fd archive =
      TRY(options.source == "-" ? duplicate(STDIN_FILENO) : open_at(AT_FDCWD, options.source, O_RDONLY));
  const ImageStore store(folder);
  const auto source = [&](Importer& importer, const std::string&) -> Result<Manifest> {
    Manifest manifest = TRY(importer.take_archive(archive));
    const std::string file_name = std::filesystem::path(options.source).filename();
    if (manifest.digest.empty()) manifest.name = file_name.substr(0, file_name.find('.'));
    if (!options.name.empty()) {
      manifest.name = options.name;
    } else if (is_plain_name(manifest.name)) {
      TRY(check_replaces_nothing(store, manifest));
    }
    return manifest;
  };
  return import_from(store, options.source, source, options);
}

Result<int> pull_image(const std::string& folder, const ImportOptions& options) {
  const PullSource from{
      .reference = TRY(parse_registry_reference(options.source)),
      .is_insecure = options.is_insecure,
      .auth_file = options.auth_file.empty() ? "" : std::filesystem::absolute(options.auth_file)};
  const ImageStore store(folder);
  const auto source = [&](Importer& importer, const std::string& scratch) -> Result<Manifest> {
    const std::string name = options.name.empty() ? name_for_reference(from.reference) : options.name;
    if (const auto taken = store.find({name});
        options.name.empty() && taken && taken->manifest.reference != from.reference) {
      return name_is_taken(name);
    }
    Manifest manifest = TRY(pull_into(importer, from, scratch));
    manifest.name = name;
    return manifest;
  };
  return import_from(store, from.reference, source, options);
}

Result<int> build_system_image(const std::string& folder, const Recipe& recipe) {
  const auto source = [&](Importer& importer, const std::string& scratch) -> Result<Manifest> {
    complain(recipe.name + ": installing a system with mmdebstrap");
    Manifest manifest = TRY(importer.take_archive(TRY(bootstrap_system(recipe, scratch))));
    manifest.name = recipe.name;
    return manifest;
  };
  return import_from(ImageStore(folder), "image " + in_quotes(recipe.name), source, {});
}

}  // namespace sandboxd::cli
