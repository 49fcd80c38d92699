#pragma once

namespace sandboxd {

// What a writable cell starts with, since its image may have no Python. It places the job's files, and then
// becomes the job, the parent of its cases, or a session's keeper. Gives an exit code.
int run_first_process();

}  // namespace sandboxd
