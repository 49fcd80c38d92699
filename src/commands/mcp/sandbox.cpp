#include "commands/mcp/sandbox.h"

#include <poll.h>
#include <sys/timerfd.h>

#include <array>

#include "base/codec/text.h"
#include "contract/cause.h"

namespace sandboxd::mcp {
namespace {

std::unexpected<ToolError> tool_error(const ClientError& error, const char* advice = "") {
  const int code = error.json().value(Json::json_pointer("/data/errno"), 0);
  return std::unexpected(
      ToolError({std::string(error.what()) + advice, code}, error.cause(), ToolError::Origin::call));
}

std::unexpected<ToolError> setup_error(ToolError error) {
  error.origin = ToolError::Origin::setup;
  return std::unexpected(std::move(error));
}

template <class T, class E>
ToolResult<T> as_setup(Result<T, E> result) {
  if (!result) return setup_error(std::move(result).error());
  return std::move(*result);
}

ToolResult<Json> to_result(Json answer) {
  if (answer.contains("error")) return tool_error(ClientError(answer["error"]));
  return std::move(answer["result"]);
}

bool says_session_is_gone(const Json& answer) {
  return answer.value(Json::json_pointer("/error/data/reason"), "") == "not_found" &&
         answer.value(Json::json_pointer("/error/data/field"), "") == "/id";
}

void close_if_open(Client& client, const std::string& session) try {
  client.call("session.close", {{"id", session}});
} catch (const ClientError& error) {
  if (error.reason() == "unavailable") throw;  // any other means that it has ended already
}

std::unexpected<ToolError> no_such_sandbox(const std::string& handle) {
  const std::string message = "there is no sandbox " + in_quotes(handle) +
                              ". One ends, with its variables and files, when it is reset, idle or old, and "
                              "when this server or its daemon stops; give sandbox=" +
                              in_quotes(kNewSandbox) + " to start another";
  return std::unexpected(ToolError({message}, std::string(name_of(Cause::no_such_session))));
}

}  // namespace

ToolResult<> Sandbox::enter(const std::string& handle) {
  auto kept = sessions_.extract(handle);
  if (!kept && !handle.empty() && handle != kNewSandbox) return no_such_sandbox(handle);
  if (kept) session_ = std::move(kept.mapped());
  handle_ = handle;
  return {};
}

void Sandbox::leave() {
  if (handle_ == "") {
    sessions_[""] = session_;
  } else if (!session_.id.empty()) {
    sessions_[session_.id] = session_;
  }
  handle_.reset();
  session_ = {};
}

std::string Sandbox::new_handle() const { return handle_ == "" || handle_ == session_.id ? "" : session_.id; }

// Each time anew, so that a new session starts from the files as they are now.
Result<cli::LoadedJob> Sandbox::load() const {
  cli::LoadedJob loaded = TRY(cli::load_session(job_));
  if (loaded.job.contains("outputs")) {
    return fail("sbx mcp saves no outputs; take them out of the job file, and use sbx session cp");
  }
  return loaded;
}

ToolResult<> Sandbox::connect() try {
  if (daemon_) return {};
  auto reached = cli::Daemon::reach(options_, cli::need_of(TRY(as_setup(load())).job));
  if (!reached) return setup_error({reached.error(), "daemon_unreachable"});
  daemon_ = std::move(*reached);
  options_.socket = daemon_->socket();  // of several hosts, the one that its sessions are on
  return {};
} catch (const ClientError& error) {
  return tool_error(error);
}

Result<Terms> Sandbox::terms() try {
  Json job = TRY(load()).job;
  job.erase("files");
  job["code"] = "";
  // job.check takes no session, and only a session can have this.
  const bool has_installs = job["installs"] == true;
  job.erase("installs");
  TRY(connect());
  Json contract = daemon_->client().call("job.check", {{"job", std::move(job)}});
  if (has_installs) contract["installs"] = true;
  const Json info = daemon_->client().call("daemon.info");
  for (const Json& policy : info["policies"]) {
    if (policy["name"] == contract["policy"] && policy["problem"].is_null()) {
      return Terms{contract, policy, policy.value("snapshots", Json()).is_null() ? 0 : undo_calls_};
    }
  }
  return fail("the daemon's policies have just changed; try again");
} catch (const ClientError& error) {
  return fail(error.what());
}

ToolResult<> Sandbox::open() {
  cli::LoadedJob loaded = TRY(as_setup(load()));
  if (!loaded.job.value("volumes", Json()).empty()) TRY(check_volumes_are_free());
  const bool has_files = TRY(resume_saved(loaded));
  Json answer = TRY(request("session.open", {{"job", std::move(loaded.job)}}, std::move(loaded.uploads)));
  const Json opened = TRY(as_setup(to_result(std::move(answer))));
  session_.id = opened["id"];
  session_.is_writable = opened["contract"].value("filesystem", "") == "writable";
  session_.can_save_memory = cli::can_save_memory(opened["contract"]);
  if (std::exchange(session_.ended, {}).empty()) return {};
  session_.notice = "The sandbox had ended, as it does when idle or old and when its daemon stops. ";
  session_.notice += has_files
                         ? "Its variables and processes are gone, but its files are kept."
                         : "Its variables, files and processes are gone, and a new one takes its place.";
  if (!has_files && !session_.checkpoints.empty()) {
    session_.notice += " Undoing the calls back to the old sandbox's last one brings back its files.";
  }
  return {};
}

ToolResult<bool> Sandbox::resume_saved(cli::LoadedJob& loaded) {
  if (session_.ended.empty() || !loaded.job.contains("save_as")) return false;
  TRY(request("job.wait", {{"id", session_.ended}}));  // until its files are saved
  const Json saved = TRY(request("snapshot.list", {{"snapshot", loaded.job["save_as"]}}));
  if (saved.value(Json::json_pointer("/result/snapshots/0/job"), "") != session_.ended) return false;
  for (const char* field : {"files", "image"}) loaded.job.erase(field);
  loaded.job["from"] = loaded.job["save_as"];
  loaded.uploads = {};
  return true;
}

// Calls run one at a time, so one that waited for another of our sessions would stop them all.
ToolResult<> Sandbox::check_volumes_are_free() {
  for (const auto& [handle, other] : sessions_) {
    if (other.id.empty() || TRY(request("session.list", {{"id", other.id}})).contains("error")) continue;
    return std::unexpected(
        ToolError({"only one sandbox at a time can have the volumes; use the one that is open"},
                  std::string(name_of(Cause::volume_in_use))));
  }
  return {};
}

ToolResult<Json> Sandbox::save() {
  if (session_.can_save_memory) {
    ToolResult<Json> saved = call("session.snapshot", {{"memory", true}});
    if (saved || session_.id.empty()) return saved;
  }
  return call("session.snapshot", Json::object());
}

ToolResult<Json> Sandbox::restore(const std::string& snapshot) {
  ToolResult<Json> restored = call("session.restore", {{"snapshot", snapshot}});
  if (restored || restored.error().cause != name_of(Cause::memory_unreadable)) return restored;
  return call("session.restore", {{"snapshot", snapshot}, {"memory", false}});
}

ToolResult<> Sandbox::checkpoint(std::string what) {
  if (session_.id.empty()) TRY(open());
  if (undo_calls_ == 0 || !session_.is_writable) return {};
  const ToolResult<Json> saved = save();
  if (!saved && saved.error().cause == name_of(Cause::not_in_policy)) return {};
  if (!saved && (session_.id.empty() || hooks_.intent() != Intent::proceed)) {
    return std::unexpected(saved.error());
  }
  // A full quota must not stop the work. It shows only if this call is to be undone.
  session_.checkpoints.push_front(
      {std::move(what), saved ? ToolResult<std::string>((*saved)["snapshot"].get<std::string>())
                              : std::unexpected(saved.error())});
  forget_checkpoints(session_, undo_calls_);
  return {};
}

ToolResult<Undone> Sandbox::undo(std::size_t calls) {
  const std::size_t most = session_.checkpoints.size();
  if (most == 0) return fail("there is no call that can be undone");
  if (calls > most) return fail("the calls that can be undone are only the last " + std::to_string(most));
  const ToolResult<std::string> snapshot = session_.checkpoints.at(calls - 1).snapshot;
  if (!snapshot) {
    return setup_error(Error{"the files could not be saved before that call: " + snapshot.error().message});
  }
  Undone undone;
  for (std::size_t index = 0; index < calls; ++index) {
    undone.calls.push_back(session_.checkpoints.at(index).what);
  }
  undone.has_memory = TRY(restore(*snapshot)).value("state_kept", false);
  forget_checkpoints(session_, 0, calls);
  return undone;
}

// Nobody waits for the answers. A snapshot that is not deleted expires.
void Sandbox::forget_checkpoints(Session& session, std::size_t first, std::size_t count) {
  for (; count > 0 && first < session.checkpoints.size(); --count) {
    const auto place = session.checkpoints.begin() + static_cast<std::ptrdiff_t>(first);
    if (daemon_ && place->snapshot) {
      daemon_->client().send("snapshot.delete", {{"snapshot", *place->snapshot}});
    }
    session.checkpoints.erase(place);
  }
}

ToolResult<Json> Sandbox::call(const char* method, Json params) {
  const auto send = [&]() -> ToolResult<Json> {
    if (hooks_.intent() != Intent::proceed) return fail("cancelled");
    params["id"] = session_.id;
    return request(method, params);
  };
  const bool is_new = session_.id.empty();
  if (is_new) TRY(open());
  Json answer = TRY(send());
  if (says_session_is_gone(answer) && !is_new) {
    if (handle_ != "") {
      forget_checkpoints(session_, 0);
      return no_such_sandbox(std::exchange(session_, {}).id);
    }
    session_.ended = std::exchange(session_.id, {});
    TRY(open());
    answer = TRY(send());
  }
  if (hooks_.intent() == Intent::cancel && !answer.value(Json::json_pointer("/result/state_kept"), true)) {
    session_.notice = "A cancelled call cost the interpreter its variables. The files are kept.";
  }
  return to_result(std::move(answer));
}

ToolResult<> Sandbox::reset() {
  forget_checkpoints(session_, 0);
  // A refusal means that it has ended already.
  if (!session_.id.empty()) TRY(request("session.close", {{"id", session_.id}}));
  session_ = {};
  return open();
}

ToolResult<Json> Sandbox::request(const char* method, const Json& params, cli::UploadFiles uploads) {
  TRY(connect());
  try {
    return await(method, params, std::move(uploads));
  } catch (const ClientError& error) {
    if (error.reason() != "unavailable") return tool_error(error);
    daemon_.reset();
    return tool_error(error, "; the next call connects again");
  }
}

ToolResult<Json> Sandbox::await(const char* method, const Json& params, cli::UploadFiles uploads) {
  Client& client = daemon_->client();
  Uploader uploader(client);
  const std::int64_t id = uploader.send(method, params, cli::opener_of(std::move(uploads)));
  // A session that is opening is left to open, since the next call needs it.
  bool may_interrupt = !session_.id.empty();
  while (hooks_.intent() != Intent::quit) {
    if (hooks_.intent() == Intent::cancel && std::exchange(may_interrupt, false)) {
      client.send("session.interrupt", {{"id", session_.id}});
    }
    std::optional<Json> message = uploader.receive(hooks_.input, hooks_.signals);
    if (!message) {
      hooks_.on_input();
    } else if ((*message)["id"] == id) {
      return std::move(*message);
    }
  }
  if (session_.id.empty()) abandoned_ = id;
  return fail("cancelled");
}

void Sandbox::idle() try {
  if (daemon_) {
    daemon_->client().receive({hooks_.input, hooks_.signals});
    return;
  }
  std::array<pollfd, 2> waiting{{{hooks_.input, POLLIN}, {hooks_.signals, POLLIN}}};
  ::poll(waiting.data(), waiting.size(), -1);
} catch (const ClientError&) {
  daemon_.reset();
}

// A hang-up ends a session that is still opening, but not one whose answer is on its way.
void Sandbox::finish_opening() {
  const Fd timeout(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  const itimerspec one_second{.it_value = {.tv_sec = 1}};
  if (::timerfd_settime(timeout.get(), 0, &one_second, nullptr) != 0) return;
  while (std::optional<Json> message = daemon_->client().receive({timeout.get()})) {
    if ((*message)["id"] != abandoned_) continue;
    const std::string id = message->value(Json::json_pointer("/result/id"), "");
    if (!id.empty()) sessions_[id] = {id};
    return;
  }
}

void Sandbox::close() try {
  if (!daemon_) return;
  if (abandoned_ != 0) finish_opening();
  for (auto& [handle, session] : sessions_) {
    forget_checkpoints(session, 0);
    if (!session.id.empty()) close_if_open(daemon_->client(), session.id);
  }
} catch (const ClientError&) {
  daemon_.reset();  // it is over either way
}

}  // namespace sandboxd::mcp
