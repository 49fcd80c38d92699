#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>

#include "sandboxd/socket_path.h"

namespace sandboxd {

// An error that the daemon answered with, or a failure to reach it, whose reason is "unavailable" and whose
// cause is "daemon_unreachable".
class ClientError : public std::runtime_error {
 public:
  // From a JSON-RPC error object.
  explicit ClientError(const nlohmann::ordered_json& error);
  ClientError(const std::string& message, const std::string& reason);
  ClientError(const std::string& message, const std::string& reason, const std::string& cause);

  // Such as "policy_denied".
  [[nodiscard]] std::string reason() const;
  // A stable word that is more exact, such as "over_ceiling". Empty if the daemon is too old to send one.
  [[nodiscard]] std::string cause() const;
  // The whole error object.
  [[nodiscard]] const nlohmann::ordered_json& json() const { return *error_; }

 private:
  std::shared_ptr<const nlohmann::ordered_json> error_;
};

// One connection to the daemon, for one thread at a time. Destroying it cancels its job.run calls.
class Client {
 public:
  using Json = nlohmann::ordered_json;

  explicit Client(const std::string& socket_path = default_socket_path());
  // Takes over a connected socket.
  explicit Client(int socket);
  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  ~Client();

  // Gives the result, or throws the error. What else arrives meanwhile is kept for receive().
  Json call(const std::string& method, const Json& params = Json::object());

  // Queues a request without waiting, and gives its id.
  std::int64_t send(const std::string& method, const Json& params = Json::object());
  // The same, with `raw` as the param `content`. It is sent as it is, which is faster than as text.
  std::int64_t send(const std::string& method, Json params, std::string raw);
  // The next answer or notification, as a whole JSON-RPC message. Gives nothing if one of `wake_fds` becomes
  // readable first. A result's raw content comes as a string of its bytes.
  std::optional<Json> receive(std::initializer_list<int> wake_fds = {});

  // Turns this connection into a byte stream to a server on a session's loopback, and gives its socket, which
  // blocks and is the caller's to close. No other call may be open. A refusal is thrown.
  //   const int socket = sandboxd::Client().connect(session, 8000);
  [[nodiscard]] int connect(const std::string& session, std::uint16_t port) &&;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sandboxd
