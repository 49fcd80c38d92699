#include "image/layer_user.h"

#include <sched.h>
#include <sys/prctl.h>

#include <csignal>

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "confine/capabilities.h"

namespace sandboxd {
namespace {

Result<Fd> map_layer_ids(pid_t holder) {
  const std::string folder = "/proc/" + std::to_string(holder);
  const std::string range = "0 " + std::to_string(kFirstLayerId) + " " + std::to_string(kLayerIds);
  for (const char* map : {"/uid_map", "/gid_map"}) TRY(write_setting(folder + map, range));
  return open_at(AT_FDCWD, folder + "/ns/user", O_RDONLY);
}

}  // namespace

Result<Fd> make_layer_namespace() {
  const Process holder = TRY(during("make a user namespace", start_process(CLONE_NEWUSER, [] {
                                      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
                                      return ::pause();
                                    })));
  Result<Fd> user_namespace = map_layer_ids(holder.pid);
  signal_process(holder.pidfd, SIGKILL);
  TRY(wait_for(holder));
  return user_namespace;
}

Result<> become_layer_root(const Fd& user_namespace) {
  TRY(check(::setns(user_namespace.get(), CLONE_NEWUSER), "enter a user namespace"));
  TRY(take_identity(0, 0));
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // a change of user clears it
  return {};
}

}  // namespace sandboxd
