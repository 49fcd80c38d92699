#include "audit/reading/audit_reader.h"

#include <algorithm>

#include "audit/reading/segments.h"
#include "base/sys/files.h"

namespace sandboxd {

Result<bool> AuditReader::open_next_segment() {
  const std::vector<std::uint64_t> segments = TRY(list_segments(folder_));
  auto next = std::ranges::upper_bound(segments, file_ ? segment_ : seq_ + 1);
  if (!file_ && next != segments.begin()) --next;
  if (next == segments.end()) return false;
  auto file = open_at(folder_, segment_name(*next), O_RDONLY);
  if (!file && file.error().code == ENOENT &&
      !std::ranges::binary_search(TRY(list_segments(folder_)), *next)) {
    return open_next_segment();  // just pruned
  }
  if (!file) return std::unexpected(file.error());
  file_ = std::move(*file);
  segment_ = *next;
  offset_ = 0;
  return true;
}

Result<> AuditReader::read(std::uint64_t last, const std::function<void(const EventLine&)>& take) {
  std::string piece;
  for (std::size_t size = 256 * kKiB; file_; size *= 2) {
    piece = TRY(read_at(file_.get(), offset_, size));
    if (piece.contains('\n') || piece.size() < size) break;
  }
  if (!piece.contains('\n')) {
    if (!TRY(open_next_segment())) seq_ = std::max(seq_, last);
    return {};
  }
  for (std::size_t start = 0, end = 0; seq_ < last && (end = piece.find('\n', start)) != std::string::npos;
       start = end + 1) {
    const auto event = EventLine::scan(std::string_view(piece).substr(start, end - start));
    offset_ += end + 1 - start;
    if (!event || event->seq <= seq_) continue;
    seq_ = event->seq;
    take(*event);
  }
  return {};
}

}  // namespace sandboxd
