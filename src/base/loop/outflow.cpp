#include "base/loop/outflow.h"

#include <sys/uio.h>

#include <array>
#include <cerrno>

namespace sandboxd {
namespace {

constexpr std::size_t kSmallPieceBytes = 4096;
constexpr std::size_t kSliceBytes = std::size_t{1} << 20U;

std::string_view view(const std::variant<std::string, std::string_view>& piece) {
  return std::visit([](const auto& bytes) { return std::string_view(bytes); }, piece);
}

}  // namespace

void Outflow::add(std::string bytes) {
  size_ += bytes.size();
  // Many tiny pieces would take far more memory than their size says.
  auto* last = pieces_.empty() ? nullptr : std::get_if<std::string>(&pieces_.back());
  if (last != nullptr && last->size() + bytes.size() <= kSmallPieceBytes) {
    *last += bytes;
  } else if (!bytes.empty()) {
    pieces_.emplace_back(std::move(bytes));
  }
}

void Outflow::borrow(std::string_view bytes) {
  size_ += bytes.size();
  if (!bytes.empty()) pieces_.emplace_back(bytes);
}

Outflow::Progress Outflow::write_to(int fd) {
  for (std::size_t total = 0; size_ > 0 && total < kSliceBytes;) {
    std::array<iovec, 64> parts{};
    const std::size_t count = std::min(parts.size(), pieces_.size());
    for (std::size_t index = 0; index < count; ++index) {
      const std::string_view bytes = view(pieces_[index]).substr(index == 0 ? written_of_first_ : 0);
      parts[index] = {const_cast<char*>(bytes.data()), bytes.size()};
    }
    const ssize_t written = ::writev(fd, parts.data(), static_cast<int>(count));
    if (written < 0) return errno == EAGAIN || errno == EINTR ? Progress::blocked : Progress::broken;
    consume(static_cast<std::size_t>(written));
    total += static_cast<std::size_t>(written);
  }
  return size_ == 0 ? Progress::drained : Progress::blocked;
}

std::string Outflow::text() const {
  std::string all;
  all.reserve(written_of_first_ + size_);
  for (const auto& piece : pieces_) all += view(piece);
  all.erase(0, written_of_first_);
  return all;
}

std::string_view Outflow::front() const { return view(pieces_.front()).substr(written_of_first_); }

void Outflow::consume(std::size_t bytes) {
  size_ -= bytes;
  written_of_first_ += bytes;
  while (!pieces_.empty() && written_of_first_ >= view(pieces_.front()).size()) {
    written_of_first_ -= view(pieces_.front()).size();
    pieces_.pop_front();
  }
}

}  // namespace sandboxd
