#include "sandboxd/client.h"

#include <poll.h>

#include <algorithm>
#include <deque>

#include "base/sys/files.h"
#include "base/sys/unix_socket.h"
#include "clients/cpp/rpc_stream.h"

namespace sandboxd {
namespace {

ClientError unreachable_error(const std::string& message) {
  return {message, "unavailable", "daemon_unreachable"};
}

int connect_or_throw(const std::string& path) {
  auto socket = connect_to(path);
  if (socket) return socket->release();
  const char* cure =
      socket.error().code == EACCES
          ? "; join the group sandboxd (sudo adduser $USER sandboxd, then log in again), or use sudo"
          : "; is sandboxd running? Start it with: sudo systemctl start sandboxd";
  throw unreachable_error(socket.error().message + cure);
}

// The server's first bytes may follow at once, and must stay in the socket.
std::string read_only_a_line(int socket) {
  std::string line;
  while (!line.ends_with('\n')) {
    const std::string byte = read_once(socket, 1).value_or("");
    if (byte.empty()) throw unreachable_error("the daemon closed the connection");
    line += byte;
  }
  return line;
}

}  // namespace

ClientError::ClientError(const Json& error)
    : std::runtime_error(error.value("message", "")), error_(std::make_shared<Json>(error)) {}

ClientError::ClientError(const std::string& message, const std::string& reason)
    : ClientError(Json{{"message", message}, {"data", {{"reason", reason}}}}) {}

ClientError::ClientError(const std::string& message, const std::string& reason, const std::string& cause)
    : ClientError(Json{{"message", message}, {"data", {{"reason", reason}, {"cause", cause}}}}) {}

std::string ClientError::reason() const { return error_->value(Json::json_pointer("/data/reason"), ""); }

std::string ClientError::cause() const { return error_->value(Json::json_pointer("/data/cause"), ""); }

struct Client::State {
  explicit State(int connected) : socket(connected), stream(connected) {}

  std::int64_t send(const std::string& method, const Json& params, std::string raw) {
    std::string text = to_text(params);
    if (text.size() > kMaxMessageBytes) {
      throw ClientError(
          "the request is longer than the 64 MiB that a message can be; send large input as an upload",
          "too_large", "message_too_large");
    }
    const std::int64_t id = stream.request(method, std::move(text), std::move(raw));
    stream.flush();
    return id;
  }

  std::optional<Json> next_message(std::initializer_list<int> wake_fds) {
    while (true) {
      if (const auto line = stream.next_line()) stream.accept(RpcStream::parse(*line));
      if (std::optional<Json> message = stream.take_message()) {
        if (message->is_null()) throw unreachable_error("the daemon sent something that is not JSON-RPC");
        // An error about the connection, or about a request that could not be read.
        if (message->contains("error") && (*message)["id"].is_null()) throw ClientError((*message)["error"]);
        return message;
      }
      if (!wait(wake_fds)) return std::nullopt;
      stream.read();
    }
  }

  // Sends meanwhile, so that neither side waits for the other with a full buffer.
  bool wait(std::initializer_list<int> wake_fds) {
    if (stream.is_closed()) throw unreachable_error("the daemon closed the connection");
    std::vector<pollfd> waiting{
        {socket.get(), static_cast<short>(stream.flush() ? POLLIN : POLLIN | POLLOUT)}};
    for (const int fd : wake_fds) waiting.push_back({fd, POLLIN});
    if (::poll(waiting.data(), waiting.size(), -1) < 0 && errno != EINTR) {
      throw unreachable_error("poll: " + errno_text(errno));
    }
    return std::all_of(waiting.begin() + 1, waiting.end(), [](const pollfd& fd) { return fd.revents == 0; });
  }

  Fd socket;
  RpcStream stream;
  std::deque<Json> set_aside;
};

Client::Client(const std::string& socket_path) : Client(connect_or_throw(socket_path)) {}

Client::Client(int socket) : state_(std::make_unique<State>(socket)) {
  if (const auto set = set_nonblocking(socket); !set) throw unreachable_error(set.error().message);
}

Client::Client(Client&& other) noexcept = default;
Client& Client::operator=(Client&& other) noexcept = default;
Client::~Client() = default;

std::int64_t Client::send(const std::string& method, const Json& params) {
  return state_->send(method, params, {});
}

std::int64_t Client::send(const std::string& method, Json params, std::string raw) {
  params["content"] = {{"raw", raw.size()}};
  return state_->send(method, params, std::move(raw));
}

std::optional<Json> Client::receive(std::initializer_list<int> wake_fds) {
  if (state_->set_aside.empty()) return state_->next_message(wake_fds);
  Json message = std::move(state_->set_aside.front());
  state_->set_aside.pop_front();
  return message;
}

Json Client::call(const std::string& method, const Json& params) {
  const std::int64_t id = send(method, params);
  while (true) {
    Json message = state_->next_message({}).value_or(Json::object());
    if (message.value("id", Json()) == id) return result_of(std::move(message));
    state_->set_aside.push_back(std::move(message));
  }
}

int Client::connect(const std::string& session, std::uint16_t port) && {
  const std::unique_ptr<State> state = std::move(state_);
  const int socket = state->socket.get();
  if (::fcntl(socket, F_SETFL, 0) != 0) throw unreachable_error("fcntl: " + errno_text(errno));
  state->send("session.connect", {{"id", session}, {"port", port}}, {});
  Json answer = RpcStream::parse(read_only_a_line(socket));
  if (!answer.contains("id")) throw unreachable_error("the daemon sent something that is no answer");
  result_of(std::move(answer));
  return state->socket.release();
}

}  // namespace sandboxd
