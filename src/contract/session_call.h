#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "contract/job.h"
#include "wire/session.h"

// The requests that bring a session work. They may be long, so all of their parsing is here, free of I/O.
namespace sandboxd {

struct TerminalSize {
  std::uint16_t rows = 0, columns = 0;

  static Checked<TerminalSize> parse(const Field& holder);
};

// session.run, session.exec or process.start.
struct SessionCall {
  enum class Kind : std::uint8_t { run, exec, process };

  Kind kind{};
  Job job;  // with the code of a session.run as its input
  bool streams = false;
  std::vector<std::string> tools;
  std::string folder;
  std::optional<TerminalSize> terminal;
};

// session.write, session.read or session.files.
struct FileCall {
  wire::FileOrder order;
  std::string path, content;
  bool is_raw = false;  // how a read is answered
  std::string user;     // unless it is the session's

  [[nodiscard]] bool is_write() const { return order.kind >= wire::FileOrder::Kind::write; }
};

// session.reply.
struct ToolReply {
  std::uint64_t call = 0;
  std::string text;  // {"value": ...} or {"error": "..."}
};

// session.snapshot.
struct SnapshotCall {
  std::string name;  // may be empty
  bool has_memory = false;
};

// session.connect.
struct ConnectCall {
  std::uint16_t port = 0;
};

using SessionWork = std::variant<SessionCall, FileCall, ToolReply, ConnectCall>;

// Gives nothing for any other method. The content of a write that is raw is left empty.
std::optional<Checked<SessionWork>> parse_session_work(std::string_view method, const Field& params);

// Content that may be {"raw": N}, which gives nothing here.
Checked<std::string> parse_content_unless_raw(const Field& field);

}  // namespace sandboxd
