#include "image/layer_user.h"

#include <sched.h>
#include <sys/prctl.h>

#include <csignal>

#include "confine/capabilities.h"
#include "confine/mounts.h"

namespace sandboxd {

Result<Fd> make_layer_namespace() {
  const std::string range = "0 " + std::to_string(kFirstLayerId) + " " + std::to_string(kLayerIds);
  return during("make a user namespace", make_user_namespace(range, range));
}

Result<> become_layer_root(const Fd& user_namespace) {
  TRY(check(::setns(user_namespace.get(), CLONE_NEWUSER), "enter a user namespace"));
  TRY(take_identity(0, 0));
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // a change of user clears it
  return {};
}

}  // namespace sandboxd
