#include "loader/revision_report.h"

#include <algorithm>
#include <map>

#include "base/sys/files.h"
#include "confine/seccomp.h"
#include "loader/launcher_link.h"
#include "wire/realm.h"

namespace sandboxd::loader {
namespace {

using Layers = wire::RevisionLimits::Layers;

Layers layers_of(const Policy& rules) {
  const std::vector<std::string>& allowed = rules.packages.allow;
  if (allowed.empty()) return Layers::none;
  // Where any name will do, a package is as good as the job's own.
  const bool is_open =
      std::ranges::any_of(allowed, [](const std::string& glob) { return glob.contains('*'); });
  return is_open && !rules.allow.native_code ? Layers::no_exec : Layers::exec;
}

// Yama's strictest scope keeps a cell's init out of the job's memory.
bool can_init_answer_calls() {
  const Result<Fd> scope = open_by_launcher("/proc/sys/kernel/yama/ptrace_scope");
  return !scope || leading_number(read_all(scope->get()).value_or("")) != 3;
}

// Most policies have the same.
Result<std::string> filter_of(const Policy& rules, bool has_gpus) {
  const Policy::Allow& allow = rules.allow;
  const bool is_in_guest = rules.isolation != Isolation::namespaces;
  static std::map<SyscallGrants, std::string> compiled;
  const SyscallGrants grants{allow.subprocess,
                             allow.sockets,
                             allow.native_code,
                             rules.allows_debuggers,
                             is_in_guest,
                             has_gpus,
                             is_in_guest || !can_init_answer_calls()};
  if (!compiled.contains(grants)) compiled[grants] = TRY(compile_filter(grants));
  return compiled[grants];
}

wire::Users users_of(const Policy& rules) {
  if (!rules.is_writable) return wire::Users::of_read_only;
  return rules.has_any_user ? wire::Users::any : wire::Users::sandbox;
}

// src/inside/init/main.cpp explains them.
std::string maker_arguments(const Policy& rules, const Manifest& image, wire::Runtime runtime) {
  std::vector<std::string> arguments{"sandboxd-init"};
  if (runtime != wire::Runtime::none) {
    const bool shares_files = !rules.datasets.empty() || !rules.packages.allow.empty();
    arguments.insert(arguments.end(), {"guest", wire::kRuntimeNames.at(std::to_underlying(runtime)),
                                       shares_files ? "files" : "no-files"});
  }
  if (rules.is_writable) {
    arguments.emplace_back(rules.has_any_user ? "any_user" : "sandbox");
  } else {
    arguments.emplace_back(rules.allow.native_code ? "native" : "no-native");
    arguments.push_back(std::to_string(rules.limits.whole(Limit::memory_mib)));
    arguments.insert(arguments.end(), rules.allow.programs.begin(), rules.allow.programs.end());
    arguments.insert(arguments.end(),
                     {"--", image.interpreter, std::string(wire::kRuntimeFolder) + "/boot.py",
                      rules.starts_fresh ? "fresh" : "warm"});
    arguments.insert(arguments.end(), rules.preload.begin(), rules.preload.end());
  }
  std::string list;
  for (const std::string& argument : arguments) list += argument + '\0';
  return list;
}

template <class Map, class Projection = std::identity>
std::string assignments(const Map& map, Projection value_of = {}) {
  std::string list;
  for (const auto& [name, value] : map) list += name + '=' + std::invoke(value_of, value) + '\0';
  return list;
}

}  // namespace

Result<> report_revision(std::uint64_t revision, const std::string& text, const Policy& rules,
                         const Image& image, const std::map<std::string, std::string>& image_folders,
                         const GuestRuntime& runtime, const GpuSet& gpus) {
  const bool has_gpus = !gpus.gpus.empty();
  if (!rules.is_writable && image.manifest.interpreter.empty()) {
    return fail(
        R"(its image has no CPython 3.10 or later that runs in a read-only cell; use another, or "filesystem": "writable")");
  }
  const Limits& ceilings = rules.ceilings;
  const wire::RevisionLimits limits{
      revision,
      {ceilings.whole(Limit::memory_mib) +
           runtime_memory_mib(rules.isolation, ceilings.whole(Limit::memory_mib)),
       host_processes(rules.isolation, ceilings.whole(Limit::processes)), ceilings.whole(Limit::cpus) * 1000},
      ceilings.whole(Limit::disk_mib),
      layers_of(rules),
      users_of(rules),
      rules.snapshots ? 1U : 0U,
      runtime.kind,
      has_gpus && rules.gpus ? rules.gpus->max : 0};
  Variables variables = rules.is_writable ? Variables() : rules.variables;
  if (!rules.is_writable && variables["PATH"] == kUsualPath) {
    variables["PATH"] = with_users_scripts(image.manifest.path.empty() ? kUsualPath : image.manifest.path);
  }
  // Only a starting program takes LD_LIBRARY_PATH.
  if (has_gpus && !rules.is_writable) {
    variables.try_emplace("LD_LIBRARY_PATH");
    variables = with_driver_folders(std::move(variables));
  }
  const std::string filter = TRY(filter_of(rules, has_gpus));
  return report({wire::LoaderReport::Kind::revision, limits},
                runtime.disk_folder.empty() ? image.folder : runtime.disk_folder,
                {text, filter, rules.warm_up, gpus.places, gpus.parts, runtime.path,
                 maker_arguments(rules, image.manifest, runtime.kind), assignments(variables),
                 assignments(rules.datasets, &Policy::Dataset::path),
                 assignments(rules.secrets, &SecretRules::file), assignments(image_folders),
                 assignments(rules.volumes,
                             [](const Policy::Volume& volume) { return std::to_string(volume.size_mib); })});
}

}  // namespace sandboxd::loader
