#pragma once

#include <sys/types.h>

#include <cstdint>
#include <initializer_list>
#include <vector>

// A guest's processes, from its /proc.
namespace sandboxd {

// All but the caller, which is pid 1, and these.
std::vector<pid_t> list_processes(std::initializer_list<pid_t> but);
std::uint64_t count_threads(const std::vector<pid_t>& processes);
// By its resident memory. Gives 0 if there is none.
pid_t largest_of(const std::vector<pid_t>& processes);

}  // namespace sandboxd
