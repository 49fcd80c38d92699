#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/sys/fd.h"

// The programs that a build runs. What they print goes to our stderr, and they end if we do.
namespace sandboxd {

using Command = std::vector<std::string>;

// What a child gets of ours.
struct ChildFds {
  int input = -1;  // by default, nothing to read
  int output = STDERR_FILENO;
  int own = -1;  // as kChildsOwnFd, until it runs a program
};
inline constexpr int kChildsOwnFd = 4;

// In a child with these CLONE_NEW* flags. Gives the error of `work`, or else names the exit code.
Result<> run_child(const std::string& name, std::uint64_t namespaces, const std::function<Result<>()>& work,
                   const ChildFds& fds = {});

// In `folder`, if one is given.
Result<> run_tool(const Command& command, const std::string& folder = "");
// Gives its stdout.
Result<std::string> ask_tool(const Command& command);
bool is_installed(const std::string& program);

inline constexpr uid_t kNobody = 65534;

// A program of the image, in the image, with no network. Gives its stdout.
Result<std::string> run_in_image(const std::string& root, const Command& command, uid_t user = 0);

}  // namespace sandboxd
