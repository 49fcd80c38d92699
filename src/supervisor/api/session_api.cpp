#include "supervisor/api/session_api.h"

#include <csignal>

#include "base/codec/text.h"

namespace sandboxd {
namespace {

Checked<int> parse_signal(const Field& field) {
  if (field && field.json().is_number()) return static_cast<int>(TRY(field.whole(1, NSIG - 1)));
  const std::string name = TRY(field.text());
  const auto signal = signal_named(name.starts_with("SIG") ? name : "SIG" + name);
  if (!signal) {
    return field.wrong("cannot be " + in_quotes(name) + R"(; give a name such as "SIGTERM", or a number)");
  }
  return *signal;
}

Checked<std::string> parse_snapshot_reference(const Field& field) {
  std::string snapshot = TRY(field.text(512));
  if (snapshot.empty()) return field.wrong("must not be empty");
  return snapshot;
}

}  // namespace

std::vector<Method> SessionApi::methods() {
  const auto by = [this](auto member) { return std::bind_front(member, this); };
  const auto work = by(&SessionApi::take_work);
  return {
      {"session.open", by(&SessionApi::open), {"job"}},
      {"session.list", by(&SessionApi::list), {"id"}},
      {"session.run", work, {"id", "code", "wall_s", "stream", "tools"}},
      {"session.reply", work, {"id", "call", "value", "error"}},
      {"session.exec", work, {"id", "argv", "stdin", "cwd", "env", "user", "wall_s", "stream"}},
      {"session.write",
       work,
       {"id", "path", "content", "offset", "draft", "eof", "executable", "symlink", "directory", "user"}},
      {"session.read", work, {"id", "path", "offset", "length", "raw", "user"}},
      {"session.files", work, {"id", "path", "user"}},
      {"session.connect", work, {"id", "port"}},
      {"session.snapshot", by(&SessionApi::snapshot), {"id", "name", "memory"}},
      {"session.restore", by(&SessionApi::restore), {"id", "snapshot", "memory"}},
      {"session.fork", by(&SessionApi::fork), {"id", "snapshot", "memory"}},
      {"session.interrupt", by(&SessionApi::interrupt), {"id"}},
      {"session.close", by(&SessionApi::close), {"id"}},
      {"process.start", work, {"id", "argv", "cwd", "env", "user", "pty"}},
      {"process.write", by(&SessionApi::write_to_process), {"process", "content", "eof"}},
      {"process.resize", by(&SessionApi::resize_process), {"process", "rows", "cols"}},
      {"process.signal", by(&SessionApi::signal_process), {"process", "signal"}},
      {"process.wait", by(&SessionApi::wait_for_process), {"process"}},
  };
}

// Another caller's session looks like one that does not exist.
Checked<SessionTask*> SessionApi::find(const Caller& caller, const std::string& id, Right right,
                                       const char* field) const {
  SessionTask* task = jobs_.find<SessionTask>(id).get();
  if (task != nullptr && task->open_session() != nullptr && catalog_.may_see(caller, task->caller().id())) {
    if (right == Right::oversee) return task;
    TRY(caller.check_may_name(task->plan().job.policy, field));
    if (task->caller().id() == caller.id()) return task;
    return refuse(Cause::caller_not_allowed, "only its own caller can work in session " + in_quotes(id),
                  field);
  }
  const auto stored = store_.jobs().find(id);
  const bool has_ended = id.starts_with("session_") && stored != store_.jobs().end() &&
                         catalog_.may_see(caller, stored->second.caller);
  std::string message = "there is no open session " + in_quotes(id);
  if (has_ended) message += "; it has ended, and job.wait or `sbx logs` gives its result";
  if (const std::string saved = jobs_.context().snapshots.latest_of(caller.id(), id); !saved.empty()) {
    message += R"(; to go on from its latest snapshot, open a session with "from": )" + in_quotes(saved);
  }
  return refuse(Cause::no_such_session, std::move(message), field);
}

Checked<SessionTask*> SessionApi::find(const Asked& asked, Right right) const {
  return find(asked.call->caller(), TRY(asked.params["id"].text()), right, "/id");
}

Checked<> SessionApi::open(const Asked& asked) {
  if (!asked.params["job"]) asked.request.job = parse_job(Json::object(), Job::Role::session);
  intake_.open_session(asked.call, std::move(*TRY(asked.job())));
  return {};
}

Checked<> SessionApi::list(const Asked& asked) {
  const SessionTask* only = asked.params["id"] ? TRY(find(asked, Right::oversee)) : nullptr;
  Json sessions = Json::array();
  for (const auto& any : jobs_.sessions()) {
    const auto* task = dynamic_cast<const SessionTask*>(any.get());
    const Session* session = task->open_session();
    if (session == nullptr || !catalog_.may_see(asked.call->caller(), task->caller().id())) continue;
    if (only != nullptr && task != only) continue;
    Json summary = task->summary();
    if (only != nullptr) summary["contract"] = task->contract();
    summary.erase("status");
    summary.update(session->summary());
    sessions.push_back(std::move(summary));
  }
  asked.call->answer({{"sessions", std::move(sessions)}});
  return {};
}

Checked<> SessionApi::take_work(const Asked& asked) {
  const std::string id = TRY(asked.params["id"].text());
  if (!asked.request.work) return asked.params.must_be("an object");
  SessionWork work = TRY(std::move(*asked.request.work));
  const SessionTask* task = TRY(find(asked.call->caller(), id, Right::work, "/id"));
  if (!std::holds_alternative<ToolReply>(work)) TRY(switches_.check(task->plan()));
  if (auto* file = std::get_if<FileCall>(&work); file != nullptr && asked.request.raw_size) {
    file->content = std::move(asked.request.raw);
  }
  return task->open_session()->take(asked.call, std::move(work));
}

Checked<> SessionApi::snapshot(const Asked& asked) {
  const std::string name = asked.params["name"] ? TRY(parse_snapshot_name(asked.params["name"])) : "";
  const SessionTask* task = TRY(find(asked, Right::work));
  const bool has_memory = TRY(asked.params["memory"].flag(false));
  TRY(switches_.check(task->plan()));
  return task->open_session()->snapshot(asked.call, {name, has_memory});
}

Checked<> SessionApi::restore(const Asked& asked) {
  const std::string snapshot = TRY(parse_snapshot_reference(asked.params["snapshot"]));
  SessionTask* task = TRY(find(asked, Right::work));
  Plan session = task->plan();
  session.job.wants_memory = TRY(asked.params["memory"].flag(true));
  return task->restore(asked.call,
                       TRY(intake_.grant_restore(asked.call->caller(), std::move(session), snapshot)));
}

Checked<> SessionApi::fork(const Asked& asked) {
  const std::string snapshot = TRY(parse_snapshot_reference(asked.params["snapshot"]));
  Job session = TRY(find(asked, Right::work))->plan().job;
  session.wants_memory = TRY(asked.params["memory"].flag(true));
  intake_.fork_session(asked.call, std::move(session), snapshot);
  return {};
}

Checked<> SessionApi::interrupt(const Asked& asked) {
  const SessionTask* task = TRY(find(asked, Right::oversee));
  asked.call->answer({{"id", task->id()}, {"interrupted", task->open_session()->interrupt()}});
  return {};
}

Checked<> SessionApi::close(const Asked& asked) {
  TRY(find(asked, Right::oversee))->close(asked.call);
  return {};
}

Checked<Session::Process> SessionApi::find_process(const Asked& asked) const {
  const std::string id = TRY(asked.params[asked.params["id"] ? "id" : "process"].text());
  const auto task = find(asked.call->caller(), id.substr(0, id.find('.')), Right::work, "/process");
  if (!task && task.error().reason() != Reason::not_found) return std::unexpected(task.error());
  const auto process = task ? (*task)->open_session()->find_process(id) : std::nullopt;
  if (!process) {
    return refuse(Cause::no_such_process, "no open session has a process " + in_quotes(id), "/process");
  }
  return *process;
}

Checked<> SessionApi::write_to_process(const Asked& asked) {
  UploadPiece piece = TRY(asked.upload_piece());
  Reservation held = TRY(jobs_.context().admission.hold_bytes(asked.call->caller().id(), piece.bytes.size()));
  piece.done = [done = std::move(piece.done), held = std::move(held)](bool is_open) mutable {
    done(is_open);
  };
  if (CommandStep* step = TRY(find_process(asked)).step) {
    TRY(switches_.check_not_paused());
    return step->write(std::move(piece));
  }
  asked.call->answer({{"open", false}});
  return {};
}

Checked<> SessionApi::resize_process(const Asked& asked) {
  const TerminalSize size = TRY(TerminalSize::parse(asked.params));
  CommandStep* step = TRY(find_process(asked)).step;
  if (step != nullptr) TRY(step->resize(size));
  asked.call->answer({{"running", step != nullptr}});
  return {};
}

Checked<> SessionApi::signal_process(const Asked& asked) {
  const int signal = TRY(parse_signal(asked.params["signal"]));
  CommandStep* step = TRY(find_process(asked)).step;
  if (step != nullptr) step->signal(signal);
  asked.call->answer({{"running", step != nullptr}});
  return {};
}

Checked<> SessionApi::wait_for_process(const Asked& asked) {
  const Session::Process process = TRY(find_process(asked));
  TRY(audited(jobs_.context().audit.catch_up()));
  CallResult::wait_for(process.result, asked.call);
  return {};
}

}  // namespace sandboxd
