#include "base/codec/text.h"
#include "commands/cli/commands.h"
#include "commands/cli/readable.h"
#include "commands/common/terminal.h"

namespace sandboxd::cli {
namespace {

bool has_writable_root(const Json& contract) { return contract.value("filesystem", "") == "writable"; }

std::string python_in(const Json& contract) {
  if (!has_writable_root(contract)) {
    return in_words(contract["python"]) + ", started " + in_words(contract["start"]);
  }
  const std::string known = contract["python"];
  return "the python3 on the PATH, if there is one" + (known.empty() ? "" : "; the image has " + known);
}

std::string user_in(const Json& contract) {
  const Json& user = contract["user"];
  if (user["uid"] == 1000) return "sandbox (uid 1000), with no capabilities";
  return in_words(user["name"]) + (user["uid"] == 0 ? " of the cell, not of the host" : "");
}

Result<> print_contract(const Json& contract) {
  const std::string image = contract["image"];
  const Json& survives = contract["survives"];
  const std::string kept = survives["only_until_delivered"] ? "until it is delivered, and at most " : "for ";
  Json rows{{"policy", contract["policy"]},
            {"isolation", isolation_of(contract)},
            {"image", image + (image.empty() ? "" : "@") + contract["image_digest"].get<std::string>()},
            {"python", python_in(contract)},
            {"user", user_in(contract)},
            {"files", contract["files"]["given"]},
            {"writable", contract["files"]["writable"]},
            {"read-only", contract["files"]["read_only"]}};
  for (const char* name :
       {"cwd", "from", "save_as", "debuggers", "packages", "destinations", "secrets", "allow", "limits",
        "classification", "signer", "approve", "deadline", "cases", "grading"}) {
    if (contract.contains(name)) rows[name] = contract[name];
  }
  if (contract.contains("gpus")) rows["gpus"] = contract["gpus"].size();
  if (contract.value("emulated", false)) rows["warning"] = kEmulationWarning;
  rows["lifetime"] = (contract.contains("cases") ? "its cases, in at most " : "one run of at most ") +
                     in_words(contract["lifetime_s"]) + " s; then the cell is destroyed";
  rows["outputs"] = survives["outputs"];
  rows["survives"] = "its audit events, and its result and outputs; what is stored is kept " + kept +
                     in_words(survives["retain_s"]) + " s" +
                     (contract.contains("save_as") ? ". All its files stay, as a snapshot" : "") +
                     (contract.contains("volumes") ? ". What it writes in /volumes stays" : "");
  TRY(print_members(rows));
  TRY(print_line(contract["advice"].empty() ? "\nNothing in the code stands out." : ""));
  for (const Json& advice : contract["advice"]) {
    std::string place = advice["file"];
    if (advice["line"] != 0) place += ":" + in_words(advice["line"]);
    TRY(print_line(printable(place + (place.empty() ? "" : ": ") + in_words(advice["message"]))));
  }
  return print_line(in_words(contract["note"]));
}

}  // namespace

Result<int> check_job(const DaemonOptions& daemon, const RunOptions& options, bool is_strict) {
  LoadedJob loaded = TRY(load_job(options.job));
  // A stream is not read only to be checked.
  if (loaded.uploads.erase("") > 0) loaded.job.erase("stdin");
  TRY(loaded.pin());
  TRY(sign_if_asked(loaded, options.job));
  Json params = loaded.params();
  params["explain"] = true;
  const Json contract = TRY(Daemon::reach(daemon, need_of(loaded.job)))->client().call("job.check", params);
  TRY(options.json || ::isatty(STDOUT_FILENO) == 0 ? print_line(to_text(contract, 2))
                                                   : print_contract(contract));
  return is_strict && !contract["advice"].empty() ? 1 : 0;
}

}  // namespace sandboxd::cli
