#include "commands/mcp/sharing.h"

#include <array>
#include <filesystem>

#include "base/codec/crypto.h"
#include "base/codec/percent.h"
#include "base/codec/text.h"
#include "base/draft/draft_file.h"
#include "base/sys/files.h"
#include "clients/cpp/download.h"
#include "commands/common/save_artifacts.h"

namespace sandboxd::mcp {
namespace {

namespace fs = std::filesystem;

// As much as an answer's images, since both travel in one message.
constexpr std::uint64_t kMaxAttachedBytes = kImageBytes;

// The last part of the path, as a name that is not hidden, is no option, and shows all its characters.
std::string safe_name(const std::string& path) {
  constexpr std::size_t kMaxBytes = 200;
  std::string name = all_visible(fs::path(path).filename().string());
  std::ranges::replace(name, '\\', '_');
  // The end has the extension.
  if (name.size() > kMaxBytes) {
    name = std::string(without_partial_start(std::string_view(name).substr(name.size() - kMaxBytes)));
  }
  return name.empty() || name.starts_with('.') || name.starts_with('-') ? "_" + name : name;
}

std::string free_name(const Fd& folder, const fs::path& wanted) {
  std::string name = wanted;
  for (int number = 2; exists(name, folder.get()); ++number) {
    name = wanted.stem().string() + "-" + std::to_string(number) + wanted.extension().string();
  }
  return name;
}

std::string_view mime_type_of(std::string_view name) {
  constexpr auto kTypes = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{".csv", "text/csv"},
       {".docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"},
       {".gif", "image/gif"},
       {".html", "text/html"},
       {".jpeg", "image/jpeg"},
       {".jpg", "image/jpeg"},
       {".json", "application/json"},
       {".md", "text/markdown"},
       {".pdf", "application/pdf"},
       {".png", "image/png"},
       {".pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation"},
       {".svg", "image/svg+xml"},
       {".txt", "text/plain"},
       {".xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"},
       {".zip", "application/zip"}});
  for (const auto& [extension, type] : kTypes) {
    if (name.ends_with(extension)) return type;
  }
  return "application/octet-stream";
}

std::string file_uri(const fs::path& path) {
  std::string uri = "file://";
  for (const fs::path& part : path.relative_path()) uri += "/" + percent_encoded(part.string());
  return uri;
}

Json user_only() { return {{"audience", Json::array({"user"})}}; }

// Gives the file's size. One that is too large is refused after its first piece.
ToolResult<std::uint64_t> copy_out(Sandbox& sandbox, const std::string& path, std::uint64_t room,
                                   const char* other_cure,
                                   const std::function<ToolResult<>(std::string_view)>& write) {
  Download download = Download::of_session_file("", path);  // the sandbox fills in the id
  std::uint64_t copied = 0;
  while (!download.is_done()) {
    ToolResult<Json> answer = sandbox.call(download.method(), download.params());
    if (!answer && answer.error().code == EISDIR) {
      return fail(in_quotes(path) + " is a folder; pack it into an archive, and share that");
    }
    const std::string piece = TRY(during(in_quotes(path), download.take(TRY(std::move(answer)))));
    if (download.size() > room) {
      return std::unexpected(ToolError(
          {in_quotes(path) + " has " + std::to_string(download.size()) + " bytes, and there is room for " +
           std::to_string(room) + "; make it smaller, or ask the user to " + other_cure},
          std::string(name_of(Cause::files_too_large))));
    }
    // A file that grows meanwhile is taken as long as it was.
    const std::string_view wanted = std::string_view(piece).substr(0, download.size() - copied);
    TRY(write(wanted));
    copied += wanted.size();
  }
  return copied;
}

ToolResult<Answer> attach(Sandbox& sandbox, const std::string& path) {
  std::string bytes;
  TRY(copy_out(sandbox, path, kMaxAttachedBytes, "start this server with --share-dir",
               [&](std::string_view piece) -> ToolResult<> {
                 bytes += piece;
                 return {};
               }));
  const std::string name = safe_name(path);
  Answer answer{{"Attached " + in_quotes(name) + " (" + std::to_string(bytes.size()) +
                 " bytes) for the user. If their client does not show it, they can start this server with "
                 "--share-dir."}};
  const Json resource{{"uri", "sandboxd:///" + percent_encoded(name)},
                      {"mimeType", mime_type_of(name)},
                      {"blob", to_base64(bytes)}};
  answer.attachment = {{"type", "resource"}, {"resource", resource}, {"annotations", user_only()}};
  return answer;
}

template <class T>
ToolResult<T> on_host(Result<T> result) {
  if (result) return result;
  const Error error{"the file cannot be saved in the folder of --share-dir: " + result.error().message};
  return std::unexpected(ToolError(error, "", ToolError::Origin::setup));
}

}  // namespace

Result<FileSharer> FileSharer::create(const std::string& folder, std::uint64_t max_mib) {
  FileSharer sharer;
  if (folder.empty()) return sharer;
  TRY(during("--share-dir", cli::open_output_folder(folder)));
  std::error_code error;
  sharer.folder_ = fs::canonical(folder, error);
  if (error) return fail("--share-dir " + folder, error.value());
  sharer.max_bytes_ = max_mib * kMiB;
  return sharer;
}

std::string FileSharer::terms() const {
  if (folder_.empty()) {
    return "It is attached to the result, and can have " + std::to_string(kMaxAttachedBytes / kMiB) + " MiB.";
  }
  return "A copy is saved on the user's computer, and the result says where. All such files together can "
         "have " +
         std::to_string(max_bytes_ / kMiB) + " MiB.";
}

ToolResult<Answer> FileSharer::share(Sandbox& sandbox, const std::string& path) {
  return folder_.empty() ? attach(sandbox, path) : save(sandbox, path);
}

ToolResult<Answer> FileSharer::save(Sandbox& sandbox, const std::string& path) {
  // Anew for each file, since the user may have moved or removed the folder.
  const Fd folder = TRY(on_host(cli::open_output_folder(folder_)));
  const std::string name = free_name(folder, safe_name(path));
  DraftFile draft = TRY(on_host(DraftFile::create(folder, name, 0666)));
  const std::uint64_t size = TRY(
      copy_out(sandbox, path, max_bytes_ - saved_bytes_, "start this server again, with a higher --share-mib",
               [&](std::string_view piece) { return on_host(write_all(draft.file().get(), piece)); }));
  TRY(on_host(draft.publish_if_new()));
  saved_bytes_ += size;
  const fs::path saved = fs::path(folder_) / name;
  Answer answer{
      {"Saved " + std::to_string(size) +
       " bytes on the user's computer. Tell them that the file is at: " + printable(saved.string())}};
  answer.link = {{"type", "resource_link"},        {"uri", file_uri(saved)}, {"name", name},
                 {"mimeType", mime_type_of(name)}, {"size", size},           {"annotations", user_only()}};
  return answer;
}

}  // namespace sandboxd::mcp
