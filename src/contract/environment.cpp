#include "contract/environment.h"

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/text.h"
#include "contract/globs.h"

namespace sandboxd {
namespace {

Checked<> check_asks_for_no_root(const Job& job, const ActivePolicy& policy) {
  for (const auto& [field, is_asked] : {std::pair{"/image", !job.image.empty()},
                                        {"/from", !job.from.empty()},
                                        {"/save_as", !job.save_as.empty()},
                                        {"/cwd", !job.folder.empty() && job.folder != "/workspace"}}) {
    if (!is_asked) continue;
    return refuse(Cause::not_in_policy,
                  std::string(field) +
                      " needs a policy with a writable filesystem, such as \"environment\", and " +
                      named(policy) + " has none",
                  field);
  }
  return {};
}

Checked<std::shared_ptr<const Snapshot>> grant_snapshot(const Job& job, const ActivePolicy& policy,
                                                        const SnapshotFinder& find_snapshot) {
  if (job.from.empty() && job.save_as.empty()) return nullptr;
  const auto& rules = policy.rules.snapshots;
  if (!rules) {
    return refuse(Cause::not_in_policy, named(policy) + " has no snapshots",
                  job.from.empty() ? "/save_as" : "/from");
  }
  if (job.from.empty()) return nullptr;
  auto from = find_snapshot(job.from);
  if (!from) return refuse(from.error().cause, from.error().message, "/from");
  const Snapshot& snapshot = **from;
  if (snapshot.policy != policy.listing.name && !matches_any(rules->from_policies, snapshot.policy)) {
    return refuse(Cause::not_in_policy,
                  "the snapshot was made under policy " + in_quotes(snapshot.policy) + ", which " +
                      named(policy) + " does not list in its snapshots.from_policies",
                  "/from");
  }
  // Its caller can move a name after the signing.
  if (!job.signed_by.empty() && job.from != snapshot.id) {
    return refuse(Cause::invalid_field, "a signed job must give a snapshot's id, not its name", "/from");
  }
  if (!job.save_as.empty()) TRY(check_may_save(policy, &snapshot, "/from"));
  return from;
}

Checked<const ImageListing*> grant_image(const Job& job, const Snapshot* from, const ActivePolicy& policy) {
  if (from == nullptr) {
    return job.image.empty() ? &policy.listing.images.at(0) : find_image(policy, job.image);
  }
  const std::vector<ImageListing>& images = policy.listing.images;
  const auto base = std::ranges::find(images, from->image_digest, &ImageListing::digest);
  if (base != images.end()) return &*base;
  return refuse(Cause::no_such_image,
                "the snapshot stands on image " + from->image_digest + ", which this host lacks, or which " +
                    named(policy) + " does not allow",
                "/from");
}

// Other jobs, and other tiers, take only a snapshot's files.
Checked<bool> grant_memory(const Job& job, const Snapshot* from, const ActivePolicy& policy) {
  if (from == nullptr || from->memory_terms.empty() || !job.wants_memory || !job.is_session() ||
      policy.rules.isolation != Isolation::gvisor) {
    return false;
  }
  const bool is_same =
      check_may_save_memory(job, policy) && from->memory_terms == memory_terms(job, policy.rules);
  if (is_same && job.files.empty()) return true;
  return refuse(
      Cause::memory_unreadable,
      "the processes of snapshot " + from->id +
          " can go on only in a session that places no files, and has the env, user, cwd, datasets, "
          "network, limits.processes and policy switches that they had; " +
          kWithoutMemory,
      "/from");
}

Variables variables_of(const ImageSettings& settings, const Policy& rules) {
  Variables variables = rules.variables;
  variables.insert(settings.variables.begin(), settings.variables.end());
  variables.emplace("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
  // Other users' homes are known only in the cell.
  if (rules.has_any_user) return variables;
  variables.emplace("HOME", "/home/sandbox");
  if (!rules.variables.contains("PATH")) variables["PATH"] = with_users_scripts(variables["PATH"]);
  return variables;
}

}  // namespace

std::vector<std::string> Snapshot::layers() const {
  std::vector<std::string> ids = base ? base->layers() : std::vector<std::string>();
  ids.push_back(id);
  return ids;
}

Checked<const ImageListing*> find_image(const ActivePolicy& policy, const std::string& wanted) {
  const std::vector<ImageListing>& images = policy.listing.images;
  const auto reference = ImageReference::parse(wanted).value_or(ImageReference{});
  auto found = std::ranges::find_if(images, [&](const ImageListing& image) {
    if (image.is_only_for_snapshots) return false;
    return reference.digest.empty() ? std::ranges::count(image.names, wanted) > 0
                                    : image.digest == reference.digest;
  });
  if (found == images.end() && reference.digest.empty()) {
    // One that has lost its name has been pulled again since.
    found = std::ranges::find_if(images, [full = full_reference(wanted)](const ImageListing& image) {
      return image.reference == full && !image.names.empty() && !image.is_only_for_snapshots;
    });
  }
  if (found != images.end()) return &*found;
  const bool is_name = !reference.name.empty() && reference.digest.empty();
  if (policy.rules.images.empty() || (is_name && !matches_any(policy.rules.images, wanted))) {
    return refuse(Cause::not_in_policy,
                  named(policy) + " does not list " + in_quotes(wanted) + " in its images", "/image");
  }
  return refuse(Cause::no_such_image,
                named(policy) + " has no image " + in_quotes(wanted) +
                    "; `sbx image list` shows those of this host, and `sudo sbx image pull` adds one",
                "/image");
}

Checked<> check_may_save(const ActivePolicy& policy, const Snapshot* from, const char* field) {
  if (!policy.rules.snapshots) {
    return refuse(Cause::not_in_policy, named(policy) + " has no snapshots", field);
  }
  if (from == nullptr || from->layers().size() < Snapshot::kMaxLayers) return {};
  return refuse(
      Cause::field_too_large,
      "the snapshot stands on 128 layers that could not be merged, for lack of disk or because a path "
      "in them is longer than 4096 bytes; `sbx snapshot export` makes an image of it",
      field);
}

Checked<> check_may_save_memory(const Job& job, const ActivePolicy& policy) {
  if (policy.rules.isolation != Isolation::gvisor) {
    return refuse(Cause::not_in_policy,
                  "a cell can save its variables and processes only under gvisor, and " + named(policy) +
                      " has the isolation " + name_of(policy.rules.isolation),
                  "/memory");
  }
  if (job.volumes.empty() && job.secrets.empty()) return {};
  return refuse(
      Cause::not_in_policy,
      "a session with volumes or secrets can save only its files, since its processes would later find "
      "both changed",
      "/memory");
}

std::string memory_terms(const Job& job, const Policy& rules) {
  const Limits& limits = job.limits[Limit::processes] ? job.limits : rules.limits;
  return sha256(to_text(Json::array({job.variables, job.user, job.folder, job.datasets, job.network.empty(),
                                     limits.whole(Limit::processes), rules.variables, rules.has_any_user,
                                     rules.allows_debuggers, rules.allow.sockets})));
}

Checked<std::string> grant_user(const std::string& user, const ActivePolicy& policy) {
  if (policy.rules.has_any_user) return user;
  if (user.empty() || user == "sandbox" || user == "1000") return "";
  return refuse(
      Cause::not_in_policy,
      named(policy) + R"( has only the user "sandbox"; others need "users": ["*"] on a writable filesystem)",
      "/user");
}

Checked<std::shared_ptr<const Environment>> grant_environment(const Job& job, const ActivePolicy& policy,
                                                              const SnapshotFinder& find_snapshot) {
  Environment environment{.user = TRY(grant_user(job.user, policy)), .folder = job.folder};
  if (!policy.rules.is_writable) {
    TRY(check_asks_for_no_root(job, policy));
    return nullptr;
  }
  environment.from = TRY(grant_snapshot(job, policy, find_snapshot));
  environment.image = TRY(grant_image(job, environment.from.get(), policy));
  environment.has_memory = TRY(grant_memory(job, environment.from.get(), policy));
  const ImageSettings& settings = environment.settings();
  if (environment.user.empty() && policy.rules.has_any_user) {
    environment.user = settings.user.empty() ? "root" : settings.user;
  }
  if (environment.folder.empty()) {
    environment.folder = settings.folder.empty() ? "/workspace" : settings.folder;
  }
  environment.variables = variables_of(settings, policy.rules);
  return std::make_shared<const Environment>(std::move(environment));
}

}  // namespace sandboxd
