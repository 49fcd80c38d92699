#include "commands/bridge/bridge.h"

#include <sys/socket.h>

#include "base/sys/files.h"

namespace sandboxd {
namespace {

constexpr std::size_t kSliceBytes = 128 * kKiB;
// A side is not read while so much of its bytes waits. Only answers to pings can reach the second.
constexpr std::size_t kMaxWaitingBytes = 128 * kKiB, kMaxWithPongsBytes = kMiB;
// Load balancers drop a connection that is silent for a minute, and only a write shows that a peer has gone.
constexpr auto kPingPeriod = std::chrono::seconds(20);
// The last bytes may have a slow reader. But an idle client reads nothing, and must not hold up a stop.
constexpr Clock::duration kMaxTimeToClose = std::chrono::minutes(5),
                          kTimeToAnswerClose = std::chrono::milliseconds(250);

}  // namespace

Bridge::Bridge(EventLoop& loop, Fd local, Remote remote, Callback ended)
    : local_(loop, std::move(local)),
      remote_(loop, std::move(remote.socket)),
      tls_(std::move(remote.tls)),
      websocket_(std::move(remote.websocket)),
      ping_(loop),
      end_(loop),
      ended_(std::move(ended)) {
  local_.when_hung_up([this] {
    has_local_hung_up_ = true;
    advance();
  });
  keep_alive();
  advance();
}

void Bridge::stop() {
  is_stopping_ = is_input_over_ = true;
  advance();
}

void Bridge::read_local() {
  std::string bytes;
  has_read_local_ = !read_available(local_.fd(), bytes, kSliceBytes);
  if (remote_ && !bytes.empty()) websocket_->send(bytes);
  if (has_read_local_ && !has_hung_up(local_.fd())) websocket_->send({});
  advance();
}

void Bridge::read_remote() {
  std::string bytes;
  bool is_open = read_available(remote_.fd(), bytes, kSliceBytes);
  std::string plain;
  if (tls_) is_open = tls_->decrypt(bytes, plain) && is_open;
  websocket_->feed(tls_ ? plain : bytes);
  if (!is_open) remote_.close();
  advance();
}

void Bridge::advance() {
  if (has_read_local_ && has_local_hung_up_ && !std::exchange(is_closing_, true)) {
    websocket_->close();
  }
  flush_local();
  if (remote_) flush_remote();
  await_input();
  if (!remote_) return end_within(to_local_.size() == 0 ? Clock::duration{} : kMaxTimeToClose);
  if (is_closing_) end_within(is_stopping_ && to_remote_.size() == 0 ? kTimeToAnswerClose : kMaxTimeToClose);
}

void Bridge::end_within(Clock::duration time) {
  if (Clock::now() + time >= end_time_) return;
  end_time_ = Clock::now() + time;
  end_.after(time, [this] { ended_(); });
}

void Bridge::flush_local() {
  std::string received = std::exchange(websocket_->received, {});
  if (!is_input_over_ && !received.empty()) to_local_.add(std::move(received));
  is_input_over_ = is_input_over_ || websocket_->has_received_all;
  const Outflow::Progress progress = to_local_.write_to(local_.fd());
  if (progress == Outflow::Progress::blocked) return local_.when_writable([this] { advance(); });
  to_local_ = {};  // what a side that has gone did not take
  if (is_input_over_ && !std::exchange(is_local_shut_, true)) ::shutdown(local_.fd(), SHUT_WR);
}

void Bridge::flush_remote() {
  std::string bytes = std::exchange(websocket_->unsent, {});
  if (tls_) bytes = tls_->encrypt(bytes);
  if (!bytes.empty()) to_remote_.add(std::move(bytes));
  const Outflow::Progress progress = to_remote_.write_to(remote_.fd());
  if (websocket_->state == WebSocket::State::closed) {
    if (tls_) to_remote_.add(tls_->close_notify());
    to_remote_.write_to(remote_.fd());
    return remote_.close();
  }
  if (progress == Outflow::Progress::blocked) return remote_.when_writable([this] { advance(); });
  to_remote_ = {};  // a broken socket shows when it is read
}

// Once the remote side has gone, the local one is still read, since it may not read until it can write.
void Bridge::await_input() {
  if (!has_read_local_ && (!remote_ || to_remote_.size() < kMaxWaitingBytes)) {
    local_.when_readable([this] { read_local(); });
  }
  if (remote_ && to_local_.size() < kMaxWaitingBytes && to_remote_.size() < kMaxWithPongsBytes) {
    remote_.when_readable([this] { read_remote(); });
  }
}

void Bridge::keep_alive() {
  ping_.after(kPingPeriod, [this] {
    keep_alive();
    if (to_remote_.size() == 0) websocket_->ping();
    advance();
  });
}

}  // namespace sandboxd
