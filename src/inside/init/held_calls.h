#pragma once

#include "base/sys/result.h"
#include "wire/realm.h"

// The system calls that a job's filter holds, and that init makes in its place:
// - setsockopt(SO_LINGER). Whoever closes a lingering socket last waits for it, and a job can leave that to
//   another process by sending the socket away. A linger of zero never waits, but a filter cannot see the
//   value.
// - sched_getaffinity and sysinfo, to which the kernel would answer with the host's CPUs and memory.
namespace sandboxd {

// Drops the capabilities that answer_held_call() has no use for. drop_capabilities() still works afterwards.
Result<> keep_only_reach_into_job();

// Makes the wire::HeldCall that waits on `socket`, and answers there.
Result<> answer_held_call(int socket, const wire::ShownLimits& limits);

}  // namespace sandboxd
