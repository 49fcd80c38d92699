#include "commands/common/job_source.h"

#include <set>

#include "base/codec/text.h"
#include "base/signing/dsse.h"
#include "contract/destination.h"

namespace sandboxd::cli {
namespace {

// No useful Python program starts with a brace.
bool is_job_file(const std::string& path, std::string_view text) {
  if (path.ends_with(".py")) return false;
  const std::size_t first = text.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return path.ends_with(".json") || path.ends_with(".jsonl") ||
         (first != std::string_view::npos && text[first] == '{');
}

Result<LoadedJob> load_file(const std::string& path) {
  const std::string text = TRY(read_input(path));
  if (!is_job_file(path, text)) return LoadedJob{{{"code", to_content(text)}}, {}, true};
  return during(path == "-" ? "stdin" : path, parse_job_file(text, folder_of(path)));
}

Result<LoadedJob> load_program(const JobSource& source) {
  if (source.code) return LoadedJob{{{"code", to_content(*source.code)}}, {}, true};
  if (source.words.empty()) {
    return fail(source.is_command ? "give the command after --; see --help"
                                  : "name a job file or a script, or give -c CODE; see --help");
  }
  if (source.is_command) return LoadedJob{{{"argv", Json::array()}}, {}, true};
  return load_file(source.words.front());
}

Result<> add_limit(Json& job, const std::string& setting) {
  const std::size_t equals = setting.find('=');
  const auto value = parse_json(equals == std::string::npos ? "" : setting.substr(equals + 1));
  if (!value || !value->is_number()) {
    return fail("--limit takes NAME=NUMBER, such as wall_s=60, not " + in_quotes(setting));
  }
  if (job["limits"].is_null() || job["limits"].is_object()) job["limits"][setting.substr(0, equals)] = *value;
  return {};
}

Result<> set_environment(Json& job, const std::map<std::string, std::string>& fields) {
  // Either of these replaces the other.
  if (fields.contains("image")) {
    job.erase("from");
    job.erase("from_memory");
  }
  if (fields.contains("from")) job.erase("image");
  for (const auto& [name, value] : fields) {
    if (!is_utf8(value)) return fail("the argument " + in_quotes(value) + " is not UTF-8");
    job[name] = value;
  }
  return {};
}

}  // namespace

Result<std::vector<std::string>> parse_network(const std::vector<std::string>& hosts) {
  std::set<std::string> destinations;
  for (const std::string& host : hosts) {
    if (Destination::parse_pattern(host)) {
      destinations.insert(host);
    } else if (Destination::parse_pattern(host + ":80")) {
      destinations.insert({host + ":80", host + ":443"});
    } else {
      return fail("--network takes HOST or HOST:PORT, not " + in_quotes(host));
    }
  }
  return std::vector(destinations.begin(), destinations.end());
}

Result<Json> parse_settings(const char* option, const std::vector<std::string>& settings) {
  Json object = Json::object();
  for (const std::string& setting : settings) {
    if (!is_utf8(setting)) return fail("the argument " + in_quotes(setting) + " is not UTF-8");
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) return fail(option + (" takes NAME=VALUE, not " + in_quotes(setting)));
    object[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  return object;
}

Result<LoadedJob> with_options(LoadedJob loaded, const JobSource& source) {
  if (!source.policy.empty()) loaded.job["policy"] = source.policy;
  if (!source.input_file.empty()) TRY(loaded.set_input(source.input_file));
  for (const std::string& setting : source.limits) TRY(add_limit(loaded.job, setting));
  if (!source.network.empty()) loaded.job["network"] = TRY(parse_network(source.network));
  if (!source.packages.empty()) loaded.job["packages"] = source.packages;
  if (!source.labels.empty()) loaded.job["labels"].merge_patch(TRY(parse_settings("--label", source.labels)));
  if (!source.volumes.empty()) loaded.job["volumes"] = source.volumes;
  if (source.gpus) loaded.job["gpus"] = *source.gpus;
  if (source.installs) loaded.job["installs"] = true;
  TRY(set_environment(loaded.job, source.environment));
  if (source.takes_only_files && loaded.job.contains("from")) loaded.job["from_memory"] = false;
  return loaded;
}

Result<LoadedJob> load_job(const JobSource& source) {
  LoadedJob loaded = TRY(load_program(source));
  const bool has_changes = source.words.size() > 1 || !source.policy.empty() || !source.input_file.empty() ||
                           !source.limits.empty() || !source.network.empty() || !source.environment.empty() ||
                           !source.volumes.empty() || !source.packages.empty() || !source.labels.empty() ||
                           source.gpus || !source.key_file.empty();
  if (loaded.is_envelope() && has_changes) {
    return fail(source.words.front() + " is signed, so no option or argument can change it");
  }
  Json& job = loaded.job;
  for (std::size_t index = source.code || source.is_command ? 0 : 1; index < source.words.size(); ++index) {
    const std::string& argument = source.words[index];
    if (!is_utf8(argument)) return fail("the argument " + in_quotes(argument) + " is not UTF-8");
    Json& arguments = job[job.contains("argv") ? "argv" : "args"];
    if (arguments.is_null() || arguments.is_array()) arguments.push_back(argument);
  }
  return with_options(std::move(loaded), source);
}

Result<> sign_if_asked(LoadedJob& loaded, const JobSource& source) {
  if (source.key_file.empty()) return {};
  const PrivateKey key = TRY(PrivateKey::read(source.key_file));
  TRY(loaded.pin());
  loaded.job = sign_job(std::move(loaded.job), key, std::chrono::seconds(source.valid_s));
  return {};
}

Result<LoadedJob> load_session(const JobSource& source) {
  if (source.words.empty()) return with_options({Json::object()}, source);
  const std::string& path = source.words.front();
  return with_options(TRY(during(path, parse_job_file(TRY(read_input(path)), folder_of(path)))), source);
}

bool can_save_memory(const Json& contract) {
  return contract.value("isolation", "") == "gvisor" && contract.value("volumes", Json()).empty() &&
         contract.value("secrets", Json()).empty();
}

}  // namespace sandboxd::cli
