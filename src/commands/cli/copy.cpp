#include <sys/statvfs.h>

#include <deque>
#include <filesystem>

#include "base/codec/crypto.h"
#include "base/codec/text.h"
#include "base/draft/draft_file.h"
#include "base/sys/files.h"
#include "clients/cpp/download.h"
#include "clients/cpp/rpc_stream.h"
#include "commands/cli/commands.h"
#include "commands/cli/short_ids.h"
#include "commands/common/causes.h"
#include "commands/common/save_artifacts.h"
#include "commands/common/terminal.h"
#include "commands/common/user_file.h"

namespace sandboxd::cli {
namespace {

std::string last_name(const std::string& path) {
  const std::vector<std::string> names = split(path, '/');
  return names.empty() ? "." : names.back();
}

// Another upload to the same path at the same time must have another.
std::uint64_t new_draft_number() { return std::stoull(random_hex(6), nullptr, 16) + 1; }

// Copies as `cp -r` does. It keeps run bits and links, and follows only the link that it is given by name.
class Copier {
 public:
  Copier(Client& client, std::string id, std::string user)
      : client_(client), id_(std::move(id)), user_(std::move(user)) {}

  Result<> upload(const std::string& source, const std::string& destination) {
    const bool is_into = destination.ends_with('/') || entries_of(destination);
    TRY(send(source, is_into ? destination + "/" + last_name(source) : destination, 0));
    while (!unanswered_.empty()) TRY(await_answer());
    return {};
  }

  Result<> download(const std::string& source, const std::string& destination) {
    const bool is_into = destination.ends_with('/') || open_folder(destination);
    if (!is_into && is_stream(destination)) return fetch_into_stream(source, destination);
    const std::filesystem::path target = is_into ? destination + "/" + last_name(source) : destination;
    if (target.filename() == "..") return fail("name the folder to copy, not \"..\"");
    const Fd parent = TRY(open_output_folder(target.has_parent_path() ? target.parent_path() : "."));
    if (const auto entries = entries_of(source)) {
      return fetch_folder(source, *entries, parent, target.filename());
    }
    const Json siblings = entries_of(std::filesystem::path(source).parent_path()).value_or(Json::array());
    const bool is_program = std::ranges::any_of(siblings, [&](const Json& entry) {
      return entry["name"] == last_name(source) && entry.value("executable", false);
    });
    return fetch_file(source, is_program, parent, target.filename());
  }

 private:
  [[nodiscard]] Json params_for(const std::string& path) const {
    Json params{{"id", id_}, {"path", path}};
    if (!user_.empty()) params["user"] = user_;
    return params;
  }

  // Nothing unless it is a folder.
  std::optional<Json> entries_of(const std::string& path) {
    try {
      return std::move(client_.call("session.files", params_for(path))["entries"]);
    } catch (const ClientError& error) {
      const int number = error.json()["data"].value("errno", 0);
      if (number != ENOENT && number != ENOTDIR) throw;
      return std::nullopt;
    }
  }

  // Runs `step`, and has each of its errors name the file. The daemon's errors about a file do so already.
  static Result<> copying(const std::string& path, const std::function<Result<>()>& step) try {
    return during("copy " + in_quotes(path), step());
  } catch (const ClientError& error) {
    if (error.reason() == "file_error") throw;
    throw while_doing("copy " + in_quotes(path), error);
  }

  Result<> await_answer() {
    TRY(copying(unanswered_.front(), [this]() -> Result<> {
      result_of(client_.receive().value_or(Json()));
      return {};
    }));
    unanswered_.pop_front();
    return {};
  }

  // The window spans files, so that many small ones do not cost a round trip each.
  Result<> count_request(const std::string& path) {
    unanswered_.push_back(path);
    return unanswered_.size() == UploadStream::kWindow ? await_answer() : Result<>();
  }

  Result<> write(const std::string& path, const char* kind, const Json& value) {
    Json params = params_for(path);
    params[kind] = value;
    client_.send("session.write", params);
    return count_request(path);
  }

  Result<> send(const std::string& source, const std::string& path, int stat_flags) {
    struct stat status {};
    TRY(check(::fstatat(AT_FDCWD, source.c_str(), &status, stat_flags), "open", source));
    const std::string target = S_ISLNK(status.st_mode) ? TRY(read_link(source)) : "";
    if (!is_utf8(path + target)) return fail(source + " has, or links to, a name that is not UTF-8");
    if (S_ISLNK(status.st_mode)) {
      TRY(write(path, "symlink", target));
    } else if (S_ISDIR(status.st_mode)) {
      TRY(write(path, "directory", true));
      for (const std::string& name : TRY(list_folder(source))) {
        TRY(send(source + "/" + name, path + "/" + name, AT_SYMLINK_NOFOLLOW));
      }
    } else if (S_ISREG(status.st_mode) || stat_flags == 0) {
      TRY(send_file(source, path, status));
    } else {
      return fail(source + " is not a file, a folder or a link");
    }
    return {};
  }

