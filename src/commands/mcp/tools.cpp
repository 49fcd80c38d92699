#include "commands/mcp/tools.h"

#include <algorithm>
#include <array>

#include "base/codec/text.h"
#include "commands/mcp/advice.h"

namespace sandboxd::mcp {
namespace {

std::unexpected<ToolError> invalid(const Refusal& refusal) {
  return std::unexpected(ToolError({refusal.message}, std::string(name_of(refusal.cause))));
}

template <class T>
ToolResult<T> valid(Checked<T> checked) {
  return checked ? ToolResult<T>(std::move(*checked)) : invalid(checked.error());
}

class ToolCall {
 public:
  ToolCall(const Json& arguments, Sandbox& sandbox, FileSharer& sharer, std::size_t text_bytes)
      : arguments_(arguments, "the arguments"), sandbox_(sandbox), sharer_(sharer), text_bytes_(text_bytes) {}

  ToolResult<Answer> run_python() {
    TRY(takes({"code", "wall_s"}));
    const std::string code = TRY(valid(arguments_["code"].text()));
    TRY(sandbox_.checkpoint("run_python " + in_quotes(code)));
    return answer_to(TRY(run("session.run", {{"code", code}})));
  }

  ToolResult<Answer> run_command() {
    constexpr std::size_t kMaxArgument = (std::size_t{128} << 10U) - 1;
    TRY(takes({"command", "wall_s"}));
    const std::string command = TRY(valid(arguments_["command"].text(kMaxArgument)));
    TRY(sandbox_.checkpoint("run_command " + in_quotes(command)));
    Json result = TRY(run("session.exec", {{"argv", {"bash", "-c", "--", command}}}));
    if (result.value("exec_errno", 0) == ENOENT) {
      result = TRY(run("session.exec", {{"argv", {"sh", "-c", "--", command}}}));
    }
    return answer_to(result);
  }

  ToolResult<Answer> read_file() {
    TRY(takes({"path", "offset"}));
    const std::string path = TRY(valid(arguments_["path"].text()));
    const std::uint64_t offset = TRY(valid(arguments_["offset"].whole(0, 9e15, 0)));
    const ToolResult<Json> piece = read(path, offset, text_bytes_);
    if (!piece && piece.error().code == EISDIR) return list(path);
    const std::string bytes = TRY(piece)["content"];
    const std::uint64_t size = (*piece)["size"];
    if (offset == 0 && !image_type(bytes).empty()) return picture(path, size);
    if (bytes.contains('\0')) {
      return fail(in_quotes(path) + " has " + std::to_string(size) +
                  " bytes that are neither UTF-8 text nor a picture; read it with run_python");
    }
    return page(bytes, offset, size);
  }

  ToolResult<Answer> write_file() {
    TRY(takes({"path", "content"}));
    const std::string path = TRY(valid(arguments_["path"].text()));
    const Field content = arguments_["content"];
    if (!content || !content.json().is_string()) return invalid(content.must_be("a string").error());
    TRY(sandbox_.checkpoint("write_file " + in_quotes(path)));
    const std::uint64_t size =
        TRY(sandbox_.call("session.write", {{"path", path}, {"content", content.json()}}))["size"];
    return Answer{{"Wrote " + std::to_string(size) + " bytes to " + in_quotes(path) + "."}};
  }

  ToolResult<Answer> share_file() {
    TRY(takes({"path"}));
    return sharer_.share(sandbox_, TRY(valid(arguments_["path"].text())));
  }

  ToolResult<Answer> undo() {
    TRY(takes({"calls"}));
    const Undone undone = TRY(sandbox_.undo(TRY(valid(arguments_["calls"].whole(1, 100, 1)))));
    std::string text = "Undone:\n";
    for (const std::string& call : undone.calls) text += call + "\n";
    text += undone.has_memory ? "The files, variables and processes are as they were before."
                              : "The files are as they were before. All variables and processes are gone.";
    return Answer{{text}};
  }

  ToolResult<Answer> reset() {
    TRY(takes({}));
    TRY(sandbox_.reset());
    return Answer{{"This is a new sandbox. The old one's variables, files and processes are gone."}};
  }

