#include "base/websocket/websocket.h"

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/websocket/stream.hpp>
#include <functional>

namespace sandboxd {
namespace {

namespace net = boost::asio;
namespace beast = boost::beast;
using ErrorCode = beast::error_code;

// Beast's operations are steps on this. It has no socket, and each call runs all that can be run.
net::io_context& steps() {
  static net::io_context context(1);
  return context;
}

void run_steps() {
  steps().restart();
  steps().poll();
}

// What Beast takes for a socket.
class MemoryStream {
 public:
  using executor_type = net::io_context::executor_type;  // NOLINT(readability-identifier-naming): Asio's name

  explicit MemoryStream(std::string& output) : output_(&output) {}

  static executor_type get_executor() { return steps().get_executor(); }

  void feed(std::string_view bytes) {
    input_.erase(0, std::exchange(taken_, 0));
    input_ += bytes;
    wake_reader();
  }

  template <class Buffers, class Handler>
  void async_read_some(const Buffers& buffers, Handler handler) {
    reader_ = [this, buffers, handler = std::move(handler)]() mutable {
      const std::size_t size = net::buffer_copy(buffers, net::buffer(input_) + taken_);
      taken_ += size;
      net::post(steps(), beast::bind_front_handler(std::move(handler), ErrorCode(), size));
    };
    wake_reader();
  }

  template <class Buffers, class Handler>
  void async_write_some(const Buffers& buffers, Handler handler) {
    const std::size_t before = output_->size();
    output_->resize(before + net::buffer_size(buffers));
    const std::size_t size = net::buffer_copy(net::buffer(*output_) + before, buffers);
    net::post(steps(), beast::bind_front_handler(std::move(handler), ErrorCode(), size));
  }

  // The real socket is its owner's to close.
  template <class Handler>
  friend void async_teardown(beast::role_type /*role*/, MemoryStream& /*stream*/, Handler handler) {
    net::post(steps(), beast::bind_front_handler(std::move(handler), ErrorCode()));
  }
  friend void beast_close_socket(MemoryStream& /*stream*/) {}

 private:
  void wake_reader() {
    if (reader_ && taken_ < input_.size()) std::exchange(reader_, nullptr)();
  }

  std::string input_;
  std::size_t taken_ = 0;
  std::string* output_;
  std::move_only_function<void()> reader_;
};

class BeastWebSocket final : public WebSocket {
 public:
  BeastWebSocket() {
    stream_.binary(true);
    stream_.auto_fragment(false);
    stream_.read_message_max(0);  // none is ever held whole
  }

  void accept() {
    stream_.set_option(
        beast::websocket::stream_base::decorator([](beast::websocket::response_type& response) {
          response.set(beast::http::field::server, "sandboxd");
        }));
    stream_.async_accept([this](const ErrorCode& error) { begin(error); });
    run_steps();
  }

  void offer(const std::string& host, const std::string& target, const std::string& token) {
    stream_.set_option(
        beast::websocket::stream_base::decorator([token](beast::websocket::request_type& request) {
          request.set(beast::http::field::user_agent, "sbx");
          if (!token.empty()) request.set(beast::http::field::authorization, "Bearer " + token);
        }));
    stream_.async_handshake(answer_, host, target, [this](const ErrorCode& error) {
      if (error == beast::websocket::error::upgrade_declined) {
        refusal_status = answer_.result_int();
        refusal_body = answer_.body();
      }
      begin(error);
    });
    run_steps();
  }

  void feed(std::string_view bytes) override {
    if (state == State::closed) return;
    stream_.next_layer().feed(bytes);
    run_steps();
  }

  void send(std::string_view message) override {
    if (!stream_.is_open()) return;
    stream_.async_write(net::buffer(message), [](const ErrorCode& /*error*/, std::size_t /*size*/) {});
    run_steps();
  }

  void ping() override {
    if (!stream_.is_open()) return;
    stream_.async_ping({}, [](const ErrorCode& /*error*/) {});
    run_steps();
  }

  void close() override {
    if (!stream_.is_open()) return;
    stream_.async_close(beast::websocket::close_code::normal, [](const ErrorCode& /*error*/) {});
    run_steps();
  }

 private:
  void begin(const ErrorCode& error) {
    state = error ? State::closed : State::open;
    if (!error) read();
  }

  // NOLINTBEGIN(misc-no-recursion): each read is a later step
  void read() {
    stream_.async_read_some(net::buffer(piece_), [this](const ErrorCode& error, std::size_t size) {
      if (error) {
        state = State::closed;
        return;
      }
      if (!has_received_all) received.append(piece_.data(), size);
      is_message_empty_ = is_message_empty_ && size == 0;
      if (stream_.is_message_done() && std::exchange(is_message_empty_, true)) has_received_all = true;
      read();
    });
  }
  // NOLINTEND(misc-no-recursion)

  beast::websocket::response_type answer_;
  std::array<char, 16'384> piece_{};
  bool is_message_empty_ = true;
  beast::websocket::stream<MemoryStream, false> stream_{unsent};
};

}  // namespace

std::unique_ptr<WebSocket> WebSocket::server() {
  auto socket = std::make_unique<BeastWebSocket>();
  socket->accept();
  return socket;
}

std::unique_ptr<WebSocket> WebSocket::client(const std::string& host, const std::string& target,
                                             const std::string& token) {
  auto socket = std::make_unique<BeastWebSocket>();
  socket->offer(host, target, token);
  return socket;
}

}  // namespace sandboxd
