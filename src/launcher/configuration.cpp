#include "launcher/configuration.h"

#include "codec/text.h"
#include "loop/log.h"
#include "sys/files.h"

namespace sandboxd {
namespace {

constexpr std::string_view kSuffix = ".json";
constexpr std::size_t kOldRevisionsKept = 256;

// Whoever owns this program is trusted already, as in a checkout that its user built.
Result<> check_trusted(int file, const std::string& path) {
  struct stat status {};
  struct stat program {};
  TRY(check(::fstat(file, &status), "stat", path));
  TRY(check(::stat("/proc/self/exe", &program), "stat", "/proc/self/exe"));
  if (status.st_uid != 0 && status.st_uid != program.st_uid) {
    return fail(path + " does not belong to root; run: sudo chown root " + in_quotes(path));
  }
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return fail(path + " can be written by others than its owner; run: sudo chmod go-w " + in_quotes(path));
  }
  return {};
}

Result<std::string> read_trusted(const std::string& path) {
  const Fd file = TRY(open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK));
  TRY(check_trusted(file.get(), path));
  return during(path, read_all(file.get(), kMiB));
}

}  // namespace

Result<> Configuration::read_files() {
  const std::string& path = options_.config_file;
  std::string config_text = path == kDefaultConfigFile && !exists(path) ? "{}" : TRY(read_trusted(path));
  auto config = parse_config(config_text, host_);
  if (!config) return fail(path + ": " + config.error().message);

  constexpr const char* kOperatorsFolder = "/etc/sandboxd/policies";
  std::string folder = options_.policy_folder;
  if (folder.empty()) {
    folder = exists(kOperatorsFolder) ? kOperatorsFolder : options_.prefix + "/share/sandboxd/policies";
  }
  std::map<std::string, Result<std::string>> texts;
  for (const std::string& file : TRY(during("the policy folder", list_folder(folder)))) {
    if (file.starts_with('.') || !file.ends_with(kSuffix)) continue;
    texts[file.substr(0, file.size() - kSuffix.size())] = read_trusted(folder + "/" + file);
  }
  config_ = std::move(*config);
  config_text_ = std::move(config_text);
  policy_folder_ = std::move(folder);
  policy_texts_ = std::move(texts);
  return {};
}

Result<PolicyListing> Configuration::activate(const std::string& name, const Result<std::string>& text) {
  Revision revision{.name = name, .text = TRY(text)};
  auto rules = parse_policy(revision.text);
  if (!rules) {
    return fail(rules.error().message + "; mend " + policy_folder_ + "/" + name +
                ".json, then send sandboxd SIGHUP");
  }
  revision.rules = std::move(*rules);
  revision.image = TRY(ImageStore(options_.image_folder).find(revision.rules.image));
  TRY(check_trusted(TRY(open_folder(revision.image.folder)).get(), revision.image.folder));

  const Manifest& manifest = revision.image.manifest;
  const auto known = find(current_[name]);
  if (!known || known->text != revision.text || known->image.manifest.digest != manifest.digest ||
      known->image.manifest.created != manifest.created) {
    current_[name] = ++last_revision_;
    revisions_[last_revision_] = std::make_shared<Revision>(revision);
  }
  return PolicyListing{name, revision.text, "", current_[name], manifest.digest, manifest.python};
}

std::string Configuration::list() {
  std::vector<PolicyListing> listings;
  for (const auto& [name, text] : policy_texts_) {
    const auto listing = during("policy " + in_quotes(name), activate(name, text));
    log::if_failed(listing);
    // Ahead of its policy, where Catalog::decode looks for it.
    if (const auto revision = listing ? find(listing->revision) : nullptr;
        revision && !revision->rules.packages.allow.empty()) {
      const auto installer = activate(name + std::string(kInstallerSuffix),
                                      revision->rules.packages.installer_policy(listing->image_digest));
      log::if_failed(installer);
      if (installer) listings.push_back(*installer);
    }
    listings.push_back(listing ? *listing : PolicyListing{.name = name, .problem = listing.error().message});
  }
  std::erase_if(revisions_, [&](const auto& entry) {
    return entry.first + kOldRevisionsKept < last_revision_ && current_[entry.second->name] != entry.first;
  });
  return Catalog::encode(config_text_, host_, listings);
}

std::shared_ptr<const Revision> Configuration::find(std::uint64_t revision) const {
  const auto found = revisions_.find(revision);
  return found == revisions_.end() ? nullptr : found->second;
}

}  // namespace sandboxd
