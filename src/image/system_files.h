#pragma once

#include <sys/types.h>

#include <array>
#include <string>
#include <vector>

#include "base/sys/result.h"

// What package scripts and an installer would do on a real system.
namespace sandboxd {

// The files of /etc that name a cell's user and host.
inline constexpr std::array<std::pair<const char*, const char*>, 5> kIdentityFiles{{
    {"passwd",
     "root:x:0:0:root:/root:/usr/sbin/nologin\n"
     "sandbox:x:1000:1000:sandbox:/home/sandbox:/bin/bash\n"
     "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"},
    {"group", "root:x:0:\nsandbox:x:1000:\nnogroup:x:65534:\n"},
    {"hostname", "sandbox\n"},
    {"hosts", "127.0.0.1 localhost\n127.0.1.1 sandbox\n::1 localhost ip6-localhost\n"},
    // Without DNS, a look-up fails at once.
    {"nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\nprotocols: files\nservices: files\n"},
}};

Result<> make_skeleton(const std::string& root);
Result<> write_system_files(const std::string& root, const std::string& interpreter);
// Writes only kIdentityFiles, and leaves no home folder.
Result<> write_identity_files(const std::string& root);
// What becomes of a file or folder that not everyone may read.
enum class Privacy { lifted, kept };
// Makes everything beneath `path` the owner's alone to write, with no setuid or special file.
Result<> settle_permissions(const std::string& path, uid_t owner, Privacy privacy = Privacy::lifted);
// Lets everyone read all that is beneath `path`, and pass through the folders above it.
Result<> open_to_all(const std::string& path);
// The outermost files and folders that not everyone may read, as paths of the image.
Result<std::vector<std::string>> private_paths(const std::string& root);

}  // namespace sandboxd
