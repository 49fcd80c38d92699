#pragma once

#include <functional>

#include "base/loop/event_loop.h"
#include "base/loop/lifetime.h"
#include "base/loop/outflow.h"
#include "supervisor/guest/messages.h"
#include "supervisor/processes/frame_parser.h"

namespace sandboxd {

// Either end of the one stream between the supervisor and an agent. Each message is a frame, whose kind has
// the channel above its lowest byte.
class GuestStream {
 public:
  // None of these may destroy the stream. They are as in FrameParser.
  struct Reader {
    std::function<std::size_t(Message message, ChannelId channel)> max_bytes;
    std::function<void(Message message, ChannelId channel, std::optional<std::string> payload)> take;
    std::function<void()> closed;
  };

  GuestStream(EventLoop& loop, Watch incoming, Watch outgoing, Reader reader);

  // All that is sent in one turn of the event loop goes in one write.
  void send(Message message, ChannelId channel = 0, std::string_view payload = {});
  [[nodiscard]] std::size_t unsent_bytes() const {
    return unsent_.size() + (held_back_ ? held_back_->size() : 0);
  }

  // What is sent from now on is held back, until one of the next two.
  void hold() { held_back_.emplace(); }
  void release();
  void drop_held() { held_back_.reset(); }
  [[nodiscard]] bool is_held() const { return held_back_.has_value(); }

  // Nothing more is read or sent.
  void close();

 private:
  void read();
  void flush_soon();
  void flush();

  EventLoop& loop_;
  Watch incoming_, outgoing_;
  FrameParser parser_;
  Outflow unsent_;
  std::optional<std::string> held_back_;
  bool is_flush_due_ = false;
  std::size_t messages_read_ = 0;  // in this turn
  Timer rest_;
  Lifetime lifetime_;
};

}  // namespace sandboxd
