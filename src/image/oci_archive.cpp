#include "image/oci_archive.h"

#include "base/sys/files.h"
#include "image/platform.h"
#include "image/tool.h"

namespace sandboxd {
namespace {

constexpr const char* kManifestType = "application/vnd.oci.image.manifest.v1+json";

Json descriptor(const char* type, const std::string& hash, std::uint64_t bytes) {
  return {{"mediaType", type}, {"digest", "sha256:" + hash}, {"size", bytes}};
}

Json oci_config(const ImageSettings& settings, const Json& labels) {
  Json config{{"Labels", labels}};
  for (const auto& [name, value] : settings.variables) config["Env"].push_back(name + "=" + value);
  if (!settings.user.empty()) config["User"] = settings.user;
  if (!settings.folder.empty()) config["WorkingDir"] = settings.folder;
  if (!settings.command.empty()) config["Cmd"] = settings.command;
  if (!settings.entrypoint.empty()) config["Entrypoint"] = settings.entrypoint;
  if (!settings.shell.empty()) config["Shell"] = settings.shell;
  return config;
}

}  // namespace

OciArchive::~OciArchive() {
  if (!draft_.empty()) std::ignore = remove_tree(draft_);
}

Result<> OciArchive::begin(const std::string& file) {
  file_ = std::filesystem::absolute(file);
  if (open_folder(file_)) return fail("write " + file, EISDIR);
  std::string draft = file_.parent_path() / ".unfinished-XXXXXX";
  if (::mkdtemp(draft.data()) == nullptr) return fail_errno("write", file);
  draft_ = draft;
  TRY(make_folders(draft_ / "blobs/sha256"));
  layer_ = TRY(open_at(AT_FDCWD, draft_ / "layer", O_WRONLY | O_CREAT, 0644));
  return {};
}

Result<> OciArchive::add_to_layer(std::string_view bytes) {
  layer_hash_.add(bytes);
  layer_bytes_ += bytes.size();
  return during(file_.string(), write_all(layer_.get(), bytes));
}

Result<Json> OciArchive::add_blob(const char* type, const Json& document) const {
  const std::string text = to_text(document);
  TRY(write_file(draft_ / "blobs/sha256" / sha256(text), text));
  return descriptor(type, sha256(text), text.size());
}

Result<> OciArchive::finish(const ImageSettings& settings, const std::string& created, const Json& labels) {
  const std::string hash = layer_hash_.finish();
  TRY(check(::rename((draft_ / "layer").c_str(), (draft_ / "blobs/sha256" / hash).c_str()),
            "rename its layer"));
  const Json layer = descriptor("application/vnd.oci.image.layer.v1.tar", hash, layer_bytes_);
  const Json image{{"created", created},
                   {"architecture", oci_architecture()},
                   {"os", "linux"},
                   {"config", oci_config(settings, labels)},
                   {"rootfs", {{"type", "layers"}, {"diff_ids", Json::array({layer["digest"]})}}}};
  const Json config = TRY(add_blob("application/vnd.oci.image.config.v1+json", image));
  const Json manifest = TRY(add_blob(kManifestType, {{"schemaVersion", 2},
                                                     {"mediaType", kManifestType},
                                                     {"config", config},
                                                     {"layers", Json::array({layer})}}));
  TRY(write_file(draft_ / "index.json",
                 to_text({{"schemaVersion", 2}, {"manifests", Json::array({manifest})}})));
  TRY(write_file(draft_ / "oci-layout", R"({"imageLayoutVersion":"1.0.0"})"));
  TRY(write_file(draft_ / "archive", "", 0600));
  TRY(run_tool(
      {"tar", "--create", "--owner=0", "--group=0", "--file=archive", "oci-layout", "index.json", "blobs"},
      draft_));
  TRY(check(::rename((draft_ / "archive").c_str(), file_.c_str()), "write", file_.string()));
  return {};
}

}  // namespace sandboxd
