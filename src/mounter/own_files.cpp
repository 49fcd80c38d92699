#include "mounter/own_files.h"

#include <sys/stat.h>

#include "base/sys/files.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

Result<> make_folder(const char* path, mode_t mode = 0755, uid_t owner = 0) {
  TRY(check(::mkdir(path, mode), "make", path));
  TRY(check(::chown(path, owner, owner), "chown", path));
  return {};
}

}  // namespace

Result<> make_own_files(OwnFiles wanted) {
  ::umask(0);
  for (const char* path : {".sandboxd", "dev", "proc", "sys"}) TRY(make_folder(path));
  if (wanted.has_datasets) TRY(make_folder("data"));
  if (wanted.is_for_sandbox) {
    TRY(make_folder("home"));
    for (const char* path : {"home/sandbox", "workspace"}) TRY(make_folder(path, 0755, wire::kSandboxUid));
  }
  if (wanted.is_from_snapshot) return {};
  for (const char* path : {"etc", "var"}) TRY(make_folder(path));
  for (const char* path : {"tmp", "var/tmp"}) TRY(make_folder(path, 01777));
  TRY(write_file("etc/hostname", "sandbox\n"));
  TRY(write_file("etc/hosts", "127.0.0.1 localhost\n127.0.1.1 sandbox\n::1 localhost ip6-localhost\n"));
  // No server of the image's is tried, so a look-up fails at once.
  return write_file("etc/resolv.conf", "");
}

}  // namespace sandboxd
