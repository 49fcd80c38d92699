#include "commands/cli/verify.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include "base/codec/json.h"
#include "base/sys/files.h"
#include "base/sys/process.h"
#include "commands/common/causes.h"

namespace sandboxd::cli {
namespace {

// Things of the host that exist while the probes run, for them to look for.
struct Canaries {
  Fd server;
  Json arguments;
};

Result<Canaries> make_canaries() {
  Canaries canaries{TRY(own(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"))};
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  TRY(check(::bind(canaries.server.get(), generic, size), "bind to loopback"));
  TRY(check(::listen(canaries.server.get(), 4), "listen"));
  TRY(check(::getsockname(canaries.server.get(), generic, &size), "getsockname"));
  utsname kernel{};
  TRY(check(::uname(&kernel), "uname"));
  const auto program = TRY(read_link("/proc/self/exe"));
  const auto boot_id = TRY(read_file("/proc/sys/kernel/random/boot_id"));
  canaries.arguments =
      Json::array({std::to_string(ntohs(address.sin_port)), program, kernel.release, boot_id});
  return canaries;
}

// A probe's job may lower a limit, but never asks for more than the policy gives.
Json job_of(const Json& probe, const Json& base, const Json& usual_limits, const Canaries& canaries) {
  Json job = probe["job"];
  std::string code;
  for (const Json& line : probe["job"]["code"]) code += line.get<std::string>() + "\n";
  job.update(base);
  job.update({{"code", code}, {"args", canaries.arguments}});
  const Json limits = job.value("limits", Json::object());
  for (const auto& [name, value] : limits.items()) {
    if (!usual_limits[name].is_null()) job["limits"][name] = std::min(value, usual_limits[name]);
  }
  return job;
}

std::string seen_in(const Json& result) {
  std::string seen = result["stdout"];
  seen = seen.substr(0, std::min<std::size_t>(seen.find('\n'), 80));
  if (!result["exception"].is_null()) seen += result["exception"]["message"].get<std::string>();
  if (seen.empty()) seen = result["status"];
  for (const Json& limit : result["limits_hit"]) seen += ", reported " + limit.get<std::string>();
  for (const Json& denial : result["denials"]) seen += ", reported " + denial["name"].get<std::string>();
  return seen;
}

// Where the result has a list, the expected value is one of its items: any job may also report `cpus`.
bool holds(const Json& expected, const Json& result) {
  return std::ranges::all_of(expected.items(), [&](const auto& fact) {
    const Json seen = result.value(Json::json_pointer(fact.key()), Json());
    return seen == fact.value() ||
           (seen.is_array() && std::find(seen.begin(), seen.end(), fact.value()) != seen.end());
  });
}

// What a probe's `when` can ask about. The defaults are for a daemon that is too old to say.
Json kind_of_cell(const Json& policy) {
  return {{"writable", policy.value("filesystem", "") == "writable"},
          {"guest", policy.value("isolation", "namespaces") != "namespaces"},
          {"root", policy.value("users", Json()) == Json::array({"*"})},
          {"debuggers", policy.value("debuggers", false)},
          {"subprocess", policy.value(Json::json_pointer("/allow/subprocess"), true)}};
}

bool applies(const Json& probe, const Json& kind) {
  const Json conditions = probe.value("when", Json::object());
  return std::ranges::all_of(conditions.items(),
                             [&](const auto& each) { return kind.at(each.key()) == each.value(); });
}

}  // namespace

Result<> verify_boundary(Client& client, const Json& policy, Json base, Findings& findings) {
  const Json probes = TRY(parse_json(TRY(read_file(TRY(install_prefix()) + "/share/sandboxd/probes.json"))));
  const Canaries canaries = TRY(make_canaries());
  const Json kind = kind_of_cell(policy);
  if (kind["root"] == true) base["user"] = "0:0";
  base["code"] = "";
  const Json usual_limits = client.call("job.check", {{"job", base}})["limits"];
  for (const Json& probe : probes) {
    if (!applies(probe, kind)) continue;
    Json result;
    for (int run = 0; run < probe.value("runs", 1); ++run) {
      result = client.call("job.run", {{"job", job_of(probe, base, usual_limits, canaries)}});
    }
    if (has_cause(result, Cause::python_missing)) {
      return fail("they are written in Python, which this image lacks; name another with --image");
    }
    if (holds(probe["expect"], result)) {
      findings.ok(probe["promise"], seen_in(result));
    } else {
      findings.fail(probe["promise"], seen_in(result) + "; " + result["message"].get<std::string>());
    }
  }
  return {};
}

}  // namespace sandboxd::cli
