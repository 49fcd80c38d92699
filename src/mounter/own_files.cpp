#include "mounter/own_files.h"

#include <sys/stat.h>

#include <array>

#include "base/sys/files.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

Result<> make_folder(const char* path, mode_t mode = 0755, uid_t owner = 0) {
  TRY(check(::mkdir(path, mode), "make", path));
  TRY(check(::chown(path, owner, owner), "chown", path));
  return {};
}

// An overlay shows a folder as its highest layer has it. Only the root may change hands.
Result<> take_details_from(const Fd& snapshot, const std::string& path) {
  const Result<Fd> earlier = open_beneath(snapshot, path);
  struct stat theirs {};
  struct stat ours {};
  if (!earlier || ::fstat(earlier->get(), &theirs) != 0 || ::stat(path.c_str(), &ours) != 0) return {};
  if (path != "." && theirs.st_uid != ours.st_uid) return {};
  const std::array times{theirs.st_atim, theirs.st_mtim};
  TRY(check(::chown(path.c_str(), theirs.st_uid, theirs.st_gid), "chown", path));
  TRY(check(::chmod(path.c_str(), theirs.st_mode & ALLPERMS), "chmod", path));
  TRY(check(::utimensat(AT_FDCWD, path.c_str(), times.data(), 0), "set the times of", path));
  return {};
}

}  // namespace

Result<> make_own_files(OwnFiles wanted, const Fd& newest_snapshot) {
  ::umask(0);
  for (const char* path : {".sandboxd", "dev", "proc", "sys"}) TRY(make_folder(path));
  if (wanted.has_datasets) TRY(make_folder("data"));
  if (wanted.has_volumes) TRY(make_folder("volumes"));
  if (wanted.is_for_sandbox) {
    TRY(make_folder("home"));
    for (const char* path : {"home/sandbox", "workspace"}) TRY(make_folder(path, 0755, wire::kSandboxUid));
  }
  if (newest_snapshot) {
    for (const char* path : {".", "home", "home/sandbox", "workspace"}) {
      TRY(take_details_from(newest_snapshot, path));
    }
    return {};
  }
  for (const char* path : {"etc", "var"}) TRY(make_folder(path));
  for (const char* path : {"tmp", "var/tmp"}) TRY(make_folder(path, 01777));
  TRY(write_file("etc/hostname", "sandbox\n"));
  TRY(write_file("etc/hosts", "127.0.0.1 localhost\n127.0.1.1 sandbox\n::1 localhost ip6-localhost\n"));
  // No server of the image's is tried, so a look-up fails at once.
  return write_file("etc/resolv.conf", "");
}

}  // namespace sandboxd
