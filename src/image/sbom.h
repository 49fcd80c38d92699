#pragma once

#include "image/store.h"

namespace sandboxd {

// Whether it has an interpreter that is no package of the distribution, whose advisories would cover it.
bool has_own_python(const Manifest& manifest);
// The image's packages, as CycloneDX 1.5.
Json software_bill(const Image& image);

}  // namespace sandboxd
