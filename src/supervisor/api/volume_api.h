#pragma once

#include "supervisor/api/method.h"
#include "supervisor/jobs/jobs.h"

namespace sandboxd {

// The methods volume.*.
class VolumeApi {
 public:
  VolumeApi(const Catalog& catalog, const Jobs& jobs)
      : catalog_(catalog), jobs_(jobs), context_(jobs.context()), retry_(context_.loop) {}

  std::vector<Method> methods();

 private:
  Checked<> list(const Asked& asked) const;
  Checked<> remove(const Asked& asked);
  Checked<> remove_once_free(const std::shared_ptr<Call>& call, const std::string& id);
  [[nodiscard]] bool is_in_use(const std::string& id) const;
  [[nodiscard]] bool may_see(const Caller& caller, const Volumes::Record& volume) const;

  const Catalog& catalog_;
  const Jobs& jobs_;
  const TaskContext& context_;
  // Each with a volume whose last cell is still being taken apart.
  std::vector<std::pair<std::shared_ptr<Call>, std::string>> waiting_;
  Timer retry_;
};

}  // namespace sandboxd
