#pragma once

#include <sys/types.h>

#include <string>

#include "base/sys/fd.h"
#include "launcher/revision.h"

namespace sandboxd {

// A detached mount which `reader` may read as its owner does.
// Fails with ENOENT only where the dataset lacks the part.
Result<Fd> mount_dataset(const DatasetPart& part, uid_t reader, bool maps_group);

// As mount_dataset(), for a layer of packages, which the supervisor has written in `cache`.
Result<Fd> mount_layer(const Revision& revision, const Fd& cache, const std::string& key);

}  // namespace sandboxd
