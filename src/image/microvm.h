#pragma once

#include <string>
#include <vector>

#include "image/store.h"

// What the microVM tier needs on the host: QEMU and a kernel, and each image as a block device.
namespace sandboxd {

// In the image folder. Whoever uses it holds it with hold_folder(), as for an image.
inline constexpr const char* kMicrovmRuntimeFolder = ".microvm";
// In an image's own folder. It holds root/disk.
inline constexpr const char* kMicrovmDiskFolder = "microvm";

[[nodiscard]] bool suits_microvm(const Image& image);

// Leaves alone whatever is up to date.
Result<> prepare_microvm(const ImageStore& store, const std::vector<Image>& images, const Announce& announce);

}  // namespace sandboxd
