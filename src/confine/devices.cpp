#include "confine/devices.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <tuple>

#include "base/sys/files.h"

namespace sandboxd {

Result<> make_device(const char* path, unsigned major, unsigned minor) {
  TRY(check(::mknod(path, S_IFCHR, makedev(major, minor)), "make", path));
  TRY(check(::chmod(path, 0666), "chmod", path));
  return {};
}

Result<> make_devices() {
  for (const auto& [path, major, minor] : {std::tuple{"dev/null", 1U, 3U},
                                           {"dev/zero", 1U, 5U},
                                           {"dev/full", 1U, 7U},
                                           {"dev/random", 1U, 8U},
                                           {"dev/urandom", 1U, 9U},
                                           {"dev/tty", 5U, 0U}}) {
    TRY(make_device(path, major, minor));
  }
  for (const auto& [path, target] : {std::pair{"dev/fd", "/proc/self/fd"},
                                     {"dev/stdin", "/proc/self/fd/0"},
                                     {"dev/stdout", "/proc/self/fd/1"},
                                     {"dev/stderr", "/proc/self/fd/2"},
                                     {"dev/ptmx", "pts/ptmx"}}) {
    TRY(check(::symlink(target, path), "link", path));
  }
  for (const char* path : {"dev/pts", "dev/shm"}) TRY(make_folders(path));
  return {};
}

}  // namespace sandboxd
