#include "confine/self.h"

#include <sys/prctl.h>

#include <filesystem>

#include "base/sys/files.h"
#include "confine/landlock.h"
#include "confine/seccomp.h"

namespace sandboxd {
namespace {

#ifdef SANDBOXD_SANITIZE
constexpr bool kChecksLeaks = true;
#else
constexpr bool kChecksLeaks = false;
#endif

// For those of `folders` that this host has.
void grant(std::vector<PathGrant>& grants, const std::vector<std::string>& folders, PathGrant::Use use) {
  for (const std::string& folder : folders) {
    if (open_at(AT_FDCWD, folder, O_PATH)) grants.push_back({folder, use});
  }
}

std::string path_of(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

Result<> confine_self(const std::vector<PathGrant>& grants, std::string_view filter) {
  TRY(check(::prctl(PR_SET_DUMPABLE, 0), "hide"));
  TRY(apply_landlock(TRY(make_landlock_ruleset(grants))));
  return apply_filter(filter);
}

}  // namespace

Result<> confine_supervisor(const std::vector<int>& own_folders, const std::vector<int>& cgroups) {
  std::vector<PathGrant> grants;
  // The libraries and databases of the name services.
  for (const PathGrant::Use use : {PathGrant::Use::read, PathGrant::Use::list}) {
    grant(grants, {"/etc", "/usr", "/lib", "/lib64", "/opt"}, use);
    grant(grants, {"/run/systemd/userdb", "/run/userdb", "/run/host/userdb"}, use);
    grant(grants, {"/var/db", "/var/lib/misc", "/var/lib/extrausers", "/var/lib/sss"}, use);
    if (kChecksLeaks) grant(grants, {"/proc"}, use);
  }
  for (const int folder : own_folders) {
    grants.push_back({path_of(folder), PathGrant::Use::change});
  }
  for (const int folder : cgroups) {
    grants.push_back({path_of(folder), PathGrant::Use::read_and_write});
  }
  return confine_self(grants, TRY(compile_supervisor_filter(kChecksLeaks)));
}

Result<> confine_proxy() {
  std::error_code ignored;
  const std::string resolver = std::filesystem::weakly_canonical("/etc/resolv.conf", ignored).parent_path();
  std::vector<PathGrant> grants;
  grant(grants, {resolver, "/etc", "/usr", "/lib", "/lib64"}, PathGrant::Use::read);
  return confine_self(grants, TRY(compile_proxy_filter()));
}

Result<> confine_loader() { return confine_self({}, TRY(compile_loader_filter())); }

Result<> confine_disk_checker(int disk) {
  std::vector<PathGrant> grants{{path_of(disk), PathGrant::Use::read_and_write}};
  grant(grants, {"/usr", "/lib", "/lib64", "/sbin"}, PathGrant::Use::run);
  grant(grants, {"/etc/ld.so.cache", "/dev/null"}, PathGrant::Use::read);
  return confine_self(grants, TRY(compile_filter({false, false, false})));
}

Result<> confine_merger(int source, int target) {
  TRY(check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs"));
  return confine_self({{path_of(source), PathGrant::Use::read},
                       {path_of(source), PathGrant::Use::list},
                       {path_of(target), PathGrant::Use::change}},
                      TRY(compile_filter({false, false, false})));
}

}  // namespace sandboxd
