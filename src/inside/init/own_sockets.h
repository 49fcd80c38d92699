#pragma once

#include "base/sys/fd.h"

namespace sandboxd {

// Gives the proxy the sockets of the cell's network that it asks for, by which it reaches the job's own
// servers. Returns when the supervisor has something for init. Closes `proxy` once that wants no more.
void give_own_sockets(Fd& proxy, int supervisor);

// For wire::Frame::give_sockets, by which a caller reaches those servers.
Result<> give_socket_of_each_family(int supervisor);

}  // namespace sandboxd
