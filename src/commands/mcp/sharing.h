#pragma once

#include "commands/mcp/answer.h"
#include "commands/mcp/sandbox.h"

namespace sandboxd::mcp {

// Hands files of the sandbox to the user: into a folder of the host if there is one, or else inside the
// answer.
class FileSharer {
 public:
  // Makes the folder if need be. All the files that are saved there can have `max_mib` together.
  static Result<FileSharer> create(const std::string& folder, std::uint64_t max_mib);

  // Where the files go and how large they can be, for the tool's description.
  [[nodiscard]] std::string terms() const;
  ToolResult<Answer> share(Sandbox& sandbox, const std::string& path);

 private:
  ToolResult<Answer> save(Sandbox& sandbox, const std::string& path);

  std::string folder_;  // absolute, or empty
  std::uint64_t max_bytes_ = 0, saved_bytes_ = 0;
};

}  // namespace sandboxd::mcp
