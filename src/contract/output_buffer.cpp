#include "contract/output_buffer.h"

#include "base/codec/text.h"

namespace sandboxd {

void OutputBuffer::add(std::string_view bytes) {
  total_ += bytes.size();
  const std::size_t for_head = std::min(bytes.size(), (limit_ / 2) - head_.size());
  head_.append(bytes.substr(0, for_head));
  tail_.append(bytes.substr(for_head));
  // Only now and then, so that each byte is moved about once.
  if (tail_.size() > limit_) tail_.erase(0, tail_.size() - (limit_ - (limit_ / 2)));
}

void OutputBuffer::shrink_to(std::size_t limit) {
  OutputBuffer smaller(std::min(limit, limit_));
  smaller.add(head_);
  smaller.add(tail_);
  smaller.total_ = total_;
  smaller.tail_.erase(0, smaller.held_bytes() - std::min(smaller.held_bytes(), smaller.limit_));
  smaller.tail_.shrink_to_fit();
  *this = std::move(smaller);
}

std::string_view OutputBuffer::settled() const { return without_partial_end(head_); }

std::string OutputBuffer::text(std::size_t limit) const {
  std::string kept = head_ + tail_;
  if (!is_cut(limit)) return kept;
  limit = std::min(limit, limit_);
  const std::string_view head = without_partial_end(std::string_view(kept).substr(0, limit / 2));
  const std::string_view tail =
      without_partial_start(std::string_view(kept).substr(kept.size() - (limit - (limit / 2))));
  return std::string(head)
      .append(head.empty() || head.ends_with('\n') ? "" : "\n")
      .append("[... " + std::to_string(total_ - head.size() - tail.size()) + " bytes left out ...]\n")
      .append(tail);
}

}  // namespace sandboxd
