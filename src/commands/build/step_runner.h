#pragma once

#include "commands/build/context.h"

namespace sandboxd::build {

// The daemon lets snapshots with only such names expire.
inline constexpr const char* kCachePrefix = "cache-";

struct JobTerms {
  Json common;                       // the policy and limits
  std::vector<std::string> network;  // for RUN
  bool has_root = true;
  bool ignores_cache = false;
};

// Takes each step's snapshot from the cache, or runs a job that makes it.
class StepRunner {
 public:
  StepRunner(Client& client, const Context& context, JobTerms terms);
  StepRunner(const StepRunner&) = delete;
  StepRunner& operator=(const StepRunner&) = delete;
  ~StepRunner();

  // Gives the target's snapshot.
  Result<Base> run(const BuildPlan& plan);
  [[nodiscard]] std::size_t ran() const { return ran_; }
  [[nodiscard]] std::size_t cached() const { return cached_; }

 private:
  [[nodiscard]] const Base& base_of(const Source& source) const;
  [[nodiscard]] Json job_on(const Base& base) const;
  [[nodiscard]] Json job_of(const Step& step, const Base& parent) const;
  Result<Base> take_step(const Step& step, const Base& parent);
  Result<Base> find_or_run(const Step& step, const Base& parent);
  Result<std::string> run_job(const Step& step, const Base& parent, const std::optional<Payload>& payload);

  Client& client_;
  const Context& context_;
  JobTerms terms_;
  // A job that fails is saved too, so each is saved under this name, and gets its own only on success.
  std::string draft_name_;
  bool has_failed_draft_ = false;
  std::vector<Base> stages_;  // those that are built
  std::size_t total_ = 0, ran_ = 0, cached_ = 0;
};

}  // namespace sandboxd::build
