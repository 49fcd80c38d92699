#pragma once

#include <map>

#include "base/loop/lifetime.h"
#include "supervisor/jobs/packages.h"

namespace sandboxd {

// Answers the requests of one session's pip, from the cache or by the installer. Those that still wait are
// dropped with it.
class SessionInstalls {
 public:
  // All must outlive it.
  SessionInstalls(const TaskContext& context, Packages& packages, const Task& session)
      : context_(context), packages_(packages), session_(session) {}

  // `waiting` is held until it is answered.
  void take(const InstallRequest& request, Reservation waiting);

 private:
  using Wheels = Checked<std::shared_ptr<const Layer>>;
  struct Pending {
    InstallRequest::Answer answer;
    Reservation waiting;
  };

  Checked<> start(std::uint64_t number, std::string_view text);
  void finish(std::uint64_t number, const Wheels& wheels);
  Checked<> record(const char* type, Json facts) const;

  const TaskContext& context_;
  Packages& packages_;
  const Task& session_;
  std::map<std::uint64_t, Pending> pending_;
  std::uint64_t requests_ = 0;
  Lifetime lifetime_;
};

}  // namespace sandboxd
