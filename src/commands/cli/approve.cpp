#include <termios.h>

#include "base/codec/text.h"
#include "base/sys/files.h"
#include "commands/cli/operator_commands.h"
#include "commands/cli/pages.h"
#include "commands/cli/readable.h"
#include "commands/common/save_artifacts.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {
namespace {

// Every line starts with a margin, so that none can pass for a line of ours.
Result<> print_text(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    shown += "  | ";
    for (std::string_view rest = text.substr(0, end); !rest.empty();) {
      const std::size_t tab = std::min(rest.find('\t'), rest.size());
      shown.append(all_visible(rest.substr(0, tab))).append(rest.substr(tab, 1));
      rest.remove_prefix(std::min(tab + 1, rest.size()));
    }
    shown += '\n';
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return print(STDOUT_FILENO, shown);
}

// Gives whether all of it could be shown.
Result<bool> print_file(const std::string& title, const Json& file) {
  const std::string heading = '\n' + all_visible(title) + (file.contains("executable") ? ", executable" : "");
  if (file.contains("symlink")) {
    TRY(print_line(heading + ", a link to " + all_visible(to_text(file["symlink"]))));
  }
  if (file.contains("directory")) TRY(print_line(heading + ", a folder"));
  if (!file.contains("size")) return true;
  const bool is_shown = file.contains("content");
  TRY(print_line(heading + ", " + to_text(file["size"]) + " bytes" +
                 (is_shown ? ":" : ", NOT SHOWN, sha256 " + in_words(file["sha256"]))));
  if (is_shown) TRY(print_text(from_content(file["content"]).value_or("")));
  return is_shown;
}

// Those of the `names` that `holder` has. Gives how many could not be shown.
Result<std::size_t> print_contents(const Json& holder, const std::string& prefix,
                                   std::initializer_list<const char*> names) {
  std::size_t hidden = 0;
  for (const char* name : names) {
    // To expect no output is not the same as to expect nothing.
    if (!holder.contains(name) || (holder[name]["size"] == 0 && std::string_view(name) != "expect")) continue;
    hidden += TRY(print_file(prefix + name, holder[name])) ? 0U : 1U;
  }
  return hidden;
}

Result<std::size_t> print_cases(const Json& cases) {
  std::size_t hidden = 0;
  for (std::size_t index = 0; index < cases.size(); ++index) {
    const Json& test = cases[index];
    const std::string prefix = "case " + std::to_string(index + 1) + " ";
    if (test.contains("args")) TRY(print_line("\n" + prefix + "args " + all_visible(to_text(test["args"]))));
    hidden += TRY(print_contents(test, prefix, {"call", "stdin", "expect"}));
  }
  return hidden;
}

// Every field, since all of them are released.
Result<> print_case_result(const std::string& title, const Json& ended) {
  Json facts = ended;
  for (const char* name : {"output", "output_base64", "stderr", "stderr_base64", "exception"}) {
    facts.erase(name);
  }
  TRY(print_line("\n" + title + ": " + all_visible(in_words(facts))));
  for (const char* name : {"output", "stderr", "exception"}) {
    if (!ended.contains(name)) continue;
    TRY(print_line(title + " " + name + ":"));
    TRY(print_text(ended[name].is_string() ? stream_of(ended, name) : to_text(ended[name], 2)));
  }
  return {};
}

Result<std::size_t> print_outputs(const Json& result) {
  TRY(print_line("\nIt ended as " + in_words(result["status"]) + ", and this is to be released:"));
  TRY(print_text(result.value("message", "")));
  for (std::size_t index = 0; result.contains("cases") && index < result["cases"].size(); ++index) {
    TRY(print_case_result("case " + std::to_string(index + 1), result["cases"][index]));
  }
  for (const std::string name : {"stdout", "stderr"}) {
    if (result[name + "_bytes"] != 0) {
      TRY(print_file(name,
                     {{"size", result[name + "_bytes"]}, {"content", to_content(stream_of(result, name))}}));
    }
  }
  for (const char* name : {"exception", "displays", "skipped", "denials"}) {
    if (result[name].empty()) continue;
    TRY(print_line(std::string("\n") + name + ":"));
    TRY(print_text(to_text(result[name], 2)));
  }
  std::size_t hidden = 0;
  for (const Json& artifact : result["artifacts"]) {
    hidden += TRY(print_file("artifact " + to_text(artifact["path"]), artifact)) ? 0U : 1U;
  }
  return hidden;
}

Result<> print_request(const Json& request) {
  const Json& subject = request["subject"];
  const Json& contract = subject["contract"];
  Json rows{{"job", request["id"]},
            {"caller", request["caller"]},
            {"asks for", request["asks"]},
            {"expires", request["expires"]}};
  for (const char* name :
       {"policy", "isolation", "emulated", "filesystem", "image_digest", "from", "save_as", "classification",
        "signer", "datasets", "volumes", "packages", "secrets", "limits", "cases", "grading"}) {
    if (contract.contains(name) && !contract[name].empty()) rows[name] = contract[name];
  }
  if (contract.contains("gpus")) rows["gpus"] = contract["gpus"].size();
  // As JSON, which shows where each of the caller's strings ends.
  for (const char* name : {"user", "cwd"}) {
    if (contract.contains(name)) rows[name] = all_visible(to_text(contract[name]));
  }
  for (const char* name : {"image", "settings", "save_settings", "destinations", "build", "argv", "args",
                           "env", "outputs", "labels"}) {
    if (subject.contains(name) && !subject[name].empty()) rows[name] = all_visible(to_text(subject[name]));
  }
  TRY(print_members(rows));
  // First, so that many cases do not push the code out of sight.
  std::size_t hidden = subject.contains("cases") ? TRY(print_cases(subject["cases"])) : 0;
  hidden += TRY(print_contents(subject, "", {"checker", "code", "stdin"}));
  for (const Json& file : subject["files"]) {
    hidden += TRY(print_file("file " + to_text(file["path"]), file)) ? 0U : 1U;
  }
  if (subject.contains("result")) hidden += TRY(print_outputs(subject["result"]));
  // Again, since the top may have scrolled away.
  return print_line(
      "\n" + printable(name_of_caller(request["caller"])) + " asks for: " + in_words(request["asks"]) + "." +
      (hidden > 0 ? " Too large to be shown above: " + std::to_string(hidden) + " of its files." : ""));
}

Result<> decide(Client& client, const ApproveOptions& options, const std::string& id, bool allows,
                const std::string& sha256) {
  client.call("approval.decide", {{"id", id},
                                  {"allow", allows},
                                  {"sha256", sha256.empty() ? Json() : Json(sha256)},
                                  {"reason", options.reason}});
  return print_line(id + (allows ? " allowed" : " denied"));
}

bool is_interactive(const ApproveOptions& options) {
  return !options.json && ::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1;
}

Result<> review(Client& client, const ApproveOptions& options, const std::string& id) {
  const Json request = client.call("approval.show", {{"id", id}});
  if (!options.artifact_folder.empty() && request["subject"].contains("result")) {
    TRY(save_artifacts(client, request["subject"]["result"],
                       TRY(open_output_folder(options.artifact_folder))));
  }
  if (options.json) return print_line(to_text(request));
  TRY(print_request(request));
  const std::string sha256 = request["sha256"];
  if (!is_interactive(options)) {
    return print_line("To allow it: sbx approve " + id + " --allow " + sha256 +
                      "\nTo deny it:  sbx approve " + id + " --deny");
  }
  ::tcflush(STDIN_FILENO, TCIFLUSH);  // what was typed before it was shown is no answer
  TRY(print(STDOUT_FILENO, "Type allow or deny, or nothing to leave it waiting: "));
  const std::string answer = TRY(read_once(STDIN_FILENO, kKiB));
  if (answer != "allow\n" && answer != "deny\n") return print_line(id + " is still waiting");
  return decide(client, options, id, answer == "allow\n", sha256);
}

Result<int> go_through_all(Client& client, const ApproveOptions& options) {
  const Json waiting = list_all(client, "approval.list", "approvals");
  std::vector<std::vector<std::string>> rows{{"ID", "CALLER", "POLICY", "ASKS FOR", "EXPIRES"}};
  for (const Json& request : waiting) {
    if (options.json) TRY(print_line(to_text(request)));
    rows.push_back({request["id"], name_of_caller(request["caller"]), request["policy"],
                    in_words(request["asks"]), request["expires"]});
  }
  if (!options.json) {
    TRY(waiting.empty() ? print_line("Nothing is waiting for approval.") : print_table(rows));
  }
  for (const Json& request : waiting) {
    if (!is_interactive(options) || request["sha256"].is_null()) continue;
    try {
      TRY(print_line(""));
      TRY(review(client, options, request["id"]));
    } catch (const ClientError& error) {
      if (error.reason() != "not_found") throw;
      complain(error.what());
    }
  }
  return 0;
}

}  // namespace

Result<int> approve(const DaemonOptions& daemon, const ApproveOptions& options) {
  const auto connection = TRY(Daemon::reach(daemon));
  Client& client = connection->client();
  if (options.id.empty()) return go_through_all(client, options);
  const bool decides = options.denies || !options.allowed_sha256.empty();
  TRY(decides ? decide(client, options, options.id, !options.denies, options.allowed_sha256)
              : review(client, options, options.id));
  return 0;
}

}  // namespace sandboxd::cli