 private:
  // Every tool also takes a sandbox's handle, and this enters it.
  ToolResult<> takes(Names names) {
    names.emplace_back("sandbox");
    if (const Checked<> checked = arguments_.has_only(names); !checked) return invalid(checked.error());
    const Field handle = arguments_["sandbox"];
    if (!handle) return sandbox_.enter("");
    const std::string given = TRY(valid(handle.text()));
    if (given.empty()) {
      return invalid(handle.must_be("a sandbox's handle, or " + in_quotes(kNewSandbox)).error());
    }
    return sandbox_.enter(given);
  }

  ToolResult<Json> run(const char* method, Json params) {
    if (const Field wall_s = arguments_["wall_s"]) params["wall_s"] = wall_s.json();
    return sandbox_.call(method, std::move(params));
  }

  Answer answer_to(const Json& result) {
    double max_wall_s = 0;
    if (result["status"] == "timeout") {
      if (const Result<Terms> terms = sandbox_.terms()) max_wall_s = terms->policy["max_limits"]["wall_s"];
    }
    return answer_from(result, text_bytes_, advice_on_result(result, max_wall_s));
  }

  ToolResult<Json> read(const std::string& path, std::uint64_t offset, std::size_t length) {
    return sandbox_.call("session.read",
                         {{"path", path}, {"offset", offset}, {"length", length}, {"raw", true}});
  }

  ToolResult<Answer> picture(const std::string& path, std::uint64_t size) {
    if (size > kImageBytes) {
      return fail(in_quotes(path) + " has " + std::to_string(size) + " bytes, and a picture can have " +
                  std::to_string(kImageBytes) + "; make a smaller copy");
    }
    std::string bytes = TRY(read(path, 0, kImageBytes))["content"];
    std::string type = image_type(bytes);
    if (type.empty()) return fail(in_quotes(path) + " changed while it was read; try again");
    return Answer{{}, {Image{std::move(type), std::move(bytes)}}};
  }

  ToolResult<Answer> list(const std::string& path) {
    const Json listing = TRY(sandbox_.call("session.files", {{"path", path}}));
    std::string text;
    std::size_t left = listing["entries"].size();
    for (const Json& entry : listing["entries"]) {
      if (text.size() >= text_bytes_) break;
      text += printable(entry["name"].get<std::string>()) + (entry["type"] == "directory" ? "/\n" : "\n");
      --left;
    }
    if (left > 0) text += "[and " + std::to_string(left) + " more]";
    return Answer{{text.empty() ? "[an empty folder]" : text}};
  }

  // Remarks are texts of their own, so that the file's text is exact.
  static Answer page(std::string_view text, std::uint64_t offset, std::uint64_t size) {
    if (text.empty()) return {{"[no text: the file has " + std::to_string(size) + " bytes]"}};
    if (offset + text.size() < size) text = without_partial_end(text);
    Answer answer{{std::string(text)}};
    if (!is_utf8(text)) answer.texts.emplace_back("[bytes that are not UTF-8 are shown as U+FFFD]");
    if (const std::uint64_t end = offset + text.size(); end < size) {
      answer.texts.push_back("[the file has " + std::to_string(size) + " bytes; read on with offset " +
                             std::to_string(end) + "]");
    }
    return answer;
  }

  Field arguments_;
  Sandbox& sandbox_;
  FileSharer& sharer_;
  std::size_t text_bytes_;
};

struct Tool {
  std::string_view name;
  ToolResult<Answer> (ToolCall::*work)();
};

constexpr std::array<Tool, 7> kTools{{{"run_python", &ToolCall::run_python},
                                      {"run_command", &ToolCall::run_command},
                                      {"read_file", &ToolCall::read_file},
                                      {"write_file", &ToolCall::write_file},
                                      {"share_file", &ToolCall::share_file},
                                      {"undo", &ToolCall::undo},
                                      {"reset", &ToolCall::reset}}};

}  // namespace

Names tool_names() {
  Names names;
  for (const Tool& tool : kTools) names.push_back(tool.name);
  return names;
}

Answer call_tool(std::string_view name, const Json& arguments, Sandbox& sandbox, FileSharer& sharer,
                 std::size_t text_bytes) {
  ToolCall call(arguments, sandbox, sharer, text_bytes);
  ToolResult<Answer> answer = std::invoke(std::ranges::find(kTools, name, &Tool::name)->work, call);
  return answer ? std::move(*answer)
                : Answer{{advice_on_error(answer.error())}, {}, true, answer.error().cause};
}

}  // namespace sandboxd::mcp
