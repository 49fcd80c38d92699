#pragma once

#include "base/sys/result.h"
#include "wire/realm.h"

namespace sandboxd {

// Carries out each FileOrder that comes on `socket`, while the job is alive and may change any path at any
// moment. Returns only when the socket fails.
Result<> serve_files(int socket, wire::Users users);

}  // namespace sandboxd
