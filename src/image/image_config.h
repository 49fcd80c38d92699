#pragma once

#include "image/manifest.h"

namespace sandboxd {

// Starts a manifest from an OCI image's configuration. Fails if the image is for another kind of host.
Result<Manifest> read_image_config(const Field& configuration);

}  // namespace sandboxd
