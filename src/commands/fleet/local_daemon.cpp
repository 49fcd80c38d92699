#include "commands/fleet/local_daemon.h"

#include <thread>

#include "base/loop/log.h"
#include "base/sys/unix_socket.h"
#include "clients/cpp/download.h"
#include "clients/cpp/rpc_stream.h"
#include "clients/cpp/upload.h"
#include "commands/common/causes.h"

namespace sandboxd::fleet {
namespace {

// Runs one job, with its files in the object store. The loss of the daemon is thrown as a ClientError.
class Exchange {
 public:
  Exchange(Client& client, const Objects& objects, int abort_fd)
      : client_(client), uploader_(client), objects_(objects), abort_fd_(abort_fd) {}

  Result<Json> run(Json envelope, const Claims& claims) {
    const auto open = [&](const std::string& path) -> Result<UploadSource> {
      const auto name = claims.uploads.find(path);
      if (name == claims.uploads.end()) return fail("the daemon asks for an upload that has no sha256");
      Objects::Reader reader = TRY(objects_.open(name->second));
      return UploadSource{std::move(reader.next), reader.size};
    };
    Json params;
    params["envelope"] = std::move(envelope);
    Json answer = TRY(await(uploader_.send("job.run", params, open)));
    if (const std::optional<Error>& failure = uploader_.failure()) return std::unexpected(*failure);
    if (answer.contains("result")) TRY(store_artifacts(answer["result"]));
    return answer;
  }

 private:
  Result<Json> await(std::int64_t request) {
    while (std::optional<Json> message = uploader_.receive(abort_fd_)) {
      if ((*message)["id"] == request) return std::move(*message);
    }
    return std::unexpected(Error{"the worker is stopping", ECANCELED});
  }

  Result<> put_artifact(const std::string& job, const Json& artifact) {
    Download download = Download::of_artifact(job, artifact, false);
    return objects_.put(artifact["sha256"], [&](std::size_t max_bytes) -> Result<std::string> {
      if (download.is_done()) return "";
      Json answer = TRY(await(client_.send(download.method(), download.params(max_bytes))));
      if (answer.contains("error")) return fail(ClientError(answer["error"]).what());
      return download.take(std::move(answer["result"]));
    });
  }

  // The job has run, so this waits for NATS for as long as its result would.
  Result<> store_artifact(const std::string& job, const Json& artifact) {
    for (bool is_first = true;; is_first = false) {
      Result<> stored = put_artifact(job, artifact);
      if (stored || stored.error().code != ENOTCONN || is_readable(abort_fd_)) return stored;
      if (is_first) log::warning("an artifact is not stored yet: " + stored.error().message);
      std::this_thread::sleep_for(1s);
    }
  }

  Result<> store_artifacts(const Json& result) {
    Result<> stored;
    bool has_copy = false;
    for (const Json& artifact : result["artifacts"]) {
      if (artifact.contains("content") || !stored) continue;
      has_copy = true;
      stored = store_artifact(result["id"], artifact);
    }
    if (has_copy) TRY(await(client_.send("job.delete", {{"id", result["id"]}})));
    return stored;
  }

  Client& client_;
  Uploader uploader_;
  const Objects& objects_;
  int abort_fd_;
};

Attempt failed_attempt(const Error& error) {
  using enum Attempt::Kind;
  const Attempt::Kind kind = error.code == ENOTCONN ? lost : settled;
  return {error.code == ECANCELED ? deferred : kind, error_answer("move the job's files", error)};
}

Offer offer_in(const Json& info) {
  Offer offer{info["budget"]["cpus"], info["budget"]["memory_mib"]};
  for (const Json& policy : info["policies"]) {
    if (!policy["problem"].is_null()) continue;
    if (std::ranges::count(info["admission"]["blocked_images"], policy["image_digest"]) > 0) continue;
    offer.policies[policy["name"]] = {policy["limits"]["cpus"], policy["limits"]["memory_mib"],
                                      policy["per_caller"]["running"]};
  }
  return offer;
}

}  // namespace

Result<LocalDaemon::Connection> LocalDaemon::borrow() {
  for (const std::scoped_lock lock(mutex_); !idle_.empty();) {
    Connection connection = std::move(idle_.back());
    idle_.pop_back();
    if (!is_readable(connection.fd)) return connection;
  }
  const int fd = TRY(connect_to(socket_)).release();
  return Connection{fd, Client(fd)};
}

void LocalDaemon::give_back(Connection connection) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(connection));
}

Result<Offer> LocalDaemon::query_offer(int wake_fd) {
  try {
    Connection connection = TRY(borrow());
    connection.client.send("daemon.info");
    std::optional<Json> answer = connection.client.receive({wake_fd});
    if (!answer) return fail("the worker is stopping");
    const Json info = result_of(std::move(*answer));
    give_back(std::move(connection));
    if (info["admission"]["paused"] == true) return fail("the daemon is paused");
    if (const Json problem = info.value("problem", Json()); problem.is_string()) return fail(problem);
    return offer_in(info);
  } catch (const ClientError& error) {
    return fail(error.what());
  }
}

Attempt::Kind LocalDaemon::classify(const Json& answer, const std::string& policy) {
  using enum Attempt::Kind;
  if (answer.contains("result")) {
    const Json& result = answer["result"];
    // A checker that does not load is the job's own, and would not load anywhere else.
    if (result["status"] == "sandbox_error") {
      return cli::has_cause(result, Cause::checker_failed) ? settled : try_elsewhere;
    }
    const bool is_shut_down =
        result["status"] == "cancelled" && cli::has_cause(result, Cause::daemon_shutdown);
    return is_shut_down ? deferred : settled;
  }
  const std::string reason = error_detail(answer, "reason");
  const std::string field = error_detail(answer, "field");
  if (reason == "busy" || (reason == "unavailable" && field.empty())) return deferred;
  // A reload may have taken the policy away since the job was pulled.
  if (field == "/policy" && !query_offer(abort_fd_).value_or(Offer()).policies.contains(policy)) {
    return deferred;
  }
  // Each host has images and snapshots of its own.
  const std::string cause = error_detail(answer, "cause");
  if (cause == "no_such_image" || cause == "no_such_snapshot") return try_elsewhere;
  return reason == "unavailable" || is_replay(answer) ? try_elsewhere : settled;
}

Attempt LocalDaemon::run(Json envelope, const Claims& claims) {
  // Before the daemon spends the nonce.
  for (const auto& [path, name] : claims.uploads) {
    if (const auto found = objects_.find(name); !found) return failed_attempt(found.error());
  }
  try {
    Result<Connection> connection = borrow();
    if (!connection) {
      return {Attempt::Kind::deferred, error_answer({Cause::daemon_unreachable, connection.error().message})};
    }
    Result<Json> answer = Exchange(connection->client, objects_, abort_fd_).run(std::move(envelope), claims);
    if (!answer) return failed_attempt(answer.error());
    give_back(std::move(*connection));
    const Attempt::Kind kind = classify(*answer, claims.policy);
    return {kind, std::move(*answer)};
  } catch (const ClientError& error) {
    const bool is_of_daemon = error.reason() == "unavailable" || error.reason() == "busy";
    return {is_of_daemon ? Attempt::Kind::lost : Attempt::Kind::settled, {{"error", error.json()}}};
  }
}

}  // namespace sandboxd::fleet
