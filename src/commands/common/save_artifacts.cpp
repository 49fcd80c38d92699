#include "commands/common/save_artifacts.h"

#include <span>

#include "base/codec/crypto.h"
#include "base/sys/files.h"
#include "clients/cpp/download.h"
#include "commands/common/causes.h"
#include "commands/common/terminal.h"
#include "commands/common/user_file.h"

namespace sandboxd::cli {
namespace {

Result<> write_artifact(Client& client, const std::string& id, const Json& artifact, int file) {
  if (artifact.contains("content")) return write_all(file, from_content(artifact["content"]).value_or(""));
  Download download = Download::of_artifact(id, artifact, true);
  Sha256 hash;
  while (!download.is_done()) {
    const std::string piece = TRY(download.read(client));
    hash.add(piece);
    TRY(write_all(file, piece));
  }
  if (artifact["sha256"] != hash.finish()) return fail("the stored copy is damaged");
  return {};
}

Result<> save(Client& client, const std::string& id, const Json& artifact, const Fd& folder) {
  const std::string path = artifact["path"];
  const std::vector<std::string> names = split(path, '/');
  if (names.empty() || std::ranges::count(names, "..") > 0) return fail("its path leaves the folder");
  Fd parent = TRY(duplicate(folder.get()));
  for (const std::string& name : std::span(names).first(names.size() - 1)) {
    parent = TRY(enter_folder(parent, name));
  }
  return save_whole(parent, names.back(), false,
                    [&](int file) { return write_artifact(client, id, artifact, file); });
}

// Or a few large runs would fill the caller's part of the store.
void free_stored_copy(Client& client, const std::string& id) {
  try {
    client.call("job.delete", {{"id", id}});
  } catch (const ClientError& error) {
    complain(std::string("the artifacts are saved, but the daemon's copy is not deleted: ") + error.what());
  }
}

// Its richest form that a file can hold.
Result<> save_bundle(const Json& bundle, const std::string& name, const Fd& folder) {
  for (const auto& [type, suffix, is_binary] : {std::tuple{"image/png", ".png", true},
                                                {"image/jpeg", ".jpg", true},
                                                {"application/pdf", ".pdf", true},
                                                {"image/svg+xml", ".svg", false},
                                                {"text/html", ".html", false},
                                                {"text/markdown", ".md", false},
                                                {"text/plain", ".txt", false}}) {
    const auto form = bundle["data"].find(type);
    if (form == bundle["data"].end() || !form->is_string()) continue;
    const auto& text = form->get_ref<const std::string&>();
    const std::optional<std::string> bytes = is_binary ? from_base64(text) : std::optional(text);
    if (!bytes) continue;
    return during("save " + name + suffix, save_whole(folder, name + suffix, false,
                                                      [&](int file) { return write_all(file, *bytes); }));
  }
  return {};
}

}  // namespace

Result<Fd> open_output_folder(const std::string& path) {
  if (path.empty()) return Fd();
  TRY(make_folders(path, 0777));
  return open_folder(path);
}

Result<Fd> create_anew(const Fd& folder, const std::string& name, mode_t mode) {
  ::unlinkat(folder.get(), name.c_str(), 0);
  return open_at(folder.get(), name, O_WRONLY | O_CREAT | O_EXCL, mode);
}

Result<Fd> enter_folder(const Fd& parent, const std::string& name) {
  if (::mkdirat(parent.get(), name.c_str(), 0777) != 0 && errno != EEXIST) {
    return fail_errno("make folder", name);
  }
  return open_at(parent.get(), name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
}

Result<> save_artifacts(Client& client, const Json& result, const Fd& folder, bool skips_script) {
  for (const Json& artifact : result["artifacts"]) {
    if (skips_script && artifact["path"] == "main.py") continue;
    const std::string doing = "save " + artifact["path"].get<std::string>();
    try {
      TRY(during(doing, save(client, result["id"], artifact, folder)));
    } catch (const ClientError& error) {
      throw while_doing(doing, error);
    }
  }
  return {};
}

Result<> copy_outputs(Client& client, const Json& result, const Fd& folder, bool skips_script) {
  std::size_t count = 0;
  for (const Json& display : result["displays"]) {
    TRY(save_bundle(display, "display-" + std::to_string(++count), folder));
  }
  if (result.contains("value") && !result["value"].is_null()) {
    TRY(save_bundle(result["value"], "value", folder));
  }
  TRY(save_artifacts(client, result, folder, skips_script));
  for (const Json& skipped : result["skipped"]) {
    complain("skipped " + skipped["path"].get<std::string>() + " (" + skipped["reason"].get<std::string>() +
             ")");
  }
  return {};
}

Result<> save_outputs(Client& client, const Json& result, const Fd& folder, bool skips_script) {
  TRY(copy_outputs(client, result, folder, skips_script));
  const auto is_stored = [](const Json& artifact) { return !artifact.contains("content"); };
  if (std::ranges::any_of(result["artifacts"], is_stored)) free_stored_copy(client, result["id"]);
  return {};
}

void warn_if_unsaved(const Json& result) {
  if (::isatty(STDERR_FILENO) != 1) return;
  if (!result["artifacts"].empty()) complain("the job's artifacts were not saved, since there was no -o DIR");
  if (!result["displays"].empty()) {
    complain("what the code displayed was not saved, since there was no -o DIR");
  }
}

}  // namespace sandboxd::cli
