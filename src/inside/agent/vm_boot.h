#pragma once

#include "base/sys/result.h"
#include "wire/guest.h"

// What only a microVM needs. gVisor has its randomness and its clock from the host.
namespace sandboxd {

// As the kernel's first process. It gives the guest the files and streams that gVisor would, and starts the
// agent in a pid namespace without the kernel's threads. It returns when that has ended.
Result<> boot_vm();

Result<> seed_kernel(const wire::Wake& wake);
Result<> set_clock(std::int64_t realtime_ns);

}  // namespace sandboxd
