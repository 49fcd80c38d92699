#include "inside/keeper/programs.h"

#include "base/sys/files.h"
#include "base/sys/process.h"
#include "inside/keeper/program_head.h"
#include "wire/frames.h"
#include "wire/realm.h"

namespace sandboxd {

Error execute_command(const std::vector<std::string>& argv) {
  reset_signals();
  const std::string& program = argv.front();
  if (program.contains('/') && is_env_with_crlf(head_of_program(program))) {
    return fail("exec", ENOENT).error();
  }
  return execute(argv);
}

Error execute_python(std::vector<std::string> argv) {
  ::fcntl(wire::kRunnerFd, F_SETFD, 0);
  for (const char* name : {"python3", "python"}) {
    argv.front() = name;
    Error error = execute_command(argv);
    if (error.code == EAGAIN || error.code == ENOMEM) return error;
  }
  std::ignore = write_all(wire::kRunnerFd, wire::frame(wire::Frame::lacks_python));
  ::_exit(127);
}

}  // namespace sandboxd
