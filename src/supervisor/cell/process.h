#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/loop/event_loop.h"
#include "base/loop/outflow.h"
#include "contract/outcome.h"
#include "contract/session_call.h"
#include "wire/frames.h"

namespace sandboxd {

struct ProcessOrder {
  enum class Kind : std::uint8_t {
    first,    // a job's code or command; or a session or a job with cases, which lasts until it is stopped
    code,     // in a session's interpreter, with the plan's input as its source
    command,  // in a session
    test,     // one at a time, in a job with cases; whatever it leaves running ends with it
    // To a server in a session. It is ready once it is connected, and ends when the server has no more to
    // say.
    connection,
  };

  Kind kind{};
  const Plan* plan = nullptr;  // it must outlive the process

  std::uint64_t call_number = 0;   // of code
  std::vector<std::string> tools;  // the same

  std::string folder;                    // of a command
  std::optional<TerminalSize> terminal;  // the same

  std::uint16_t port = 0;  // of a connection
};

// It has none of these if it was stopped before it began, or went with its cell.
struct ProcessEnd {
  std::optional<int> exit_code, signal, exec_errno;
  std::optional<Ending> failure;          // it could not begin, or the sandbox failed it
  std::optional<Clock::time_point> when;  // for a call in a session, this is the cell's own word
  std::string program_head;               // with exec_errno, the start of a file whose interpreter is missing
  std::optional<std::uint64_t> peak_memory_bytes;  // where it is known apart from the cell's
};

// One thing that runs in a cell. Destroying this kills a command or a test that is still running.
class CellProcess {
 public:
  enum class Inlet : std::uint8_t {
    setup,  // frames that place the files and start the first process; the first are written at once
    input,
  };

  class Listener {
   public:
    virtual ~Listener() = default;

    // Its time counts from `when`. This may be raised before Cell::start() returns.
    virtual void on_start(Clock::time_point when, bool is_fresh) = 0;
    // A command has been executed, or the first process can start other processes.
    virtual void on_ready() = 0;
    // What was to run it had died, and nothing has run or been read. Another start, or the end, follows.
    virtual void on_false_start() = 0;
    virtual void on_writable(Inlet inlet) = 0;
    // If this gives false, no more comes until resume_output().
    virtual bool on_output(Stream stream, std::string_view bytes) = 0;
    // What the code says of itself. A report past its bound is never held, and comes without its payload.
    [[nodiscard]] virtual std::size_t max_report_bytes(wire::Frame kind) const = 0;
    virtual void on_report(wire::Frame kind, std::optional<std::string> payload) = 0;
    // Once, after all of its output.
    virtual void on_end(ProcessEnd end) = 0;
  };

  CellProcess() = default;
  CellProcess(const CellProcess&) = delete;
  CellProcess& operator=(const CellProcess&) = delete;
  virtual ~CellProcess() = default;

  // Takes what there is room for. If that is `blocked`, on_writable() follows.
  virtual Outflow::Progress write(Inlet inlet, Outflow& bytes) = 0;
  virtual void close_input() = 0;
  virtual void resume_output() = 0;

  // Each does nothing where it does not apply. The first has the payload of a `reply` frame.
  virtual void reply_to_tool_call(const std::string& /*payload*/) {}
  virtual void signal(int /*number*/) {}
  virtual void resize(TerminalSize /*size*/) {}

  // Ends it within a bounded time. Code is interrupted first, and an idle session may flush its files.
  virtual void stop() = 0;
};

}  // namespace sandboxd
