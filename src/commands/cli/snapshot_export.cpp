// A snapshot is read only by a session that starts from it, so its policy and every control apply as to any
// job.

#include <csignal>

#include "commands/cli/commands.h"
#include "image/oci_archive.h"

namespace sandboxd::cli {
namespace {

Result<> receive_files(Client& client, const Json& session, OciArchive& archive, const Fd& signals) try {
  const Json start{{"id", session["id"]}, {"argv", {"/.sandboxd/copy", "pack", "--readable", "/"}}};
  const Json process = client.call("process.start", start)["process"];
  const std::int64_t waiting = client.send("process.wait", {{"process", process}});
  while (const std::optional<Json> message = client.receive({signals.get()})) {
    if (message->contains("error")) return fail(ClientError((*message)["error"]).what());
    if (message->value("id", Json()) == waiting) {
      const Json& result = (*message)["result"];
      return result["status"] == "ok" ? Result<>{}
                                      : fail("read the snapshot: " + result.value("message", ""));
    }
    if (message->value("method", "") != "process.output") continue;
    const Json& output = (*message)["params"];
    const std::string bytes = from_content(output["content"]).value_or("");
    TRY(output["stream"] == "stdout" ? archive.add_to_layer(bytes) : print(STDERR_FILENO, bytes));
  }
  return fail("cancelled");
} catch (const ClientError& error) {
  return fail(error.what());  // so that the session is still closed
}

}  // namespace

Result<int> export_snapshot(const DaemonOptions& daemon, const std::string& snapshot, const std::string& file,
                            const std::string& policy) {
  const auto connection = TRY(Daemon::reach(daemon, {{"snapshot", snapshot}}));
  Client& client = connection->client();
  const Json record = client.call("snapshot.list", {{"snapshot", snapshot}})["snapshots"].at(0);
  const auto settings = ImageSettings::parse(Field(record["settings"], "its settings"));
  if (!settings) return fail(settings.error().message);
  Json job{{"policy", policy.empty() ? record["policy"] : Json(policy)},
           {"from", record["id"]},
           {"cwd", "/"},
           {"labels", {{"sbx", "snapshot export"}}}};
  // A gVisor cell that starts from the files alone does not have the checkpoint among them.
  if (record.value("memory", false)) job["from_memory"] = false;
  const Json info = client.call("daemon.info");
  for (const Json& each : info["policies"]) {
    if (each["name"] == job["policy"] && each.value("users", Json()) == Json::array({"*"})) {
      job["user"] = "0:0";
    }
  }

  const Fd signals = TRY(open_signal_fd({SIGHUP, SIGINT, SIGTERM}));
  OciArchive archive;
  TRY(archive.begin(file));
  const Json session = client.call("session.open", {{"job", std::move(job)}});
  const Result<> received = receive_files(client, session, archive, signals);
  client.call("session.close", {{"id", session["id"]}});
  TRY(received);
  TRY(archive.finish(
      *settings, record["created"],
      {{"sandboxd.snapshot", record["id"]}, {"sandboxd.classification", record["classification"]}}));
  return 0;
}

}  // namespace sandboxd::cli
