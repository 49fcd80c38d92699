#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sandboxd {

// One of a job's streams. Past the limit it keeps the first and the last half of that many bytes.
class OutputBuffer {
 public:
  OutputBuffer() = default;
  explicit OutputBuffer(std::size_t limit) : limit_(limit) {}

  void add(std::string_view bytes);
  [[nodiscard]] std::uint64_t total_bytes() const { return total_; }
  [[nodiscard]] bool is_cut(std::size_t limit = SIZE_MAX) const { return total_ > std::min(limit, limit_); }
  [[nodiscard]] std::size_t held_bytes() const { return head_.size() + tail_.size(); }
  // As if its limit had been no more than this from the start.
  void shrink_to(std::size_t limit);
  // The start of text(), as far as no later output can change it.
  [[nodiscard]] std::string_view settled() const;
  // With a marker line where bytes are left out. A lower `limit` leaves out more.
  [[nodiscard]] std::string text(std::size_t limit = SIZE_MAX) const;

 private:
  std::size_t limit_ = 0;
  std::uint64_t total_ = 0;
  std::string head_, tail_;
};

}  // namespace sandboxd