  Result<> send_file(const std::string& source, const std::string& path, const struct stat& status) {
    Json params = params_for(path);
    params["executable"] = (status.st_mode & S_IXUSR) != 0;
    // A size of 0 says nothing, as of a pipe or a file in /proc.
    const bool is_one_piece = status.st_size > 0 && std::cmp_less(status.st_size, kMiB);
    if (!is_one_piece) params["draft"] = new_draft_number();
    UploadStream upload(
        UploadStream::Target::session, std::move(params),
        UploadSource::of_file(TRY(open_at(AT_FDCWD, source, O_RDONLY)), source, std::nullopt, kMiB));
    while (!upload.is_sent()) {
      if (TRY(upload.send_piece(client_))) TRY(count_request(path));
    }
    return {};
  }

  Result<> fetch_folder(const std::string& path, const Json& entries, const Fd& parent,
                        const std::string& name) {
    const Fd folder = TRY(enter_folder(parent, name));
    for (const Json& entry : entries) {
      const std::string child = entry["name"];
      const std::string child_path = path + "/" + child;
      if (child.contains('/') || child == "..") {
        return fail(in_quotes(child_path) + " would leave the folder");
      }
      if (entry["type"] == "directory") {
        TRY(fetch_folder(child_path, client_.call("session.files", params_for(child_path))["entries"], folder,
                         child));
      } else if (entry["type"] == "symlink") {
        TRY(during("copy " + in_quotes(child_path), publish_link(folder, child, entry["target"])));
      } else if (entry["type"] == "file") {
        TRY(fetch_file(child_path, entry["executable"], folder, child));
      } else {
        complain("skipped " + in_quotes(child_path) + " (not_a_regular_file)");
      }
    }
    return {};
  }

  Result<> fetch_file(const std::string& path, bool is_program, const Fd& parent, const std::string& name) {
    return copying(path, [&]() -> Result<> {
      Download download = Download::of_session_file(id_, path, user_);
      const std::string first_piece = TRY(download.read(client_));
      const std::uint64_t size = download.size();
      // A sparse file costs the session nothing.
      if (struct statvfs disk{};
          ::fstatvfs(parent.get(), &disk) == 0 && size / disk.f_frsize > disk.f_bavail) {
        return fail("it has " + std::to_string(size) + " bytes", ENOSPC);
      }
      return save_whole(parent, name, is_program, [&](int file) -> Result<> {
        TRY(write_all(file, first_piece));
        return write_rest(download, file);
      });
    });
  }

  Result<> fetch_into_stream(const std::string& path, const std::string& stream) {
    const Fd file = TRY(open_at(AT_FDCWD, stream, O_WRONLY | O_APPEND | O_NOCTTY));
    Download download = Download::of_session_file(id_, path, user_);
    return copying(path, [&] { return write_rest(download, file.get()); });
  }

  Result<> write_rest(Download& download, int file) {
    // It may be a terminal.
    while (!download.is_done()) TRY(print(file, TRY(download.read(client_))));
    return {};
  }

  Client& client_;
  std::string id_, user_;
  std::deque<std::string> unanswered_;  // the path of each such write
};

// Empty for a path of this host, whose name may look like a short id and a colon.
Result<std::string> session_of(const DaemonOptions& daemon, const std::string& place) {
  if (!place.contains(':')) return "";
  const std::string id = TRY(whole_id(daemon, IdKind::session, place.substr(0, place.find(':'))));
  return id.starts_with("session_") ? id : "";
}

}  // namespace

Result<int> copy(const DaemonOptions& daemon, const std::string& source, const std::string& destination,
                 const std::string& user) {
  const std::string from = TRY(session_of(daemon, source));
  const std::string to = TRY(session_of(daemon, destination));
  if (from.empty() == to.empty()) {
    return fail("exactly one of the two paths must be in a session, as ID:PATH");
  }
  const std::string& remote = to.empty() ? source : destination;
  const std::string& session = to.empty() ? from : to;
  const std::size_t colon = remote.find(':');
  const std::string path = colon + 1 < remote.size() ? remote.substr(colon + 1) : ".";
  const auto connection = TRY(Daemon::reach(daemon, {{"id", session}}));
  Copier copier(connection->client(), session, user);
  TRY(to.empty() ? copier.download(path, destination) : copier.upload(source, path));
  return 0;
}

}  // namespace sandboxd::cli
