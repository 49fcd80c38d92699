#pragma once

#include <functional>
#include <memory>
#include <string>

#include "contract/session_call.h"
#include "supervisor/processes/enclosure.h"
#include "supervisor/processes/frame_stream.h"
#include "supervisor/processes/spec.h"

namespace sandboxd {

// The supervisor's side of the process that moves a session's files inside its cell. That is started when
// first needed, and again if it has been killed with the session's other processes.
class FileServerLink {
 public:
  using Done = std::function<void(Result<std::string>)>;

  // While `must_wait` gives true, any process that is started would be killed.
  FileServerLink(EventLoop& loop, Enclosure& cell, const CellSpec& spec, std::function<bool()> must_wait)
      : cell_(cell), spec_(spec), must_wait_(std::move(must_wait)), loop_(loop), retry_timer_(loop) {}

  // As Cell::transfer().
  void transfer(const FileCall& call, Done done);
  // `must_wait` may have changed.
  void advance();

 private:
  Result<> send();
  [[nodiscard]] bool would_fill_memory() const;
  void on_frame(wire::Frame kind, std::optional<std::string> payload);
  void on_closed();
  void finish(Result<std::string> answer);

  Enclosure& cell_;
  const CellSpec& spec_;
  std::function<bool()> must_wait_;
  EventLoop& loop_;
  std::unique_ptr<FrameStream> stream_;
  bool is_server_gone_ = true;
  Timer retry_timer_;

  // Of the transfer under way.
  const FileCall* call_ = nullptr;
  Done done_;
  bool is_sent_ = false, has_retried_ = false;
  std::uint64_t memory_kills_before_ = 0;
};

}  // namespace sandboxd
