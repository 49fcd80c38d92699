#pragma once

// How a folder says that it hides those of its name in lower layers.
namespace sandboxd {

// On disk.
inline constexpr const char* kOpaqueAttribute = "trusted.overlay.opaque";
// In an OCI layer, as a file in it. The unpacker, which may not set the attribute, leaves such a file too.
inline constexpr const char* kOpaqueMark = ".wh..wh..opq";

}  // namespace sandboxd
