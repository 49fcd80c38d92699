#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "egress/link.h"

namespace sandboxd::egress {

struct Head {
  struct Header {
    std::string name, value;
  };

  std::string method, target;  // of a request
  int status = 0;              // of a response
  std::string reason;
  bool is_old = false;  // HTTP/1.0
  std::vector<Header> headers;

  [[nodiscard]] std::vector<std::string> values_of(std::string_view name) const;
  void remove(std::string_view name);
  // Those that are about one connection, or say where the body ends.
  void remove_hop_by_hop();
  // As HTTP/1.1, whatever it came as.
  [[nodiscard]] std::string text() const;
};

// One HTTP/1 message, as Beast parses it. What is sent on is framed anew, so that the next parser cannot
// disagree about where it ends.
class Incoming {
 public:
  enum class Kind : std::uint8_t { request, response, response_without_body };
  using Sink = std::function<Result<>(std::string_view piece)>;

  // Fails with EPIPE if the stream ends before its first byte.
  static Result<std::unique_ptr<Incoming>> read_head(Link& link, Kind kind);

  Incoming() = default;
  Incoming(const Incoming&) = delete;
  Incoming& operator=(const Incoming&) = delete;
  virtual ~Incoming() = default;

  Head head;
  std::optional<std::uint64_t> length;  // as its head says
  bool has_body = false, keeps_alive = false, is_upgrade = false;

  virtual Result<> read_body(const Sink& sink) = 0;
};

// An empty piece is the last.
std::string as_chunk(std::string_view piece);

}  // namespace sandboxd::egress
