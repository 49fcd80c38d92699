#include "contract/config.h"

#include "base/codec/json.h"
#include "base/sys/files.h"

namespace sandboxd {
namespace {

Checked<> parse_key_files(const Field& root, Config& config) {
  for (const Field& key : TRY(root["trusted_keys"].members())) {
    if (!is_plain_name(key.key())) return key.wrong(std::string("must have ") + kPlainName);
    TRY(key.has_only({"file", "policies"}));
    Config::TrustedKey& trusted = config.trusted_keys[key.key()];
    trusted.file = TRY(key["file"].absolute_path());
    trusted.policies = TRY(key["policies"].texts());
    if (trusted.policies.empty()) {
      return key["policies"].wrong(R"(must list the policies that the key may sign for, or "*")");
    }
  }
  for (const Field& file : TRY(root["store_keys"].items())) {
    config.store_key_files.push_back(TRY(file.absolute_path()));
  }
  return {};
}

Checked<> parse_tiers(const Field& root, Config& config) {
  const Names levels = classification_names();
  TRY(root["min_isolation"].has_only(levels));
  for (std::size_t level = 0; level < levels.size(); ++level) {
    config.min_isolation[static_cast<Classification>(level)] =
        TRY(parse_isolation(root["min_isolation"][levels[level]]));
  }
  TRY(root["microvm"].has_only({"emulate"}));
  config.emulates_microvms = TRY(root["microvm"]["emulate"].flag(false));
  return {};
}

Checked<AuditRules> parse_audit_rules(const Field& field) {
  TRY(field.has_only({"key_file", "checkpoint_s", "file_mib", "max_mib", "retain_days"}));
  const auto in_bytes = [](double mib) { return static_cast<std::uint64_t>(mib * kMiB); };
  AuditRules rules;
  if (field["key_file"]) rules.key_file = TRY(field["key_file"].absolute_path());
  rules.checkpoint_period = std::chrono::duration<double>(TRY(field["checkpoint_s"].number(0.01, 1e6, 60)));
  rules.file_bytes = in_bytes(TRY(field["file_mib"].number(0.01, 64, 8)));
  if (field["max_mib"]) rules.max_bytes = in_bytes(TRY(field["max_mib"].number(0.01, 1e9)));
  if (rules.max_bytes && *rules.max_bytes < 2 * rules.file_bytes) {
    return field["max_mib"].wrong("must be at least twice file_mib");
  }
  if (field["retain_days"]) {
    rules.retention = TRY(field["retain_days"].number(0.00001, 36'500)) * std::chrono::days(1);
  }
  return rules;
}

}  // namespace

Json Budget::to_json() const {
  Json json{{"cpus", json_number(cpus)}, {"memory_mib", memory_mib}};
  if (disk_mib) json["disk_mib"] = *disk_mib;
  return json;
}

Checked<Config> parse_config(std::string_view text, Budget host) {
  const auto json = parse_json(text);
  if (!json) return refuse(Cause::invalid_json, "it is not valid JSON: " + json.error().message);
  const Field root(*json, "the configuration");
  TRY(root["version"].is_version_1());
  TRY(root.has_only({"version", "admins", "budget", "store_mib", "drain_s", "package_cache_mib", "egress",
                     "approvers", "approval_s", "trusted_keys", "store_keys", "audit", "min_isolation",
                     "microvm", "gateways", "cdi_dirs"}));
  Config config;
  config.admins = TRY(CallerList::parse(root["admins"]));
  config.approvers = TRY(CallerList::parse(root["approvers"]));
  config.gateways = TRY(CallerList::parse_users(root["gateways"]));
  config.approval_time = std::chrono::duration<double>(TRY(root["approval_s"].number(0.01, 1e7, 900)));
  TRY(parse_key_files(root, config));
  config.audit = TRY(parse_audit_rules(root["audit"]));
  TRY(parse_tiers(root, config));
  if (root["cdi_dirs"]) config.cdi_folders.clear();
  for (const Field& folder : TRY(root["cdi_dirs"].items())) {
    config.cdi_folders.push_back(TRY(folder.absolute_path()));
  }
  const Field budget = root["budget"];
  TRY(budget.has_only({"cpus", "memory_mib", "disk_mib", "strict"}));
  config.budget.is_strict = TRY(budget["strict"].flag(false));
  config.budget.cpus = TRY(budget["cpus"].number(0.01, 1e6, host.cpus));
  config.budget.memory_mib = TRY(budget["memory_mib"].whole(16, 1e9, host.memory_mib));
  if (budget["disk_mib"]) config.budget.disk_mib = TRY(budget["disk_mib"].whole(16, 1e9));
  config.store_mib = TRY(root["store_mib"].whole(0, 1e9, 4096));
  config.drain_time = std::chrono::duration<double>(TRY(root["drain_s"].number(0, 1e6, 30)));
  config.package_cache_mib = TRY(root["package_cache_mib"].whole(1, 1e9, 8192));
  const Field egress = root["egress"];
  TRY(egress.has_only({"upstream_proxy", "ca_file"}));
  if (egress["ca_file"]) config.ca_file = TRY(egress["ca_file"].text());
  if (const Field proxy = egress["upstream_proxy"]) {
    config.upstream_proxy = Url::parse(TRY(proxy.text()));
    if (!config.upstream_proxy || config.upstream_proxy->is_secure) {
      return proxy.wrong(R"(must be an http:// URL, such as "http://proxy.example.com:3128")");
    }
  }
  return config;
}

}  // namespace sandboxd
