#include "commands/build/builder.h"

#include "commands/build/context.h"
#include "commands/build/jobs.h"
#include "commands/build/step_runner.h"
#include "commands/common/job_source.h"
#include "commands/common/terminal.h"

namespace sandboxd::build {
namespace {

Result<> check_name(const std::string& name) {
  if (!is_plain_name(name)) return fail(std::string("--name must be ") + kPlainName);
  if (name.starts_with(kCachePrefix)) return fail("--name cannot start with \"cache-\", since those expire");
  if (name.starts_with("snapshot_")) return fail("--name cannot start with \"snapshot_\", as ids do");
  return {};
}

// As in Docker, a name alone takes its value from our environment, if that has one.
Result<Variables> parse_build_arguments(const std::vector<std::string>& settings) {
  Variables arguments;
  for (const std::string& setting : settings) {
    const std::string name = setting.substr(0, setting.find('='));
    const char* value = name == setting ? std::getenv(name.c_str()) : setting.c_str() + name.size() + 1;
    if (name.empty() || !is_utf8(name) || (value != nullptr && !is_utf8(value))) {
      return fail("--build-arg takes NAME=VALUE in UTF-8, not " + in_quotes(setting));
    }
    if (value != nullptr) arguments[name] = value;
  }
  return arguments;
}

// The local name for each full reference.
using BaseMap = std::map<std::string, std::string>;

Result<BaseMap> parse_bases(const std::vector<std::string>& settings) {
  BaseMap bases;
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == setting.size()) {
      return fail("--base takes REFERENCE=LOCAL, such as ubuntu:24.04=debian, not " + in_quotes(setting));
    }
    bases[full_reference(setting.substr(0, equals))] = setting.substr(equals + 1);
  }
  return bases;
}

std::string local_name(const BaseMap& bases, const std::string& reference) {
  for (const std::string& spelling : {reference, reference.substr(0, reference.find('@'))}) {
    if (const auto found = bases.find(full_reference(spelling)); found != bases.end()) return found->second;
  }
  return reference;
}

Result<Json> find_policy(Client& client, const std::string& name) {
  const Json info = client.call("daemon.info");
  for (const Json& policy : info.at("policies")) {
    if (policy.at("name") != name) continue;
    if (const Json problem = policy.value("problem", Json()); problem.is_string()) {
      return fail("the policy " + in_quotes(name) + " cannot be used: " + problem.get<std::string>());
    }
    if (policy.value("filesystem", "") != "writable" || !policy.value("snapshots", Json()).is_object()) {
      return fail("the policy " + in_quotes(name) +
                  R"( cannot build: it needs "filesystem": "writable" and "snapshots")");
    }
    return policy;
  }
  return fail("the daemon has no policy " + in_quotes(name) + " that you may use; name one with --policy");
}

// A step takes as long as it takes, and all that it prints is wanted.
void raise_limits(Json& job, const Json& policy) {
  for (const char* name : {"wall_s", "output_kib"}) {
    const Json ceiling = policy.at("max_limits").value(name, Json());
    if (ceiling.is_number() && !job["limits"].contains(name)) job["limits"][name] = ceiling;
  }
}

Result<> check_sources(const Context& context, const BuildPlan& plan) {
  for (const Stage& stage : plan.stages) {
    for (const Step& step : stage.steps) {
      if (!step.from) TRY(during(step.origin.place(), Payload::select(context, step)));
    }
  }
  return {};
}

Result<Dockerfile> read_dockerfile(const Context& context, bool skips_metadata) {
  Dockerfile file = TRY(parse_dockerfile(context.dockerfile, skips_metadata));
  for (const Origin& origin : file.skipped) {
    cli::complain(context.dockerfile_name + ": " + origin.place() + ": skipped " + in_quotes(origin.text));
  }
  return file;
}

}  // namespace

Result<> build(const cli::DaemonOptions& daemon, const BuildOptions& options) {
  TRY(check_name(options.name));
  if (daemon.standalone && daemon.state_folder.empty()) {
    return fail("--standalone needs --state-dir here, or the snapshot would be thrown away");
  }
  const BaseMap bases = TRY(parse_bases(options.bases));
  PlanOptions plan_options{.target = options.target};
  plan_options.arguments = TRY(parse_build_arguments(options.arguments));
  JobTerms terms{.ignores_cache = options.ignores_cache};
  terms.network = TRY(cli::parse_network(options.network));
  const cli::JobSource source{.policy = options.policy, .limits = options.limits};
  terms.common = TRY(cli::with_options({Json::object()}, source)).job;
  const Context context = TRY(Context::open(options.folder, options.dockerfile));
  const std::string& file_name = context.dockerfile_name;
  const Dockerfile file = TRY(during(file_name, read_dockerfile(context, options.skips_metadata)));

  const auto connection = TRY(cli::Daemon::reach(daemon));
  Client& client = connection->client();
  const Json policy = TRY(find_policy(client, options.policy));
  raise_limits(terms.common, policy);
  terms.has_root = policy.value("users", Json()) == Json::array({"*"});
  plan_options.find_base = [&](const std::string& reference) {
    return find_base(client, options.policy, local_name(bases, reference));
  };
  const BuildPlan plan = TRY(during(file_name, plan_build(file, plan_options)));
  TRY(during(file_name, check_sources(context, plan)));
  for (const std::string& name : plan.unused_arguments) {
    cli::complain("no ARG takes --build-arg " + in_quotes(name));
  }

  StepRunner runner(client, context, std::move(terms));
  const Base built = TRY(during(file_name, runner.run(plan)));
  client.call("snapshot.name", {{"snapshot", built.id}, {"name", options.name}});
  if (!options.json) return cli::print_line(built.id);
  return cli::print_line(to_text({{"snapshot", built.id},
                                  {"name", options.name},
                                  {"settings", built.settings.to_json()},
                                  {"ran", runner.ran()},
                                  {"cached", runner.cached()}}));
}

}  // namespace sandboxd::build
