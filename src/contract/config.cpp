#include "contract/config.h"

#include "codec/json.h"

namespace sandboxd {

Checked<Config> parse_config(std::string_view text, Budget host) {
  const auto json = parse_json(text);
  if (!json) return refuse(Reason::invalid_request, "it is not valid JSON: " + json.error().message);
  const Field root(*json, "the configuration");
  TRY(root["version"].is_version_1());
  TRY(root.has_only({"version", "admins", "budget", "store_mib", "drain_s", "package_cache_mib", "egress"}));
  Config config;
  config.admins = TRY(CallerList::parse(root["admins"]));
  const Field budget = root["budget"];
  TRY(budget.has_only({"cpus", "memory_mib"}));
  config.budget.cpus = TRY(budget["cpus"].number(0.01, 1e6, host.cpus));
  config.budget.memory_mib = TRY(budget["memory_mib"].whole(16, 1e9, host.memory_mib));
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
