#pragma once

#include <functional>

#include "base/codec/json.h"
#include "base/loop/event_loop.h"
#include "commands/gateway/reply.h"
#include "commands/gateway_api/fusion_terms.h"
#include "commands/gateway_api/intake.h"

namespace sandboxd::gateway {

// Where results come from: one daemon, or a fleet. A callback may run before its call returns, and must not
// drop that call's Work.
class Source {
 public:
  struct Events {
    // If the request streams. `kind` is "started" or "output".
    std::function<void(const std::string& kind, const Json& details)> progress;
    // Every artifact of the result has its content.
    std::function<void(ApiResult<Json> result)> ended;
  };

  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  virtual Work run(JobRequest request, Events events) = 0;
  // Whether there is any progress to report.
  [[nodiscard]] virtual bool reports_progress() const = 0;
  // The terms of the first policy that is served.
  [[nodiscard]] virtual fusion::Terms terms() const = 0;
  // Replaces the terms with those that a refusal has shown to be in force.
  virtual void correct_terms(const fusion::Terms& terms) = 0;
  // Fails if jobs could not run now; with EAGAIN where that may pass, and is no reason not to start.
  virtual Work check(std::function<void(Result<>)> done) = 0;
  // The source's own metrics, in Prometheus's text format. Empty if there are none.
  virtual Work read_metrics(const NamedToken* token, std::function<void(std::string)> done) = 0;
  // Answers a WebSocket's handshake, once the daemon has agreed to a connection of this caller's.
  virtual Work open_socket(const NamedToken& /*token*/, const std::string& /*handshake*/, Reply& reply) {
    reply.refuse({Cause::no_such_route, "a fleet has no socket API"});
    return nullptr;
  }
};

}  // namespace sandboxd::gateway
