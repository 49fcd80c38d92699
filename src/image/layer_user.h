#pragma once

#include <sys/types.h>

#include "base/sys/fd.h"

// Whoever writes a layer is root of a user namespace, and no user of the host.
namespace sandboxd {

// An image's ids 0 to 65535 are these on the host while it is written. No cell has them, and neither systemd
// nor /etc/subuid hands them out.
inline constexpr uid_t kFirstLayerId = 0x7FFF'0000, kLayerIds = 65'536;

Result<Fd> make_layer_namespace();
// In a child. It has capabilities only there.
Result<> become_layer_root(const Fd& user_namespace);

}  // namespace sandboxd
