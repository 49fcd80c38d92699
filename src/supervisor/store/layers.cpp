#include "supervisor/store/layers.h"

#include <algorithm>

#include "base/codec/crypto.h"
#include "base/codec/text.h"
#include "base/loop/log.h"
#include "base/sys/files.h"
#include "contract/verdict.h"
#include "supervisor/store/layer_files.h"

namespace sandboxd {
namespace {

// The exit codes by which src/inside/runner/install.py says why pip failed.
constexpr int kNoSuchPackage = 10, kPackagesConflict = 11, kIndexUnreachable = 12;

// pip's own words, for a person to read.
std::string pip_errors(const Outcome& outcome) {
  constexpr std::string_view kMark = "ERROR: ";
  std::string errors;
  for (const std::string& line : split(outcome.errors.text(), '\n')) {
    if (line.starts_with(kMark)) errors.append(errors.empty() ? "" : "; ").append(line.substr(kMark.size()));
  }
  return errors;
}

std::pair<Cause, std::string> diagnose(const Plan& installer, const Outcome& outcome) {
  if (outcome.limits_hit.contains(Limit::artifacts_mib) || outcome.limits_hit.contains(Limit::disk_mib) ||
      outcome.ending.status == Status::memory_limit) {
    return {Cause::packages_too_large,
            "they need more than " + number_text(installer.limits.of(Limit::artifacts_mib)) +
                " MiB (the policy's packages.max_mib, or the daemon's package_cache_mib)"};
  }
  for (const auto& [denial, count] : outcome.denials) {
    if (denial.kind != Denial::Kind::network) continue;
    return {Cause::install_failed,
            "the installer may not reach " + denial.name + "; add it to the policy's packages.hosts"};
  }
  if (outcome.exit_code == kIndexUnreachable) {
    return {Cause::install_failed, "the policy's index cannot be reached, or its certificate is not trusted"};
  }
  const std::string errors = pip_errors(outcome);
  if (outcome.exit_code == kNoSuchPackage) return {Cause::no_such_package, errors};
  if (outcome.exit_code == kPackagesConflict) return {Cause::package_conflict, errors};
  const bool is_cancelled = outcome.ending.status == Status::cancelled;
  return {is_cancelled ? outcome.ending.cause : Cause::install_failed,
          errors.empty() ? verdict(installer, outcome) : errors};
}

Refusal failure_of(const Plan& installer, const Outcome& outcome) {
  constexpr std::size_t kMaxExplanation = 600;
  const auto [cause, explanation] = diagnose(installer, outcome);
  return {cause,
          "/packages cannot be installed from wheels: " + printable(explanation.substr(0, kMaxExplanation)),
          "/packages"};
}

}  // namespace

Layers::Layers(EventLoop& loop, Fd folder) : loop_(loop), folder_(std::move(folder)), trim_timer_(loop) {
  for (const std::string& name : list_folder(folder_.get()).value_or(std::vector<std::string>{})) {
    auto layer = read_layer(folder_.get(), name);
    if (layer) add(std::move(*layer));
    if (!layer) discard(name);  // a draft, or damaged; it is only a cache
  }
}

std::string Layers::path_of(const std::string& name) const {
  return "/proc/self/fd/" + std::to_string(folder_.get()) + "/" + name;
}

void Layers::set_capacity(std::uint64_t bytes) {
  capacity_ = bytes;
  trim();
}

std::string Layers::key_of(const Plan& plan) {
  const PackageRules& rules = plan.policy->rules.packages;
  Json terms = Json::array({plan.policy->listing.image_digest, rules.index, rules.wheels, rules.max_mib,
                            texts_of(plan.job.packages)});
  if (plan.job.package_form.kind != PackageForm::Kind::layer) terms.push_back(plan.job.package_form.text());
  return sha256(to_text(terms));
}

std::shared_ptr<const Layer> Layers::find(const std::string& key) {
  const auto found = cached_.find(key);
  if (found == cached_.end()) return nullptr;
  found->second.last_use = ++uses_;
  return found->second.layer;
}

bool Layers::await(const std::string& key, Waiter waiter) {
  std::vector<Waiter>& waiters = waiting_[key];
  waiters.push_back(std::move(waiter));
  return waiters.size() == 1;
}

Job Layers::installer_of(const Plan& plan, Budget budget) const {
  constexpr std::uint64_t kPipMib = 512;
  const PackageRules& rules = plan.policy->rules.packages;
  const std::uint64_t mib = std::min(rules.max_mib, capacity_ / kMiB);
  const std::uint64_t disk_mib = (2 * mib) + 16;  // the wheels, and what they unpack to
  Job job{.arguments = texts_of(plan.job.packages),
          .outputs = {"layer"},
          .policy = plan.policy->installer->listing.name};
  job.arguments.insert(job.arguments.begin(), {plan.job.package_form.text(), rules.index});
  const std::string code = "import runpy; runpy.run_path('/.sandboxd/install.py')";
  job.files["main.py"] = {JobFile::Kind::plain, code};
  job.code_sha256 = sha256(code);
  job.limits[Limit::artifacts_mib] = mib;
  job.limits[Limit::disk_mib] = disk_mib;
  job.limits[Limit::memory_mib] =
      std::min(disk_mib + kPipMib, std::max(budget.memory_mib / 2, std::uint64_t{16}));
  job.variables = {{"PYTHONUSERBASE", "/workspace/base"}, {"PIP_BREAK_SYSTEM_PACKAGES", "1"}};
  job.network = rules.hosts;
  if (!rules.wheels.empty()) job.datasets = {"wheels"};
  job.labels = {{"layer", key_of(plan)}};
  return job;
}

void Layers::finish(const std::string& key, const std::string& id, const Plan& installer,
                    const Outcome& outcome) {
  if (outcome.ending.status != Status::ok || outcome.artifacts.size() != 1) {
    discard(id);
    return give_up(key, failure_of(installer, outcome));
  }
  Layer draft{key, split(outcome.output.text(), '\n')};
  for (std::string& package : draft.packages) package = printable(package);
  loop_.offload_apart(
      [folder = folder_.get(), id, draft = std::move(draft)] { return publish_layer(folder, id, draft); },
      [this, key, id](Result<Layer> layer) {
        if (!layer) {
          discard(id);
          return give_up(key, {Cause::storage_failed,
                               "store the packages: " + printable(layer.error().message), "/packages"});
        }
        ++builds_;
        add(std::move(*layer));
        tell(key, find(key));
        trim();
      });
}

void Layers::add(Layer layer) {
  bytes_ += layer.bytes;
  Cached& place = cached_[layer.key];
  place.layer = std::make_shared<Layer>(std::move(layer));
}

void Layers::tell(const std::string& key, const Checked<std::shared_ptr<const Layer>>& layer) {
  const auto waiters = waiting_.extract(key);
  if (!waiters) return;
  for (const Waiter& waiter : waiters.mapped()) waiter(layer);
}

void Layers::trim() {
  while (bytes_ > capacity_) {
    const auto oldest = std::ranges::min_element(cached_, {}, [](const auto& entry) {
      return std::pair(entry.second.layer.use_count() > 1, entry.second.last_use);
    });
    if (oldest->second.layer.use_count() > 1) {
      return trim_timer_.after(std::chrono::milliseconds(250), [this] { trim(); });
    }
    bytes_ -= oldest->second.layer->bytes;
    discard(oldest->first);
    cached_.erase(oldest);
  }
}

// Its name is free at once.
void Layers::discard(const std::string& name) {
  const std::string aside = "old-" + random_hex(8);
  if (::renameat(folder_.get(), name.c_str(), folder_.get(), aside.c_str()) != 0) return;
  loop_.offload(
      EventLoop::kStoreWork, [path = path_of(aside)] { return remove_tree(path); },
      [](const Result<>& removed) { log::if_failed(removed); });
}

Json Layers::stats() const { return {{"layers", cached_.size()}, {"bytes", bytes_}, {"builds", builds_}}; }

}  // namespace sandboxd
