#include "contract/session_call.h"

#include <algorithm>
#include <climits>

#include "base/codec/crypto.h"
#include "base/codec/json.h"

namespace sandboxd {
namespace {

using FileKind = wire::FileOrder::Kind;

constexpr double kMaxOffset = 9e15;

Checked<SessionCall> start_call(SessionCall::Kind kind, const Field& params) {
  SessionCall call{.kind = kind, .job = {.role = Job::Role::call}};
  if (params["wall_s"]) call.job.limits[Limit::wall_s] = TRY(params["wall_s"].number(0.001, 1e9));
  call.streams = TRY(params["stream"].flag(kind == SessionCall::Kind::process));
  return call;
}

Checked<std::vector<std::string>> parse_tools(const Field& field) {
  constexpr std::size_t kMaxTools = 128;
  constexpr std::size_t kMaxTool = 64;
  const auto is_in_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  std::vector<std::string> tools;
  for (const Field& item : TRY(field.items(kMaxTools))) {
    tools.push_back(TRY(item.text(kMaxTool)));
    const std::string& name = tools.back();
    if (name.empty() || (name[0] >= '0' && name[0] <= '9') || !std::ranges::all_of(name, is_in_name)) {
      return item.wrong("must be a name for a Python function, of ASCII letters, digits and '_'");
    }
  }
  return tools;
}

Checked<std::string> parse_cell_path(const Field& field) {
  std::string path = TRY(field.text(PATH_MAX - 1));
  if (path.empty()) return field.wrong("must not be empty");
  return path;
}

Checked<SessionWork> parse_run(const Field& params) {
  SessionCall call = TRY(start_call(SessionCall::Kind::run, params));
  call.job.input = TRY(parse_content(params["code"]));
  call.job.code_sha256 = sha256(call.job.input);
  call.tools = TRY(parse_tools(params["tools"]));
  return call;
}

Checked<SessionWork> parse_exec(SessionCall::Kind kind, const Field& params) {
  SessionCall call = TRY(start_call(kind, params));
  if (!params["argv"]) return params["argv"].must_be("a list");
  TRY(parse_argv(params["argv"], call.job));
  TRY(parse_input(params["stdin"], call.job));
  call.job.variables = TRY(parse_variables(params["env"]));
  if (params["user"]) call.job.user = TRY(parse_user(params["user"]));
  call.folder = params["cwd"] ? TRY(parse_cell_path(params["cwd"])) : ".";
  TRY(params["pty"].has_only({"rows", "cols"}));
  if (params["pty"]) call.terminal = TRY(TerminalSize::parse(params["pty"]));
  return call;
}

Checked<FileCall> parse_write(const Field& params) {
  using RunBits = wire::FileOrder::RunBits;
  FileCall call{.order = {FileKind::write}, .path = TRY(parse_cell_path(params["path"]))};
  const bool is_folder = TRY(params["directory"].flag(false));
  if (is_folder || params["symlink"]) {
    for (const char* name :
         {"content", "offset", "executable", "draft", "eof", is_folder ? "symlink" : "content"}) {
      if (params[name]) {
        return params[name].wrong(is_folder ? "does not go with directory" : "does not go with symlink");
      }
    }
    call.order.kind = is_folder ? FileKind::make_folder : FileKind::make_link;
    if (!is_folder) call.content = TRY(parse_cell_path(params["symlink"]));
    return call;
  }
  call.content = TRY(parse_content_unless_raw(params["content"]));
  call.order.offset = TRY(params["offset"].whole(0, kMaxOffset, 0));
  call.order.draft = TRY(params["draft"].whole(1, kMaxOffset, 0));
  if (params["eof"] && !params["draft"]) return params["eof"].wrong("goes only with draft");
  call.order.is_last = TRY(params["eof"].flag(false));
  if (params["executable"]) {
    call.order.run_bits = TRY(params["executable"].flag(false)) ? RunBits::set : RunBits::clear;
  }
  return call;
}

Checked<FileCall> parse_read(const Field& params) {
  FileCall call{.order = {FileKind::read}, .path = TRY(parse_cell_path(params["path"]))};
  call.order.offset = TRY(params["offset"].whole(0, kMaxOffset, 0));
  call.order.size = std::min(TRY(params["length"].whole(0, kMaxOffset, kMaxPieceBytes)), kMaxPieceBytes);
  call.is_raw = TRY(params["raw"].flag(false));
  return call;
}

Checked<FileCall> parse_listing(const Field& params) {
  return FileCall{.order = {FileKind::list},
                  .path = params["path"] ? TRY(params["path"].text(PATH_MAX - 1)) : "."};
}

Checked<SessionWork> with_user(Checked<FileCall> call, const Field& params) {
  if (call && params["user"]) call->user = TRY(parse_user(params["user"]));
  return TRY(std::move(call));
}

Checked<SessionWork> parse_connection(const Field& params) {
  return ConnectCall{static_cast<std::uint16_t>(TRY(params["port"].whole(1, UINT16_MAX)))};
}

Checked<SessionWork> parse_reply(const Field& params) {
  const std::uint64_t call = TRY(params["call"].whole(0, kMaxOffset));
  const Field error = params["error"];
  const Field value = params["value"];
  if (!error) return ToolReply{call, R"({"value":)" + (value ? to_text(value.json()) : "null") + "}"};
  if (value) return error.wrong("cannot go together with value; give one of the two");
  const Field message = error["message"] ? error["message"] : error;
  return ToolReply{
      call,
      to_text({{"error", message.json().is_string() ? message.json() : Json(to_text(message.json()))}})};
}

}  // namespace

Checked<TerminalSize> TerminalSize::parse(const Field& holder) {
  const auto rows = static_cast<std::uint16_t>(TRY(holder["rows"].whole(1, UINT16_MAX)));
  return TerminalSize{rows, static_cast<std::uint16_t>(TRY(holder["cols"].whole(1, UINT16_MAX)))};
}

Checked<std::string> parse_content_unless_raw(const Field& field) {
  if (!field["raw"]) return parse_content(field);
  TRY(field.has_only({"raw"}));
  if (!field["raw"].json().is_number_unsigned()) return field["raw"].must_be("an integer, 0 or more");
  return "";
}

std::optional<Checked<SessionWork>> parse_session_work(std::string_view method, const Field& params) {
  if (method == "session.run") return parse_run(params);
  if (method == "session.exec") return parse_exec(SessionCall::Kind::exec, params);
  if (method == "process.start") return parse_exec(SessionCall::Kind::process, params);
  if (method == "session.write") return with_user(parse_write(params), params);
  if (method == "session.read") return with_user(parse_read(params), params);
  if (method == "session.files") return with_user(parse_listing(params), params);
  if (method == "session.connect") return parse_connection(params);
  if (method == "session.reply") return parse_reply(params);
  return std::nullopt;
}

}  // namespace sandboxd
