#include "commands/mcp/descriptions.h"

#include <span>

#include "base/codec/text.h"
#include "contract/packages.h"

namespace sandboxd::mcp {
namespace {

using Words = std::vector<std::string>;

// What the terms add to the descriptions.
struct Facts {
  std::string python, limits, reach, lifetime, problem;
  std::string folder = "/workspace";
  Json wall_s{{"type", "number"}, {"description", "Seconds after which this call is stopped"}};
  bool has_network = false;
};

// Every conversation carries the descriptions, so a very long list is cut.
std::string listed(const Words& words) {
  constexpr std::size_t kMaxWords = 100;
  std::string text;
  for (const std::string& word : std::span(words).first(std::min(words.size(), kMaxWords))) {
    text += (text.empty() ? "" : ", ") + word;
  }
  if (words.size() > kMaxWords) text += " and " + std::to_string(words.size() - kMaxWords) + " more";
  return text;
}

std::string amount(const Json& holder, const char* key) { return number_text(holder[key].get<double>()); }

bool is_writable(const Terms& terms) { return terms.contract.value("filesystem", "") == "writable"; }

std::string python_of(const Terms& terms) {
  // A snapshot, or an earlier command, may have brought another Python than the image's.
  if (is_writable(terms)) {
    return " It is the sandbox's python3, which must be 3.10 or later. If there is none, use run_command."
           " Magics and ! lines work if it has IPython.";
  }
  Words packages = terms.contract.value("packages", Words());
  std::ranges::copy(terms.policy.value("image_packages", Words()), std::back_inserter(packages));
  const bool has_ipython = std::ranges::any_of(packages, [](const std::string& package) {
    return normal_name(package.substr(0, package.find_first_of("[=<>!~ "))) == "ipython";
  });
  const std::string magics = has_ipython ? " IPython's magics, such as %time, and ! lines work."
                                         : " Magics and ! lines need IPython, which it lacks.";
  const bool can_install = terms.contract.value("installs", false);
  const std::string no_packages = can_install ? "." : ". Count on no other package.";
  return magics + (can_install && has_ipython ? " So does %pip install." : "") + " It is Python " +
         terms.contract["python"].get<std::string>() + " with the standard library" +
         (packages.empty() ? no_packages : " and: " + listed(packages) + ".");
}

std::string limits_of(const Terms& terms) {
  const Json& limits = terms.contract["limits"];
  std::string text = " A call is stopped after " + amount(limits, "wall_s") + " s";
  if (terms.policy["max_limits"]["wall_s"] > limits["wall_s"]) {
    text += " (wall_s raises that, up to " + amount(terms.policy["max_limits"], "wall_s") + ")";
  }
  if (!limits["cpu_s"].is_null()) text += ", or " + amount(limits, "cpu_s") + " s of CPU time";
  return text + ". The sandbox has " + amount(limits, "memory_mib") + " MiB of memory, " +
         amount(limits, "disk_mib") + " MiB of disk, " + amount(limits, "cpus") + " CPU and " +
         amount(limits, "processes") + " processes or threads.";
}

std::string bans_of(const Terms& terms) {
  const Json allow = terms.policy.value("allow", Json::object());
  std::string text;
  if (!allow.value("subprocess", true)) text += " Its policy refuses all commands and new processes.";
  if (!allow.value("sockets", true)) text += " Its policy refuses sockets.";
  return text;
}

std::string system_of(const Terms& terms) {
  if (!is_writable(terms)) return "";
  return " It is a whole Linux system of its own, with a writable root, and calls run as the user " +
         in_quotes(terms.contract["user"].get<std::string>()) + ". Without bash, commands run in sh.";
}

std::string network_of(const Terms& terms) {
  const Words hosts = terms.contract.value("network", Words());
  const bool can_install = terms.contract.value("installs", false);
  if (hosts.empty() && !can_install) return " It has no network, so nothing can be downloaded or installed.";
  std::string text = hosts.empty()
                         ? " It has no network."
                         : " Its only network is an HTTP proxy, already set, to: " + listed(hosts) + ".";
  if (!can_install) return text;
  const Words allowed = terms.policy.value("packages", Words());
  return text + " The command `pip install NAME` needs no network, and works for " +
         (std::ranges::count(allowed, "*") > 0 ? "any package that has a wheel"
                                               : "the names that match: " + listed(allowed)) +
         ".";
}

std::string reach_of(const Terms& terms) {
  std::string text = network_of(terms);
  Words secrets;
  for (const std::string& name : terms.contract.value("secrets", Words())) {
    const Json secret = terms.policy["secrets"].value(name, Json::object());
    secrets.push_back("$" + secret.value("env", "") + " (" + listed(secret.value("hosts", Words())) + ")");
  }
  if (!secrets.empty()) text += " Credentials for requests through the proxy: " + listed(secrets) + ".";
  Words datasets = terms.contract["datasets"];
  for (std::string& name : datasets) name.insert(0, "/data/");
  if (!datasets.empty()) text += " Read-only data is in: " + listed(datasets) + ".";
  Words volumes = terms.contract.value("volumes", Words());
  for (std::string& name : volumes) name.insert(0, "/volumes/");
  if (!volumes.empty()) text += " Files outlive the sandbox in: " + listed(volumes) + ".";
  if (terms.contract.contains("gpus")) {
    text += " GPUs: " + std::to_string(terms.contract["gpus"].size()) + ".";
  }
  return text;
}

std::string undo_of(const Terms& terms) {
  const std::string back =
      " back to how they were before the last calls of run_python, run_command and write_file. ";
  const std::string text = cli::can_save_memory(terms.contract)
                               ? "Takes all files, variables and processes" + back +
                                     "If only the files could be brought back, the result says so."
                               : "Takes all files" + back + "All variables and processes are lost.";
  return text + " What went over the network, or into /volumes, stays.";
}

Facts facts_of(const Result<Terms>& terms) {
  if (!terms) {
    return {.problem =
                " When this was written the sandbox could not be used. If a call fails, tell the user: " +
                terms.error().message};
  }
  const Json& session = terms->policy["session"];
  Facts facts{.python = python_of(*terms),
              .limits = limits_of(*terms) + bans_of(*terms),
              .reach = system_of(*terms) + reach_of(*terms),
              .lifetime = " A sandbox ends by itself after " + amount(session, "idle_s") +
                          " s without a call, and at the age of " + amount(session, "lifetime_s") + " s.",
              .folder = terms->contract.value("cwd", "/workspace"),
              .has_network = terms->contract.contains("network")};
  facts.wall_s["maximum"] = terms->policy["max_limits"]["wall_s"];
  return facts;
}

Json text_argument(const std::string& description) {
  return {{"type", "string"}, {"description", description}};
}

Json schema(Json properties, const Words& required) {
  return {{"type", "object"},
          {"properties", std::move(properties)},
          {"required", required},
          {"additionalProperties", false}};
}

}  // namespace

Json describe_tools(const Result<Terms>& terms, const FileSharer& sharer, std::size_t text_bytes,
                    bool with_handles) {
  const Facts facts = facts_of(terms);
  const std::string bytes = std::to_string(text_bytes) + " bytes";
  const std::string bounds =
      " Of output past " + bytes + ", the middle is left out." + facts.limits + facts.reach;
  const Json path = text_argument("In the sandbox: absolute, or relative to " + facts.folder);
  const Json offset{{"type", "integer"}, {"minimum", 0}, {"description", "The byte to start at"}};
  const Json handle{
      {"type", "string"},
      {"description", "The handle that an earlier result gave. Without one, give " + in_quotes(kNewSandbox) +
                          " to start a sandbox; the result then gives its handle." + facts.lifetime}};
  const Json runs{{"openWorldHint", facts.has_network}};
  const Json reads{{"readOnlyHint", true}, {"openWorldHint", false}};
  const Json replaces{{"idempotentHint", true}, {"openWorldHint", false}};

  Json tools = Json::array();
  const auto add = [&](const char* name, const char* title, const std::string& description, Json input,
                       const Json& hints) {
    if (with_handles) {
      input["properties"]["sandbox"] = handle;
      input["required"].push_back("sandbox");
    }
    tools.push_back({{"name", name},
                     {"title", title},
                     {"description", description + facts.problem},
                     {"inputSchema", std::move(input)},
                     {"annotations", hints}});
  };
  add("run_python", "Run Python",
      "Runs Python in the sandbox, as a notebook does: variables, imports and files stay between calls. "
      "Gives "
      "what the code printed, the value of its last expression, and as images any matplotlib figures and "
      "pictures given to display(). Other charts, such as Plotly's, cannot be shown; write one to a file to "
      "share it. The working folder is " +
          facts.folder + "." + bounds + facts.python,
      schema({{"code", text_argument("Python source")}, {"wall_s", facts.wall_s}}, {"code"}), runs);
  add("run_command", "Run a command",
      "Runs a bash command in the sandbox, and gives its output and any exit code but 0. Each call starts "
      "in " +
          facts.folder + ", with no input. Background processes live on." + bounds,
      schema({{"command", text_argument("A bash script")}, {"wall_s", facts.wall_s}}, {"command"}), runs);
  add("read_file", "Read a file",
      "Reads a file of the sandbox: text, " + bytes +
          " at a time, or a PNG, JPEG, GIF or WebP picture. Lists a folder.",
      schema({{"path", path}, {"offset", offset}}, {"path"}), reads);
  add("write_file", "Write a file", "Creates or replaces a text file in the sandbox, and makes its folders.",
      schema({{"path", path}, {"content", text_argument("The whole text")}}, {"path", "content"}), replaces);
  const Json adds{{"destructiveHint", false}, {"openWorldHint", false}};
  add("share_file", "Give the user a file",
      "Gives the user a file of the sandbox, such as a report, a spreadsheet or a chart. They cannot open "
      "the sandbox's paths, so use this for each file that they should have. " +
          sharer.terms(),
      schema({{"path", path}}, {"path"}), adds);
  if (terms && terms->undo_calls > 0) {
    const Json calls{{"type", "integer"},
                     {"minimum", 1},
                     {"maximum", terms->undo_calls},
                     {"description", "How many; 1 by default"}};
    add("undo", "Undo calls", undo_of(*terms), schema({{"calls", calls}}, {}), {{"openWorldHint", false}});
  }
  add("reset", "Reset the sandbox",
      "Replaces the sandbox by a new one. All variables, processes and changes to files are lost." +
          facts.lifetime,
      schema(Json::object(), {}), replaces);
  return tools;
}

}  // namespace sandboxd::mcp
