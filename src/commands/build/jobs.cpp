#include "commands/build/jobs.h"

#include <csignal>

#include "base/sys/files.h"
#include "base/sys/process.h"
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

Result<> receive_archive(Client& client, const Json& session, const Json& argv, const Fd& archive,
                         const Fd& interrupts) {
  const Json process = client.call("process.start", {{"id", session}, {"argv", argv}}).at("process");
  const std::int64_t request = client.send("process.wait", {{"process", process}});
  Transcript transcript;
  while (true) {
    if (take_signal(interrupts.get()) != 0) return cancelled();
    Json message = client.receive({interrupts.get()}).value_or(Json::object());
    if (message["id"] == request) return check_success(result_of(std::move(message)));
    if (message["method"] != "process.output") continue;
    Json& params = message["params"];
    const std::string bytes = from_content(params["content"]).value_or("");
    if (params["stream"] == "stdout") {
      TRY(during("keep the files in $TMPDIR", write_all(archive.get(), bytes)));
    } else {
      transcript.show(bytes);
    }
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
  try {
    const Json image =
        client.call("image.list", {{"policy", policy}, {"image", reference}}).at("images").at(0);
    return Base{image.at("digest"), false, settings_in(image)};
  } catch (const ClientError& error) {
    constexpr std::string_view kUsualTag = ":latest";
    const std::string name =
        reference.substr(0, reference.size() - (reference.ends_with(kUsualTag) ? kUsualTag.size() : 0));
    if (auto snapshot = is_plain_name(name) ? find_snapshot(client, name) : std::nullopt) return *snapshot;
    if (error.cause() != "no_such_image") return fail(error.what());
    return fail("there is no image or snapshot " + in_quotes(reference) +
                "; get it with sbx image pull, or give --base " + reference + "=LOCAL");
  }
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
  Json argv = Json::array({kCopier, "pack", "--glob"});
  for (const std::string& source : sources) argv.push_back(source == "." ? "/" : '/' + source);
  Fd archive = TRY(unnamed_file());
  // A session outlives its connection, so Ctrl-C waits until this one is closed.
  const Fd interrupts = TRY(open_signal_fd({SIGINT, SIGTERM}));
  const Json session = client.call("session.open", {{"job", job}}).at("id");
  Result<> received;
  try {
    received = receive_archive(client, session, argv, archive, interrupts);
    client.call("session.close", {{"id", session}});
  } catch (const ClientError&) {
    client.send("session.close", {{"id", session}});
    throw;
  }
  reset_signals();
  TRY(std::move(received));
  TRY(check(::lseek(archive.get(), 0, SEEK_SET), "rewind the archive"));
  return archive;
}

}  // namespace sandboxd::build
