#pragma once

#include "contract/catalog.h"
#include "supervisor/jobs/jobs.h"
#include "supervisor/store/layers.h"

namespace sandboxd {

// Gets jobs their packages: from the cache, or by an installer that runs in a cell of its own.
class Packages {
 public:
  Packages(Jobs& jobs, Layers& layers, const Catalog& catalog)
      : jobs_(jobs), layers_(layers), catalog_(catalog) {}

  // Null if they are not in the cache.
  std::shared_ptr<const Layer> find(const Plan& plan) { return layers_.find(Layers::key_of(plan)); }
  [[nodiscard]] std::string archive_of(const Layer& wheels) const { return layers_.archive_of(wheels); }
  // Plans with the same packages share one installer. `done` may be called before this returns.
  void install(const Caller& caller, const Plan& plan, Layers::Waiter done);

 private:
  Checked<> start_installer(const Caller& caller, const Plan& plan, const std::string& key);

  Jobs& jobs_;
  Layers& layers_;
  const Catalog& catalog_;
};

}  // namespace sandboxd
