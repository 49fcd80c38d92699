#pragma once

#include "codec/json.h"
#include "sandboxd/client.h"
#include "sys/fd.h"

namespace sandboxd::cli {

// Writes one artifact of the job `id` beneath `folder`, through no link that is there already.
Result<> save_artifact(Client& client, const std::string& id, const Json& artifact, const Fd& folder);

}  // namespace sandboxd::cli
