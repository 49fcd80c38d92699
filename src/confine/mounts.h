#pragma once

#include <sys/mount.h>

#include <cstdint>
#include <string>

#include "base/sys/fd.h"

namespace sandboxd {

inline constexpr std::uint64_t kReadOnlyMount = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

// With these lines for its uid_map and gid_map, and no process.
Result<Fd> make_user_namespace(const std::string& uids, const std::string& gids);

// Keeps what happens in this mount namespace from reaching the one that it was copied from.
Result<> make_mounts_private();
Result<> mount_new(const char* type, const std::string& target, unsigned long flags,
                   const std::string& options);
// Not recursive. The new mount has the flags of the source's.
Result<> bind_mount(const std::string& source, const std::string& target);
Result<> restrict_mount(const std::string& path, std::uint64_t attributes);

// A detached, non-recursive copy of the mount at `source`, which no later mount on the host reaches. With
// a user namespace, it is idmapped.
Result<Fd> copy_mount(int source, std::uint64_t attributes, const Fd& mapping = {});
// The same, read-only and noexec, where the files of `owner` and `group` belong to `reader`. The kernel
// refuses write access to a file whose group has no mapping. So kNoGroup closes what a read-only mount leaves
// open: connecting to a socket and writing to a FIFO.
inline constexpr gid_t kNoGroup = 4'294'967'294;
Result<Fd> copy_mount_for(int source, uid_t owner, gid_t group, uid_t reader);
Result<> attach_mount(const Fd& mount, const std::string& target);
// As attach_mount(), but first makes the mount point, which is a file or a folder.
Result<> mount_at(const std::string& path, const Fd& mount);

// Makes the working directory the root, and lets go of every other mount.
Result<> pivot_here();

}  // namespace sandboxd
