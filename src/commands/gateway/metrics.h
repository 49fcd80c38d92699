#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace sandboxd::gateway {

// What all connections hold together.
struct Load {
  std::size_t connections = 0, requests = 0, body_bytes = 0, unsent_bytes = 0;
  std::map<std::string, std::size_t> requests_of;  // each name
};

class Metrics {
 public:
  Load load;

  // `route` must be one of ours, and never a client's text.
  void count_answer(std::string_view route, int status);
  void count_job(const std::string& status);
  // In Prometheus's text format.
  [[nodiscard]] std::string text(bool is_healthy) const;

 private:
  using Series = std::map<std::string, std::uint64_t>;  // by their labels

  Series answers_, jobs_;
};

}  // namespace sandboxd::gateway
