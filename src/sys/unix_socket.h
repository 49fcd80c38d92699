#pragma once

#include <string>

#include "sys/fd.h"

// Stream sockets that have a path.
namespace sandboxd {

Result<Fd> connect_to(const std::string& path);
Result<Fd> bind_to(const std::string& path);

}  // namespace sandboxd
