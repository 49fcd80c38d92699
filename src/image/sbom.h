#pragma once

#include "image/store.h"

namespace sandboxd {

// The image's packages, as CycloneDX 1.5.
Json software_bill(const Image& image);

}  // namespace sandboxd
