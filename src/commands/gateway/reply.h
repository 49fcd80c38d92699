#pragma once

#include <memory>
#include <string>

#include "base/sys/fd.h"
#include "commands/gateway_api/api_error.h"

namespace sandboxd::gateway {

// Something under way. Destroying it cancels it, and its callbacks then never run.
class Operation {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;
};
// Null if it has ended already.
using Work = std::shared_ptr<Operation>;

// The way back to one request's client. It outlives the request's Work.
class Reply {
 public:
  Reply() = default;
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;
  virtual ~Reply() = default;

  virtual void send(Response response) = 0;
  // The first line starts an answer of status 200.
  virtual void send_line(std::string line, bool is_last) = 0;
  // As the last line, if lines have been sent.
  virtual void refuse(ApiError error) = 0;
  // Answers a WebSocket's handshake. From then on, the client speaks with `daemon`.
  virtual void upgrade(const std::string& handshake, Fd daemon) = 0;
};

}  // namespace sandboxd::gateway
