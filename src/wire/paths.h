#pragma once

// Where the operator's files are, unless an option says otherwise.
namespace sandboxd {

inline constexpr const char* kDefaultConfigFile = "/etc/sandboxd/sandboxd.json";
inline constexpr const char* kOperatorsPolicyFolder = "/etc/sandboxd/policies";
inline constexpr const char* kExtraPolicyFolder = "/etc/sandboxd/policies.d";
inline constexpr const char* kShippedPolicyFolder = "/share/sandboxd/policies";  // after the prefix
inline constexpr const char* kDefaultImageFolder = "/var/lib/sandboxd/images";

// In an image folder. It has a link to the snapshots of each daemon that uses these images.
inline constexpr const char* kSnapshotLinksFolder = ".snapshots";

// After the path of the API's socket, this gives that of a link to the daemon's image folder. Root's sbx
// writes where it leads, so it must not be the supervisor's word.
inline constexpr const char* kImageLinkSuffix = ".images";

}  // namespace sandboxd
