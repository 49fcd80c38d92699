#pragma once

#include <string>
#include <vector>

#include "confine/users.h"
#include "wire/frames.h"

namespace sandboxd {

// Receives a job in a writable cell, as the runner's delivery.py does in a read-only one. Its variables
// become this process's.
class Delivery {
 public:
  // Gives the frame that says how to run it. What the job itself is to blame for is told as `cannot_start`.
  Result<wire::Frame> receive();
  // Becomes the job's user, in its working folder.
  Result<> enter() const;

  std::vector<std::string> arguments;
  std::string exception_limit;

 private:
  Result<bool> take(wire::Frame kind, const std::string& payload);
  Result<> prepare_folder();
  Result<> make_folder(const std::string& path) const;
  Result<> place(wire::Frame kind, const std::string& path, const std::string& detail) const;
  Result<> give_away(const std::string& path) const;

  std::string user_, folder_;
  std::optional<CellUser> owner_;  // of the job's files, where that is not this process
};

}  // namespace sandboxd
