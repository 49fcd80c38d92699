#pragma once

#include <string>
#include <tuple>

#include "supervisor/cell/process.h"

// All that the processes of a cell need to know of a plan. It is plain data, so it can be sent to a guest.
namespace sandboxd {

struct CellSpec {
  bool is_session = false, has_cases = false, is_writable = false, has_packages = false, has_gate = false;
  bool may_fork = false;
  bool keeps_files = false;  // past the cell's end
  bool needs_new_interpreter = false;
  std::uint64_t memory_mib = 0, processes = 0, background_bytes = 0;
  std::string user, folder;  // of a writable cell; the user is empty where it has only one
  // These set up a new first process, and end with one of the next two.
  std::string restart_frames, start_warm, start_afresh;
  std::string interpreter_parts;  // of the keeper's order for a session's interpreter

  auto fields() {
    return std::tie(is_session, has_cases, is_writable, has_packages, has_gate, may_fork, keeps_files,
                    needs_new_interpreter, memory_mib, processes, background_bytes, user, folder,
                    restart_frames, start_warm, start_afresh, interpreter_parts);
  }
};

struct ProcessSpec {
  ProcessOrder::Kind kind{};
  bool is_command = false, starts_fresh = false, has_input_file = false, uploads_input = false;
  bool has_terminal = false;
  TerminalSize terminal;
  std::uint16_t port = 0;
  std::string user, folder;  // as a refusal of them names them
  // Frames: those ahead of a first process's files, a call's code, a command's parts, or all of a test's.
  Outflow setup;

  // Without `setup`, which may be long.
  auto fields() {
    return std::tie(kind, is_command, starts_fresh, has_input_file, uploads_input, has_terminal,
                    terminal.rows, terminal.columns, port, user, folder);
  }
};

}  // namespace sandboxd
