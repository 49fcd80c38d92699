#pragma once

#include <list>
#include <string>

#include "base/loop/event_loop.h"
#include "contract/output_buffer.h"

namespace sandboxd {

// What a session prints outside any call. Its pipes are read slowly, so that no writer blocks for good, and
// none keeps the supervisor busy.
class BackgroundOutput {
 public:
  BackgroundOutput(EventLoop& loop, std::size_t limit) : loop_(loop), limit_(limit), buffer_(limit) {}

  // Does nothing with a pipe that is closed.
  void adopt(Fd pipe);
  void add(std::string_view bytes) { buffer_.add(bytes); }
  // All since the last time.
  std::string take();

 private:
  struct Source {
    Watch pipe;
    Timer rest;
  };

  void await(std::list<Source>::iterator source);
  bool read(const Source& source);

  EventLoop& loop_;
  std::size_t limit_;
  OutputBuffer buffer_;
  std::list<Source> sources_;
};

}  // namespace sandboxd
