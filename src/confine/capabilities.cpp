#include "confine/capabilities.h"

#include <grp.h>
#include <linux/securebits.h>
#include <sys/capability.h>
#include <unistd.h>

namespace sandboxd {

Result<> take_identity(uid_t user, gid_t group) {
  TRY(check(::cap_set_secbits(SECBIT_NO_SETUID_FIXUP), "set securebits"));
  TRY(check(::setgroups(0, nullptr), "clear groups"));
  TRY(check(::setresgid(group, group, group), "setresgid"));
  TRY(check(::setresuid(user, user, user), "setresuid"));
  return {};
}

Result<> drop_capabilities() {
  // Empties all five sets, locks the securebits and sets no_new_privs.
  TRY(check(::cap_set_mode(CAP_MODE_NOPRIV), "drop capabilities"));
  return {};
}

}  // namespace sandboxd
