#pragma once

#include <sys/types.h>

#include "base/sys/fd.h"

namespace sandboxd {

// wire::kRealmUids host uids, which no other realm of any sandboxd on this host has while the lock is held.
struct UidRange {
  uid_t first = 0;
  Fd lock;

  static Result<UidRange> take();
  // wire::kCellUids of them, for the users of one writable cell.
  static Result<UidRange> take_for_cell();
};

// For the supervisor, on a host that has no user named sandboxd.
inline constexpr uid_t kSpareUid = 0x7000'0000;
inline constexpr uid_t kProxyUid = kSpareUid + 1, kLoaderUid = kSpareUid + 2;  // then wire::kCheckerUid

}  // namespace sandboxd
