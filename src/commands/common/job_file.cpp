#include "commands/common/job_file.h"

#include <filesystem>
#include <set>

#include "base/codec/crypto.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "contract/job_files.h"

namespace sandboxd::cli {
namespace {

constexpr const char* kTooLarge = "this is sent with the job, which must fit in 64 MiB";

// Past these, a regular file is uploaded when the job has its cell, and is never held whole.
constexpr std::uint64_t kMaxInlineFile = 64 * kKiB, kMaxInlineBytes = 4 * kMiB;

class Loader {
 public:
  Loader(LoadedJob& loaded, std::string folder) : loaded_(loaded), folder_(std::move(folder)) {}

  // For content that cannot be an upload.
  Result<> load_whole(Json& holder, const std::string& parent, const char* name) {
    if (!holder.contains(name) || !holder[name].contains("path")) return {};
    const std::string pointer = pointer_to(parent, name);
    holder[name] = to_content(TRY(during(pointer, read(TRY(path_in(holder[name], pointer, {"path"}))))));
    return {};
  }

  Result<> load_cases(Json& cases) {
    for (std::size_t index = 0; index < cases.size(); ++index) {
      for (const char* name : {"stdin", "expect"}) {
        TRY(load_whole(cases[index], "/cases/" + std::to_string(index), name));
      }
    }
    return {};
  }

  Result<> load_input(const Json& content) {
    if (!content.contains("path")) return {};
    const std::string path = TRY(path_in(content, "/stdin", {"path"}));
    return during("/stdin", loaded_.set_input(path));
  }

  Result<> load_files(Json& files) {
    for (auto& [name, entry] : files.get_ref<Json::object_t&>()) {
      if (!entry.contains("path")) {
        files_.emplace_back(name, std::move(entry));
        continue;
      }
      const std::string pointer = pointer_to("/files", name);
      const std::string path = TRY(path_in(entry, pointer, {"path", "executable"}));
      // The path that the user names is followed, though no link beneath it is.
      TRY(during(pointer, add(name, path, 0)));
      if (!entry.contains("executable")) continue;
      if (open_folder(path)) {
        return fail(pointer + "/executable goes only with a file; a folder keeps its run bits");
      }
      files_.back().second["executable"] = entry["executable"];
    }
    files = std::move(files_);
    return {};
  }

 private:
  Result<std::string> path_in(const Json& content, const std::string& pointer, const Names& fields) const {
    const Field field(content, "a content with a path");
    const Checked<> known = field.has_only(fields);
    const Checked<std::string> path = known ? field["path"].text() : std::unexpected(known.error());
    if (!path) return fail(pointer + path.error().message);
    const std::string joined = std::filesystem::path(folder_) / *path;
    return joined == "-" ? "./-" : joined;
  }

  Result<std::string> read(const std::string& path) {
    auto bytes = read_file(path, AT_FDCWD, room_);
    if (!bytes && bytes.error().code == EFBIG) return fail(path + ": " + kTooLarge);
    if (bytes) room_ -= bytes->size();
    return bytes;
  }

  Result<> add(const std::string& name, const std::string& path, int stat_flags) {
    struct stat status {};
    TRY(check(::fstatat(AT_FDCWD, path.c_str(), &status, stat_flags), "open", path));
    if (!is_utf8(name)) return fail(path + " has a name that is not UTF-8");
    if (name.size() > room_) return fail(path + ": " + kTooLarge);
    room_ -= name.size();
    if (files_.size() == kMaxFiles) {
      return fail(path + " is past the limit of " + std::to_string(kMaxFiles) + " files");
    }
    if (S_ISDIR(status.st_mode)) return add_folder(name, path);
    if (S_ISLNK(status.st_mode)) {
      const std::string target = TRY(read_link(path));
      if (!is_utf8(target)) return fail(path + " links to a name that is not UTF-8");
      files_.emplace_back(name, Json{{"symlink", target}});
      return {};
    }
    if (!S_ISREG(status.st_mode) && stat_flags != 0) return fail(path + " is not a file, a folder or a link");
    Json file = TRY(content_of(name, path, status));
    if ((status.st_mode & S_IXUSR) != 0) file["executable"] = true;
    files_.emplace_back(name, std::move(file));
    return {};
  }

  Result<Json> content_of(const std::string& name, const std::string& path, const struct stat& status) {
    const auto size = static_cast<std::uint64_t>(status.st_size);
    const bool is_full = kMaxMessageBytes - room_ > kMaxInlineBytes;
    if (S_ISREG(status.st_mode) && size > (is_full ? 0 : kMaxInlineFile)) {
      TRY(open_at(AT_FDCWD, path, O_RDONLY));
      loaded_.uploads[name] = {path, size};
      return Json{{"upload", true}, {"size", size}};
    }
    const std::string bytes = TRY(read(path));
    return is_utf8(bytes) ? Json{{"text", bytes}} : Json{{"base64", to_base64(bytes)}};
  }

