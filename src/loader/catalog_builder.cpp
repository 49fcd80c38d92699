#include "loader/catalog_builder.h"

#include <set>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "confine/trusted.h"
#include "contract/globs.h"
#include "contract/policy_folders.h"
#include "image/store.h"
#include "loader/launcher_link.h"
#include "loader/revision_report.h"

namespace sandboxd::loader {
namespace {

using Level = wire::LoaderReport::Kind;

constexpr std::string_view kSuffix = ".json";

Result<std::string> read_operators_file(const std::string& path, bool is_secret = false) {
  return read_trusted(TRY(open_by_launcher(path)), path, is_secret);
}

bool is_absent(const std::string& path) { return !open_by_launcher(path, true); }

ImageListing listing_of(const Image& image) {
  const Manifest& manifest = image.manifest;
  ImageListing listing{manifest.digest, manifest.reference, manifest.python, image.names, manifest.settings};
  if (!manifest.path.empty()) listing.settings.variables.emplace("PATH", manifest.path);
  return listing;
}

}  // namespace

// In CBOR, since a file's name, or a message that has one, need not be UTF-8.
CatalogBuilder::CatalogBuilder(Paths paths, Budget host, const std::string& state)
    : paths_(std::move(paths)), host_(host) {
  if (state.empty()) return;
  const Json saved = Json::from_cbor(state);
  files_ = {saved.at("config"), saved.at("keys"), saved.at("problems")};
  for (const Json& row : saved.at("files")) policy_files_[row.at(0)] = {row.at(1), row.at(2)};
  for (const Json& row : saved.at("in_force")) {
    in_force_[row.at(0)] = {row.at(1), row.at(2), row.at(3), row.at(4)};
  }
  last_revision_ = saved.at("last_revision");
}

std::string CatalogBuilder::state() const {
  Json saved{{"config", files_.config}, {"keys", files_.keys},       {"problems", files_.reload_problems},
             {"files", Json::array()},  {"in_force", Json::array()}, {"last_revision", last_revision_}};
  for (const auto& [name, file] : policy_files_) saved["files"].push_back({name, file.text, file.problem});
  for (const auto& [name, policy] : in_force_) {
    saved["in_force"].push_back({name, policy.revision, policy.text, policy.image_digest, policy.stamp});
  }
  std::string bytes;
  Json::to_cbor(saved, bytes);
  return bytes;
}

Result<> CatalogBuilder::read_files() {
  Result<> read = replace_files();
  if (!read) files_.reload_problems = {read.error().message};
  return read;
}

Result<> CatalogBuilder::replace_files() {
  const std::string& path = paths_.config_file;
  Catalog::Files files;
  files.config = path == kDefaultConfigFile && is_absent(path) ? "{}" : TRY(read_operators_file(path));
  const auto config = parse_config(files.config, host_);
  if (!config) return fail(path + ": " + config.error().message);
  TRY(during(path,
             Keyring::load(*config, [&](const std::string& file, bool is_secret) -> Result<std::string> {
               return files.keys[file] = TRY(read_operators_file(file, is_secret));
             })));

  auto policy_files = TRY(read_policies());
  files_ = std::move(files);
  policy_files_ = std::move(policy_files);
  std::erase_if(in_force_, [&](const auto& entry) {
    return !policy_files_.contains(entry.first.substr(0, entry.first.find(kInstallerSuffix)));
  });
  return {};
}

Result<std::map<std::string, CatalogBuilder::PolicyFile>> CatalogBuilder::read_policies() const {
  const auto folders = choose_policy_folders(paths_.policy_folder, paths_.extra_policy_folder, paths_.prefix,
                                             [](const char* path) { return !is_absent(path); });
  const PolicyFolders bases{folders, [](const std::string& path) { return read_operators_file(path); }};

  std::map<std::string, PolicyFile> policy_files;
  for (const std::string& folder : folders) {
    Fd opened = TRY(during("the policy folder", open_by_launcher(folder)));
    // Whoever could remove a file from it could bring back the looser policy that the file replaces.
    if (&folder != &folders.front()) TRY(check_trusted(opened.get(), folder));
    for (const std::string& file : TRY(list_opened_folder(std::move(opened)))) {
      if (file.starts_with('.') || !file.ends_with(kSuffix)) continue;
      const auto text = bases.read_policy(folder + "/" + file);
      policy_files[file.substr(0, file.size() - kSuffix.size())] =
          text ? PolicyFile{.text = *text}
               : PolicyFile{.problem = text.error().message + "; mend that, then run `sudo sbx reload`"};
    }
  }
  return policy_files;
}

CatalogBuilder::MarkedImages CatalogBuilder::images_of(const Policy& rules, const Image& own) {
  MarkedImages images{{own, false}};
  if (rules.images.empty() && !rules.snapshots) return images;
  if (!all_images_) {
    const ImageStore store(paths_.image_folder, open_by_launcher);
    all_images_.emplace();
    const auto add = [this](const Image& image, bool is_removed) {
      const Result<Fd> folder = open_by_launcher(image.folder);
      if (folder && check_trusted(folder->get(), image.folder)) all_images_->emplace_back(image, is_removed);
    };
    for (const Image& image : store.list().value_or(std::vector<Image>())) add(image, false);
    for (const Image& image : store.list_removed()) add(image, true);
    // An image with no files is any folder that has no layers.
    all_images_->emplace_back(
        Image{paths_.prefix + "/share/sandboxd", {.digest = "sha256:" + sha256("")}, {"scratch"}}, false);
  }
  const auto is_listed = [&](const std::string& name) { return matches_any(rules.images, name); };
  std::set<std::string> digests{own.manifest.digest};
  for (const auto& [image, is_removed] : *all_images_) {
    // Snapshots may stand on one whose name has moved on.
    const std::string& old_name = image.manifest.name;
    const bool is_allowed =
        image.names.empty() ? is_listed(old_name) : std::ranges::any_of(image.names, is_listed);
    const bool was_own = rules.image.digest.empty() && old_name == rules.image.name;
    if ((is_allowed || was_own) && digests.insert(image.manifest.digest).second) {
      images.emplace_back(image, is_removed || !is_allowed);
    }
  }
  return images;
}

Checked<GpuSet> CatalogBuilder::gpus_of(const Policy& rules) {
  if (!rules.gpus) return GpuSet{};
  if (!cdi_files_) cdi_files_ = CdiFiles::read(TRY(parse_config(files_.config, host_)).cdi_folders);
  return GpuSet::find(*rules.gpus, *cdi_files_);
}

Checked<PolicyListing> CatalogBuilder::activate(const std::string& name, const std::string& text) {
  const Policy rules = TRY(parse_policy(text));
  const auto image = ImageStore(paths_.image_folder, open_by_launcher).find(rules.image);
  if (!image) {
    return refuse(image.error().code == ENOENT ? Cause::image_not_built : Cause::policy_broken,
                  image.error().message);
  }
  const Manifest& manifest = image->manifest;
  const bool emulates =
      rules.isolation == Isolation::microvm && TRY(parse_config(files_.config, host_)).emulates_microvms;
  const GuestRuntime runtime =
      TRY(GuestRuntime::find(rules.isolation, emulates, paths_.image_folder, *image));
  const GpuSet gpus = TRY(gpus_of(rules));
  InForce now{0, text, manifest.digest, manifest.created + runtime.stamp + gpus.stamp};
  const auto known = in_force_.find(name);
  const bool is_unchanged = known != in_force_.end() && known->second.text == text &&
                            known->second.image_digest == now.image_digest &&
                            known->second.stamp == now.stamp;
  now.revision = is_unchanged ? known->second.revision : ++last_revision_;

  std::vector<ImageListing> images;
  std::map<std::string, std::string> image_folders;
  for (const auto& [each, is_only_for_snapshots] :
       rules.is_writable ? images_of(rules, *image) : MarkedImages()) {
    image_folders[each.manifest.digest] = images.empty() ? "" : each.folder;
    images.emplace_back(listing_of(each)).is_only_for_snapshots = is_only_for_snapshots;
  }
  const auto check_and_report = [&]() -> Result<> {
    TRY(check_trusted(TRY(open_by_launcher(image->folder)).get(), image->folder));
    TRY(report_revision(now.revision, text, rules, *image, image_folders, runtime, {}));
    if (gpus.gpus.empty()) return {};
    return report_revision(now.revision | wire::kWithGpus, text, rules, *image, image_folders, runtime, gpus);
  };
  if (const auto reported = check_and_report(); !reported) {
    return refuse(Cause::policy_broken, reported.error().message);
  }
  in_force_[name] = now;

  PolicyListing listing{name, text, "", now.revision, manifest.digest, manifest.python, manifest.size_bytes};
  listing.images = std::move(images);
  listing.gpus = gpus.gpus;
  listing.gpu_problem = gpus.problem;
  for (const Package& package : manifest.packages) {
    if (package.kind == "wheel") listing.image_wheels.push_back(package.name + "==" + package.version);
  }
  return listing;
}

Checked<PolicyListing> CatalogBuilder::activate_or_keep(const std::string& name, const PolicyFile& file,
                                                        std::vector<std::string>& problems) {
  auto listing =
      file.problem.empty() ? activate(name, file.text) : refuse(Cause::policy_broken, file.problem);
  if (listing) return listing;
  const std::string& problem = listing.error().message.insert(0, "policy " + in_quotes(name) + ": ");
  if (in_force_.contains(name)) {
    if (auto kept = activate(name, std::string(in_force_[name].text))) {
      problems.push_back(problem + "; until then the policy stays as it was");
      log(Level::error, problems.back());
      return kept;
    }
  }
  log(Level::warning, problem);
  return listing;
}

Result<> CatalogBuilder::publish() {
  Catalog::Files files = files_;
  std::vector<PolicyListing> listings;
  for (const auto& [name, file] : policy_files_) {
    const auto listing = activate_or_keep(name, file, files.reload_problems);
    if (!listing) {
      listings.push_back(
          {.name = name, .problem = listing.error().message, .problem_cause = listing.error().cause});
      continue;
    }
    // Ahead of its policy, where Catalog::decode looks for it.
    if (const auto rules = parse_policy(listing->text); rules && !rules->packages.allow.empty()) {
      const auto installer = activate(name + std::string(kInstallerSuffix),
                                      rules->packages.installer_policy(listing->image_digest));
      installer ? listings.push_back(*installer) : log(Level::warning, installer.error().message);
    }
    listings.push_back(*listing);
  }
  const std::string ca_file = parse_config(files_.config, host_).value_or(Config{}).ca_file;
  return report({Level::done}, ca_file, {Catalog::encode(files, host_, listings), state(), files_.config});
}

}  // namespace sandboxd::loader
