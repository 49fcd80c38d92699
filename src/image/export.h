#pragma once

#include "image/store.h"

namespace sandboxd {

// Writes a tar archive that imports with the same digest. The file's ending says how to compress it.
Result<> write_export(const ImageStore& store, const Image& image, const std::string& file);

// A layered image's archive holds its manifest, and these archives of the layers as they are on disk.
inline std::string exported_layer(const std::string& id) { return id + ".tar"; }

}  // namespace sandboxd
