#include "launcher/uid_range.h"

#include <random>

#include "base/sys/files.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

// The lock on a range is the byte whose offset is its first uid, counted in realms from kSpareUid.
Result<UidRange> take_one_of(uid_t lowest, std::uint32_t ranges, std::uint32_t size) {
  TRY(make_folders("/run/sandboxd"));
  const char* path = "/run/sandboxd/uids.lock";
  Fd file = TRY(open_at(AT_FDCWD, path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600));
  // A random start keeps clear of daemons in other containers, which do not see this file.
  const std::uint32_t start = std::random_device{}();
  for (std::uint32_t tries = 0; tries < ranges; ++tries) {
    const uid_t first = lowest + (((start % ranges) + tries) % ranges * size);
    struct flock byte {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (first - kSpareUid) / wire::kRealmUids, .l_len = 1
    };
    if (::fcntl(file.get(), F_OFD_SETLK, &byte) == 0) return UidRange{first, std::move(file)};
  }
  return fail_errno("lock a range of uids in", path);
}

}  // namespace

// From 0x70000000, above what systemd and /etc/subuid hand out. Range 0 holds the supervisor's spare uid.
Result<UidRange> UidRange::take() {
  return take_one_of(kSpareUid + wire::kRealmUids, 16'384, wire::kRealmUids);
}

Result<UidRange> UidRange::take_for_cell() {
  return take_one_of(wire::kFirstCellUid, wire::kCellUidRanges, wire::kCellUids);
}

}  // namespace sandboxd
