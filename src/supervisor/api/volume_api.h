#pragma once

#include "supervisor/api/method.h"
#include "supervisor/jobs/task.h"

namespace sandboxd {

// The methods volume.*.
class VolumeApi {
 public:
  VolumeApi(const Catalog& catalog, const TaskContext& context) : catalog_(catalog), context_(context) {}

  std::vector<Method> methods();

 private:
  Checked<> list(const Asked& asked) const;
  Checked<> remove(const Asked& asked);
  [[nodiscard]] bool may_see(const Caller& caller, const Volumes::Record& volume) const;

  const Catalog& catalog_;
  const TaskContext& context_;
};

}  // namespace sandboxd
