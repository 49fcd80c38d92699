#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <variant>

namespace sandboxd {

// Bytes that wait for room in a non-blocking pipe or socket.
class Outflow {
 public:
  enum class Progress { drained, blocked, broken };

  void add(std::string bytes);
  // Without a copy: `bytes` must stay alive until they are written.
  void borrow(std::string_view bytes);
  // Writes what fits, up to a slice that keeps the event loop responsive.
  Progress write_to(int fd);
  [[nodiscard]] std::size_t size() const { return size_; }

  // A copy of all that waits.
  [[nodiscard]] std::string text() const;

  // For a writer that has no fd. It must not be empty.
  [[nodiscard]] std::string_view front() const;
  void consume(std::size_t bytes);

 private:
  std::deque<std::variant<std::string, std::string_view>> pieces_;
  std::size_t written_of_first_ = 0;
  std::size_t size_ = 0;
};

}  // namespace sandboxd
