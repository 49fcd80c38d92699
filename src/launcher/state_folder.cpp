#include "launcher/state_folder.h"

#include <pwd.h>
#include <sys/file.h>

#include <thread>

#include "base/loop/log.h"
#include "base/sys/files.h"
#include "launcher/uid_range.h"
#include "wire/mounter.h"

namespace sandboxd {
namespace {

// By fd, and never through a link, since the supervisor could have left anything here.
Result<> hand_over(int parent, const std::string& name, Account account) {
  const Fd entry = TRY(open_at(parent, name, O_PATH | O_NOFOLLOW));
  struct stat status {};
  TRY(check(::fstat(entry.get(), &status), "stat", name));
  // An editor may have left one of the log's files as root's.
  if (status.st_uid == account.user && name != "audit") return {};
  if (S_ISDIR(status.st_mode)) {
    for (const std::string& child : TRY(list_folder(entry.get()))) {
      TRY(hand_over(entry.get(), child, account));
    }
  } else if (!S_ISREG(status.st_mode) || status.st_nlink > 1 || name.ends_with(wire::kDiskSuffix)) {
    return {};
  }
  TRY(check(::fchownat(entry.get(), "", account.user, account.group, AT_EMPTY_PATH), "chown", name));
  return {};
}

}  // namespace

Account supervisor_account() {
  const passwd* entry = ::getpwnam("sandboxd");
  return entry != nullptr && entry->pw_uid != 0 ? Account{entry->pw_uid, entry->pw_gid}
                                                : Account{kSpareUid, kSpareUid};
}

Result<Fd> open_state_folder(const std::string& path) {
  TRY(make_folders(path));
  Fd folder = TRY(open_folder(path));
  // The supervisor holds the lock too, and outlives a killed launcher by a moment.
  for (int tries = 1; ::flock(folder.get(), LOCK_EX | LOCK_NB) != 0; ++tries) {
    if (tries == 100) {
      return fail("another sandboxd is using " + path + "; give this one its own --state-dir");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  for (const char* name : {"audit", "store", "layers", "control", "snapshots", "volumes"}) {
    TRY(make_folders(path + "/" + name, 0700));
    TRY(during(path, hand_over(folder.get(), name, supervisor_account())));
  }
  return folder;
}

Result<std::string> make_private_state_folder() {
  const std::string parent = "/var/tmp/";
  const std::string prefix = "sandboxd-private-";
  for (const std::string& name : TRY(list_folder(parent))) {
    if (!name.starts_with(prefix)) continue;
    const auto folder = open_at(AT_FDCWD, parent + name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    struct stat status {};
    // A folder gets its audit folder only once it is locked.
    if (folder && ::fstat(folder->get(), &status) == 0 && status.st_uid == 0 &&
        exists("audit", folder->get()) && ::flock(folder->get(), LOCK_EX | LOCK_NB) == 0) {
      log::if_failed(remove_tree(parent + name));
    }
  }
  std::string path = parent + prefix + "XXXXXX";
  if (::mkdtemp(path.data()) == nullptr) return fail_errno("make a folder in", parent);
  return path;
}

}  // namespace sandboxd
