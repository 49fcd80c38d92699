#pragma once

#include <memory>

#include "contract/catalog.h"
#include "contract/environment.h"

namespace sandboxd {

// Installed packages, which can be mounted into a cell.
struct Layer {
  std::string key;
  std::vector<std::string> packages;  // each NAME==VERSION
  std::uint64_t bytes = 0;
};

// A job with what its policy grants it.
struct Plan {
  Job job;
  std::shared_ptr<const ActivePolicy> policy;
  Limits limits;
  bool needs_new_interpreter = false;   // it sets something that only a starting interpreter takes
  std::shared_ptr<const Layer> layer;   // once its packages are installed
  Classification classification{};      // the job's, raised to that of its datasets
  std::string signer, signer_key;       // the name and id of the trusted key
  std::vector<std::string> to_approve;  // before it starts
  bool holds_outputs = false;           // until they are approved
  std::uint64_t max_input_file_bytes = 0;
  const TestCase* test = nullptr;                  // whose stdin a test_program has
  std::shared_ptr<const Environment> environment;  // on a writable filesystem
  std::vector<std::string> volume_ids;             // for each of the job's volumes
  std::vector<std::size_t> gpus;  // their places in the policy's listing, once it has left the queue

  [[nodiscard]] bool is_regulated() const { return classification == Classification::regulated; }
  [[nodiscard]] bool starts_fresh() const {
    return job.is_command || needs_new_interpreter || policy->rules.starts_fresh;
  }
  [[nodiscard]] const std::string& image_digest() const {
    return environment ? environment->image->digest : policy->listing.image_digest;
  }
  // In its own cell, or in its checker's.
  [[nodiscard]] bool uses_image(const std::string& digest) const {
    return digest == image_digest() || (has_checker() && digest == policy->listing.image_digest);
  }
  [[nodiscard]] bool is_from_memory() const { return environment && environment->has_memory; }
  [[nodiscard]] bool has_checker() const { return job.grading && job.grading->checker; }
  // Whom the job runs as. Empty where the cell has only one user.
  [[nodiscard]] std::string user() const {
    if (!environment || environment->user.empty()) return {};
    return job.user.empty() ? environment->user : job.user;
  }
  [[nodiscard]] bool has_network() const { return !job.network.empty() || !job.secrets.empty(); }
  // The proxy also takes pip's requests to the installer.
  [[nodiscard]] bool has_gate() const { return has_network() || job.installs; }
  [[nodiscard]] std::string_view input() const { return test != nullptr ? test->input : job.input; }
  // Whether its stdin is a regular file, and not a pipe.
  [[nodiscard]] bool has_input_file() const;
  // The wall time for all of its cases together.
  [[nodiscard]] double total_s() const;
  // The memory of its cell, of its checker's cell, and of their runtimes.
  [[nodiscard]] std::uint64_t memory_mib() const;
  // What its GPUs add to its variables, or change in them.
  [[nodiscard]] Variables gpu_variables() const;
  // How long a session may go without a request.
  [[nodiscard]] double idle_s() const;
  // The `contract` of a result.
  [[nodiscard]] Json contract(bool fresh) const;
};

// Refuses a policy that is missing or broken, or that `caller` may not use.
Checked<std::shared_ptr<const ActivePolicy>> find_policy(const std::string& name, const Caller& caller,
                                                         const Catalog& catalog);

// `owner` is the caller, or empty for a shared volume.
std::string volume_id(const std::string& policy, const std::string& name,
                      const std::optional<CallerId>& owner);

// The only places that grant anything. They are in resolve.cpp.
Checked<Plan> resolve(Job job, const Caller& caller, const Catalog& catalog,
                      const SnapshotFinder& find_snapshot = {});
Checked<Plan> resolve_under(Job job, std::shared_ptr<const ActivePolicy> policy, const Budget& budget,
                            const SnapshotFinder& find_snapshot = {});
// The same session, as if it had started from this snapshot.
Checked<Plan> resolve_restore(Plan session, const std::string& snapshot, const SnapshotFinder& find_snapshot);
// A call has its session's limits, but for wall_s.
Checked<Plan> resolve_call(Job call, const Plan& session);
// The plan has only the packages, their form and the session's policy.
Checked<Plan> resolve_install(PipRequest request, const Plan& session);
// The plan of one process of a job with cases. It has the job's own arguments, and none of a case's yet.
Plan plan_of_test(const Plan& graded, Job::Role role);
// A checker has its policy's image and usual limits, the job's packages, and nothing else of the job.
Plan plan_of_checker(const Plan& graded);

}  // namespace sandboxd
