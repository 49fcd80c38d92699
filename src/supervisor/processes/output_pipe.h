#pragma once

#include <functional>
#include <string_view>

#include "base/loop/event_loop.h"

namespace sandboxd {

// Reads one output stream of a process.
class OutputPipe {
 public:
  // If it gives false, no more is read until resume().
  using Take = std::function<bool(std::string_view bytes)>;

  OutputPipe(EventLoop& loop, Watch pipe, Take take);

  void resume();
  // Takes in what is left. Gives the pipe, if a process still holds it.
  Fd finish();

 private:
  // Gives how much it read, and whether there is room for more.
  std::pair<std::size_t, bool> read(std::size_t max_bytes);
  void read_and_await();

  Watch pipe_;
  Take take_;
  Timer rest_;
  std::size_t reads_ = 0;
};

}  // namespace sandboxd