  Result<> add_folder(const std::string& name, const std::string& path) {
    const std::vector<std::string> children = TRY(list_folder(path));
    const bool is_workspace =
        name.find_first_not_of("./") == std::string::npos && !name.contains("..") && !name.starts_with('/');
    if (children.empty() && !is_workspace) files_.emplace_back(name, Json{{"directory", true}});
    for (const std::string& child : children) {
      TRY(add(is_workspace ? child : (std::filesystem::path(name) / child).string(), path + "/" + child,
              AT_SYMLINK_NOFOLLOW));
    }
    return {};
  }

  LoadedJob& loaded_;
  std::string folder_;
  std::size_t room_ = kMaxMessageBytes;
  Json::object_t files_;
};

Result<> check_no_path_twice(const Json& files) {
  std::set<std::string_view> seen;
  for (const auto& [name, entry] : files.get_ref<const Json::object_t&>()) {
    if (!seen.insert(name).second) {
      return fail(pointer_to("/files", name) + " is given twice, once by a folder");
    }
  }
  return {};
}

}  // namespace

Result<std::string> read_input(const std::string& path) {
  auto bytes =
      path == "-" ? read_all(STDIN_FILENO, kMaxMessageBytes) : read_file(path, AT_FDCWD, kMaxMessageBytes);
  if (!bytes && bytes.error().code == EFBIG) return fail((path == "-" ? "stdin" : path) + ": " + kTooLarge);
  return bytes;
}

Uploader::Open opener_of(UploadFiles files) {
  return [files = std::move(files)](const std::string& path) -> Result<UploadSource> {
    const auto found = files.find(path);
    if (found == files.end()) return fail(R"(sbx has nothing to upload; name a file with {"path": ...})");
    const auto& [name, size] = found->second;
    Fd file = TRY(name == "-" ? duplicate(STDIN_FILENO) : open_at(AT_FDCWD, name, O_RDONLY | O_NONBLOCK));
    return UploadSource::of_file(std::move(file), name == "-" ? "stdin" : name, size, 512 * kKiB);
  };
}

std::string folder_of(const std::string& path) { return std::filesystem::path(path).parent_path(); }

Result<> LoadedJob::set_input(const std::string& path) {
  struct stat status {};
  TRY(check(path == "-" ? ::fstat(STDIN_FILENO, &status) : ::stat(path.c_str(), &status), "open", path));
  if (S_ISDIR(status.st_mode)) return fail("read " + path, EISDIR);
  uploads.erase("");
  if (S_ISREG(status.st_mode) && std::cmp_less_equal(status.st_size, kMaxInlineFile)) {
    job["stdin"] = to_content(TRY(read_input(path)));
  } else {
    job["stdin"] = {{"upload", true}};
    uploads[""] = {path};
  }
  return {};
}

Result<> LoadedJob::pin() {
  if (const auto input = uploads.extract("")) job["stdin"] = to_content(TRY(read_input(input.mapped().file)));
  for (const auto& [name, source] : uploads) {
    const Fd file = TRY(open_at(AT_FDCWD, source.file, O_RDONLY));
    const std::uint64_t size = source.size.value_or(0);
    Sha256 hash;
    for (std::uint64_t offset = 0; offset < size; offset += kMiB) {
      hash.add(TRY(during(source.file, read_at(file.get(), offset, std::min(kMiB, size - offset)))));
    }
    job["files"][name]["sha256"] = hash.finish();
  }
  return {};
}

Result<> LoadedJob::take_in_uploads() {
  std::size_t bytes = 0;
  for (const auto& [name, source] : std::exchange(uploads, {})) {
    const std::string content = TRY(read_input(source.file));
    bytes += content.size();
    if (bytes > kMaxMessageBytes) return fail(source.file + ": " + kTooLarge);
    if (name.empty()) {
      job["stdin"] = to_content(content);
      continue;
    }
    Json& file = job["files"][name];
    file = {{"base64", to_base64(content)}, {"executable", file.value("executable", Json(false))}};
  }
  return {};
}

Result<LoadedJob> parse_job_file(std::string_view text, const std::string& folder) {
  return load_paths(TRY(during("the job is not valid JSON", parse_json(text))), folder);
}

Result<LoadedJob> load_paths(Json given, const std::string& folder) {
  LoadedJob loaded{std::move(given)};
  Json& job = loaded.job;
  if (job.is_array()) {
    return fail("a job must be a JSON object, not an array; sbx batch runs many jobs, one on each line");
  }
  if (!job.is_object()) return fail(R"x(a job must be a JSON object, such as {"code": "print(1)"})x");
  Loader loader(loaded, folder);
  TRY(loader.load_whole(job, "", "code"));
  if (job.contains("grading")) TRY(loader.load_whole(job["grading"], "/grading", "checker"));
  if (job.contains("cases") && job["cases"].is_array()) TRY(loader.load_cases(job["cases"]));
  if (job.contains("stdin")) TRY(loader.load_input(job["stdin"]));
  if (job.contains("files") && job["files"].is_object()) {
    TRY(loader.load_files(job["files"]));
    TRY(check_no_path_twice(job["files"]));
  }
  return loaded;
}

}  // namespace sandboxd::cli
