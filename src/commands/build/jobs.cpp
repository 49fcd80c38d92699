#include "commands/build/jobs.h"

#include <csignal>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "clients/cpp/download.h"
#include "clients/cpp/rpc_stream.h"
#include "commands/common/terminal.h"

namespace sandboxd::build {
namespace {

ImageSettings settings_in(const Json& listed) {
  const Json settings = listed.value("settings", Json());
  Checked<ImageSettings> parsed = ImageSettings::parse(Field(settings, "the settings"));
  if (!parsed) throw ClientError(parsed.error().message, "invalid_request");
  return std::move(*parsed);
}

std::unexpected<Error> cancelled() { return std::unexpected(Error{"the build was cancelled", EINTR}); }

// Shows a job's output, and ends its last line so that ours start on their own.
class Transcript {
 public:
  Transcript() = default;
  Transcript(const Transcript&) = delete;
  Transcript& operator=(const Transcript&) = delete;
  ~Transcript() {
    if (is_in_line_) show("\n");
  }

  void show(const std::string& bytes) {
    if (!bytes.empty()) is_in_line_ = !bytes.ends_with('\n');
    std::ignore = cli::print(STDERR_FILENO, bytes);
  }

 private:
  bool is_in_line_ = false;
};

Result<Json> follow_job(Client& client, const Json& job, Uploader::Open open_input) {
  const Fd interrupts = TRY(open_signal_fd({SIGINT, SIGTERM}));
  Uploader uploader(client);
  Transcript transcript;
  const std::int64_t request =
      uploader.send("job.run", {{"job", job}, {"stream", true}}, std::move(open_input));
  Json id;
  bool is_cancelled = false;
  while (true) {
    std::optional<Json> received = uploader.receive(interrupts.get());
    if (!received) {
      if (take_signal(interrupts.get()) == 0) continue;
      if (id.is_null() || std::exchange(is_cancelled, true)) return cancelled();
      client.send("job.cancel", {{"id", id}});
      continue;
    }
    Json& message = *received;
    if (message["id"] == request) {
      return is_cancelled ? cancelled() : Result<Json>(result_of(std::move(message)));
    }
    Json& params = message["params"];
    if (message["method"] == "job.started") id = params["id"];
    if (message["method"] == "job.waiting") {
      id = params["id"];
      cli::complain("waiting for someone else to run: sbx approve " + id.get<std::string>());
    }
    if (message["method"] == "job.output") transcript.show(from_content(params["content"]).value_or(""));
  }
}

Result<> check_success(const Json& result) {
  if (result.at("status") == "ok") return {};
  return fail(result.value("message", "the job failed"));
}

Result<Json> call_until_interrupted(Client& client, const char* method, const Json& params,
                                    const Fd& interrupts) {
  const std::int64_t request = client.send(method, params);
  while (take_signal(interrupts.get()) == 0) {
    Json message = client.receive({interrupts.get()}).value_or(Json::object());
    if (message["id"] == request) return result_of(std::move(message));
  }
  return cancelled();
}

// Through a file of the session, since that is read as raw bytes, and a command's output only as JSON.
Result<> receive_archive(Client& client, const std::string& session, const std::vector<std::string>& sources,
                         const Fd& archive, const Fd& interrupts) {
  const std::string path = "/tmp/.sbx-archive";
  Json argv = Json::array({kCopier, "pack", "--glob", "--to", path});
  for (const std::string& source : sources) argv.push_back(source == "." ? "/" : '/' + source);
  const Json result =
      TRY(call_until_interrupted(client, "session.exec", {{"id", session}, {"argv", argv}}, interrupts));
  Transcript().show(result.value("stderr", ""));
  TRY(check_success(result));
  for (Download download = Download::of_session_file(session, path); !download.is_done();) {
    Json piece = TRY(call_until_interrupted(client, download.method(), download.params(), interrupts));
    const std::string bytes = TRY(download.take(std::move(piece)));
    TRY(during("keep the files in $TMPDIR", write_all(archive.get(), bytes)));
  }
  return {};
}

Result<> receive_from_session(Client& client, const Json& job, const std::vector<std::string>& sources,
                              const Fd& archive) {
  // A session outlives its connection, so Ctrl-C must not end this program before it is closed.
  const Fd interrupts = TRY(open_signal_fd({SIGINT, SIGTERM}));
  const std::string session =
      TRY(call_until_interrupted(client, "session.open", {{"job", job}}, interrupts)).at("id");
  try {
    Result<> received = receive_archive(client, session, sources, archive, interrupts);
    client.call("session.close", {{"id", session}});
    return received;
  } catch (const ClientError&) {
    client.send("session.close", {{"id", session}});
    throw;
  }
}

std::optional<Base> find_image(Client& client, const std::string& policy, const std::string& name) {
  try {
    const Json image = client.call("image.list", {{"policy", policy}, {"image", name}}).at("images").at(0);
    return Base{image.at("digest"), false, settings_in(image)};
  } catch (const ClientError& error) {
    if (error.cause() != "no_such_image") throw;
    return std::nullopt;
  }
}

Result<Fd> unnamed_file() {
  const char* folder = std::getenv("TMPDIR");
  // /tmp is often in memory.
  std::string path = std::string(folder != nullptr && *folder != '\0' ? folder : "/var/tmp") + "/sbx-XXXXXX";
  Fd file = TRY(own(::mkostemp(path.data(), O_CLOEXEC), "create", path));
  ::unlink(path.c_str());
  return file;
}

}  // namespace

std::optional<Base> find_snapshot(Client& client, const std::string& name) {
  try {
    const Json snapshot = client.call("snapshot.list", {{"snapshot", name}}).at("snapshots").at(0);
    return Base{snapshot.at("id"), true, settings_in(snapshot)};
  } catch (const ClientError& error) {
    if (error.cause() != "no_such_snapshot") throw;
    return std::nullopt;
  }
}

Result<Base> find_base(Client& client, const std::string& policy, const std::string& reference) {
  if (reference == "scratch") return Base{reference};
  // Local names have no tags.
  constexpr std::string_view kUsualTag = ":latest";
  const std::string name =
      reference.substr(0, reference.size() - (reference.ends_with(kUsualTag) ? kUsualTag.size() : 0));
  std::string problem = "there is no image or snapshot " + in_quotes(reference) +
                        "; get it with sbx image pull, or give --base " + reference + "=LOCAL";
  try {
    if (auto image = find_image(client, policy, reference)) return *image;
    if (auto image = name != reference ? find_image(client, policy, name) : std::nullopt) return *image;
  } catch (const ClientError& error) {
    problem = error.what();
  }
  if (auto snapshot = is_plain_name(name) ? find_snapshot(client, name) : std::nullopt) return *snapshot;
  return fail(problem);
}

void drop_snapshot(Client& client, const std::string& name) {
  try {
    client.call("snapshot.delete", {{"snapshot", name}});
  } catch (const ClientError&) {
    return;
  }
}

Result<std::string> run_step_job(Client& client, const Json& job, Uploader::Open open_input) {
  Result<Json> followed = follow_job(client, job, std::move(open_input));
  reset_signals();
  const Json result = TRY(std::move(followed));
  TRY(check_success(result));
  const Json snapshot = result.value("snapshot", Json());
  if (!snapshot.is_string()) return fail("its files were not saved: " + result.value("message", ""));
  return snapshot.get<std::string>();
}

Result<Fd> fetch_archive(Client& client, const Json& job, const std::vector<std::string>& sources) {
  Fd archive = TRY(unnamed_file());
  Result<> received = receive_from_session(client, job, sources, archive);
  reset_signals();
  TRY(std::move(received));
  TRY(check(::lseek(archive.get(), 0, SEEK_SET), "rewind the archive"));
  return archive;
}

}  // namespace sandboxd::build
