#pragma once

#include "contract/job.h"
#include "contract/keyring.h"

namespace sandboxd {

// The job in a DSSE envelope. Its payload is parsed only if a trusted key has signed it.
Checked<Job> open_envelope(const Json& envelope, const Keyring& keys);
// Whether that takes only one short check.
bool is_light_envelope(const Json& envelope, const Keyring& keys);

}  // namespace sandboxd
