#include <unistd.h>

#include <cerrno>

#include "inside/keeper/first_process.h"
#include "inside/keeper/keeper.h"

// Starts a session's commands. In a read-only cell the first interpreter runs it, before any code of the
// caller's, with the supervisor's socket as stdin:
//   keeper INTERPRETER [ARGUMENT...]
// So every command inherits the very confinement that was checked from outside. It exits at once, with 0 or
// an errno, and goes on as a child of init. With no arguments, it is the first process of a writable cell.
int main(int argc, char** argv) {
  using namespace sandboxd;
  if (argc == 1) return run_first_process();
  if (const auto withdrawn = withdraw(0); !withdrawn) return withdrawn.error().code;
  const pid_t child = ::fork();
  if (child != 0) return child > 0 ? 0 : errno;
  return keep(0, {argv + 1, argv + argc}) ? 0 : 1;
}
