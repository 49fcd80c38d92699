#include "supervisor/jobs/metrics.h"

#include <algorithm>

#include "base/codec/json.h"

namespace sandboxd {
namespace {

constexpr std::array kSecondBounds{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                   0.1,    0.25,    0.5,    1.0,   2.5,    10.0,  60.0, 600.0};
constexpr std::array kByteBounds{0x1p20, 0x1p22, 0x1p24, 0x1p25, 0x1p26, 0x1p27,
                                 0x1p28, 0x1p29, 0x1p30, 0x1p31, 0x1p33};

double in_seconds(std::chrono::nanoseconds time) { return std::chrono::duration<double>(time).count(); }

// Gives its samples.
Json& add_family(Json& families, const std::string& name, const char* type, const char* help) {
  families.push_back(
      {{"name", "sandboxd_" + name}, {"type", type}, {"help", help}, {"samples", Json::array()}});
  return families.back()["samples"];
}

Json sample(Json labels, Json value) { return {{"labels", std::move(labels)}, {"value", std::move(value)}}; }

void add_load(Json& families, const Json& load, const Catalog& catalog) {
  for (const auto& [name, pointer, help] :
       {std::tuple{"queued_jobs", "/queued", "Jobs and calls in the queue."},
        {"running_jobs", "/running", "Jobs and calls that have left the queue."},
        {"open_sessions", "/sessions", "Open sessions."},
        {"gpu_grants", "/gpu_grants", "GPUs that are held. A shared one counts for each holder."},
        {"waiting_approvals", "/approvals", "Jobs that wait for a person."},
        {"store_bytes", "/store/bytes", "Stored results and artifacts."},
        {"uptime_seconds", "/uptime_s", "Time since the daemon started."}}) {
    add_family(families, name, "gauge", help)
        .push_back(sample(Json::object(), load.at(Json::json_pointer(pointer))));
  }
  add_family(families, "admission_paused", "gauge", "1 while an admin has stopped admission.")
      .push_back(sample(Json::object(), load["paused"] ? 1 : 0));
  add_family(families, "ready", "gauge", "1 while the daemon takes jobs.")
      .push_back(sample(Json::object(), load["ready"] ? 1 : 0));
  add_family(families, "reload_problems", "gauge", "Files that the last reload could not take.")
      .push_back(sample(Json::object(), catalog.reload_problems.size()));
  for (const auto& [name, key, type, help] :
       {std::tuple{"pool_hits_total", "hits", "counter", "Jobs that found a cell ready."},
        {"pool_misses_total", "misses", "counter", "Jobs that waited for a cell to be made."},
        {"pool_ready_cells", "ready", "gauge", "Cells that wait for a job."}}) {
    Json& samples = add_family(families, name, type, help);
    for (const Json& pool : load["pools"]) samples.push_back(sample({{"policy", pool["policy"]}}, pool[key]));
  }
  Json& images = add_family(families, "image_size_bytes", "gauge", "The images that policies use.");
  for (const auto& [name, policy] : catalog.policies) {
    const Json image = sample({{"image", policy->rules.image.name}, {"digest", policy->listing.image_digest}},
                              policy->listing.image_bytes);
    if (std::ranges::count(images, image) == 0) images.push_back(image);
  }
}

std::string series_line(const std::string& name, const Json& labels, const Json& value) {
  std::string text;
  for (const auto& [key, label] : labels.items()) {
    // Once it is printable, JSON escapes in it only what Prometheus does.
    text += (text.empty() ? "{" : ",") + key + "=" + to_text(printable(label.get<std::string>()));
  }
  return name + text + (text.empty() ? " " : "} ") + to_text(value) + '\n';
}

}  // namespace

void Metrics::Histogram::add(double value, std::span<const double> bounds) {
  counts.resize(bounds.size() + 1);
  ++counts[static_cast<std::size_t>(std::ranges::lower_bound(bounds, value) - bounds.begin())];
  sum += value;
}

Json Metrics::Histogram::to_json(std::span<const double> bounds) const {
  Json buckets = Json::object();
  std::uint64_t count = 0;
  for (std::size_t index = 0; index < counts.size(); ++index) {
    count += counts[index];
    buckets[index < bounds.size() ? number_text(bounds[index]) : "+Inf"] = count;
  }
  return {{"count", count}, {"sum", sum}, {"buckets", std::move(buckets)}};
}

void Metrics::count_finished(const Caller& caller, const Plan& plan, const Outcome& outcome) {
  OfPolicy& counts = policies_[plan.policy->listing.name];
  ++counts.statuses[std::string(name_of(outcome.ending.status))];
  for (const auto& [denial, count] : outcome.denials) counts.denials[denial.to_json()["kind"]] += count;
  if (!outcome.has_started) return;
  counts.queue.add(in_seconds(outcome.usage.queue), kSecondBounds);
  counts.start.add(in_seconds(outcome.usage.start), kSecondBounds);
  counts.memory.add(static_cast<double>(outcome.usage.peak_memory_bytes), kByteBounds);
  OfCaller& used = callers_[caller.id()];
  used.user = caller.user;
  used.cpu_seconds += in_seconds(outcome.usage.cpu);
  used.gpu_seconds += in_seconds(outcome.usage.gpu);
}

void Metrics::count_refused(const std::string& policy, Reason reason) {
  ++policies_[policy].refusals[std::string(name_of(reason))];
}

Json Metrics::totals() const {
  Counts finished;
  Counts refused;
  for (const auto& [policy, counts] : policies_) {
    for (const auto& [status, count] : counts.statuses) finished[status] += count;
    for (const auto& [reason, count] : counts.refusals) refused[reason] += count;
  }
  return {{"finished", finished}, {"refused", refused}};
}

Json Metrics::families(const Json& load, const Catalog& catalog, const Caller& caller) const {
  Json families = Json::array();
  for (const auto& [name, label, member, help] :
       {std::tuple{"jobs_total", "status", &OfPolicy::statuses, "Jobs and sessions that have ended."},
        {"refusals_total", "reason", &OfPolicy::refusals, "Jobs and sessions that were not accepted."},
        {"denials_total", "kind", &OfPolicy::denials,
         "System calls and connections that jobs were refused."}}) {
    Json& samples = add_family(families, name, "counter", help);
    for (const auto& [policy, counts] : policies_) {
      for (const auto& [value, count] : counts.*member) {
        samples.push_back(sample({{"policy", policy}, {label, value}}, count));
      }
    }
  }
  for (const auto& [name, member, help] :
       {std::tuple{"queue_seconds", &OfPolicy::queue, "From joining the queue to leaving it."},
        {"start_seconds", &OfPolicy::start, "From leaving the queue to the code's start."},
        {"peak_memory_bytes", &OfPolicy::memory, "The most memory that each job used."}}) {
    Json& samples = add_family(families, name, "histogram", help);
    const auto bounds = member == &OfPolicy::memory ? std::span<const double>(kByteBounds) : kSecondBounds;
    for (const auto& [policy, counts] : policies_) {
      if (!(counts.*member).counts.empty()) {
        samples.push_back(sample({{"policy", policy}}, (counts.*member).to_json(bounds)));
      }
    }
  }
  for (const auto& [name, member, help] :
       {std::tuple{"cpu_seconds_total", &OfCaller::cpu_seconds,
                   "CPU time of the jobs and sessions that have ended."},
        {"gpu_seconds_total", &OfCaller::gpu_seconds, "For how long they held each GPU."}}) {
    Json& samples = add_family(families, name, "counter", help);
    for (const auto& [owner, used] : callers_) {
      if (used.*member == 0 || !catalog.may_see(caller, owner)) continue;
      Json labels{{"uid", std::to_string(owner.uid)}, {"user", used.user}};
      if (!owner.name.empty()) labels["name"] = owner.name;
      samples.push_back(sample(std::move(labels), used.*member));
    }
  }
  add_load(families, load, catalog);
  return families;
}

std::string prometheus_text(const Json& families) {
  std::string text;
  for (const Json& family : families) {
    const std::string name = family["name"];
    text += "# HELP " + name + " " + family["help"].get<std::string>() + "\n# TYPE " + name + " " +
            family["type"].get<std::string>() + '\n';
    for (const Json& each : family["samples"]) {
      const Json& value = each["value"];
      if (!value.is_object()) {
        text += series_line(name, each["labels"], value);
        continue;
      }
      Json labels = each["labels"];
      for (const auto& [bound, count] : value["buckets"].items()) {
        labels["le"] = bound;
        text += series_line(name + "_bucket", labels, count);
      }
      text += series_line(name + "_sum", each["labels"], value["sum"]) +
              series_line(name + "_count", each["labels"], value["count"]);
    }
  }
  return text;
}

}  // namespace sandboxd
