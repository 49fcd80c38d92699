#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/codec/json_fwd.h"
#include "base/sys/fd.h"
#include "contract/caller.h"

namespace sandboxd {

// One request of a client, for as long as anything may be sent about it. Sending to a client that has gone
// does nothing.
class Call {
 public:
  Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  [[nodiscard]] virtual const Caller& caller() const = 0;

  void answer(const Json& result);
  void answer_text(std::string result) { answer_raw(std::move(result), {}); }
  // `raw` follows the line.
  virtual void answer_raw(std::string result, std::string raw) = 0;
  virtual void refuse(Refusal refusal) = 0;
  // Adds `request` to the params.
  virtual void notify(std::string_view method, Json params) = 0;
  // One for each line of JSON, which is its param `name`.
  virtual void notify_each(std::string_view method, std::string_view name, std::string_view lines) = 0;

  // The client has hung up. The callback replaces any earlier one, and runs from the event loop.
  virtual void when_abandoned(std::function<void()> callback) = 0;
  [[nodiscard]] virtual bool is_abandoned() const = 0;

  // Of the whole connection.
  [[nodiscard]] virtual std::size_t unsent_bytes() const = 0;
  // Runs `callback` once the client has taken all that was sent.
  virtual void when_drained(std::function<void()> callback) = 0;

  // Whether its connection has nothing else under way or unsent.
  [[nodiscard]] virtual bool is_alone() const { return false; }
  // Then this ends the connection, but gives its socket and what is to be sent there first.
  virtual std::pair<Fd, std::string> take_over(const Json& /*result*/) { return {}; }
};

using Calls = std::vector<std::shared_ptr<Call>>;
// Adds `call` to those that wait for a result. It leaves them if its client hangs up.
void wait_among(const std::shared_ptr<Calls>& waiters, const std::shared_ptr<Call>& call);

// The notification job.output.
void notify_output(Call& call, const std::string& id, std::string_view stream, std::string_view bytes);

// A result, and the raw bytes that follow its line.
struct TextAndRaw {
  std::string text, raw;
};
// The answer to a read of `bytes` at `offset`, in a file of `size` bytes.
TextAndRaw piece_answer(std::string bytes, std::uint64_t offset, std::uint64_t size, bool is_raw);

// Why a result is withheld, or a job refused, while the audit log fails.
Checked<> audited(const Result<>& written);

}  // namespace sandboxd
