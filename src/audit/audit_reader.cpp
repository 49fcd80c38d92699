#include "audit/audit_reader.h"

#include <algorithm>

#include "audit/segments.h"
#include "codec/json.h"
#include "sys/files.h"

namespace sandboxd {

Result<bool> AuditReader::open_next_segment() {
  const std::vector<std::uint64_t> segments = TRY(list_segments(folder_));
  auto next = std::ranges::upper_bound(segments, file_ ? segment_ : seq_ + 1);
  if (!file_ && next != segments.begin()) --next;
  if (next == segments.end()) return false;
  file_ = TRY(open_at(folder_, segment_name(*next), O_RDONLY));
  segment_ = *next;
  offset_ = 0;
  return true;
}

Result<std::vector<Json>> AuditReader::read(std::uint64_t last) {
  std::vector<Json> events;
  std::string piece;
  for (std::size_t size = 64 * kKiB; file_; size *= 2) {
    piece = TRY(read_at(file_.get(), offset_, size));
    if (piece.contains('\n') || piece.size() < size) break;
  }
  if (!piece.contains('\n')) {
    if (!TRY(open_next_segment())) seq_ = std::max(seq_, last);
    return events;
  }
  for (std::size_t start = 0, end = 0; seq_ < last && (end = piece.find('\n', start)) != std::string::npos;
       start = end + 1) {
    Json event = Json::parse(std::string_view(piece).substr(start, end - start), nullptr, false);
    const std::uint64_t seq =
        event.is_object() && event["seq"].is_number_unsigned() ? event["seq"].get<std::uint64_t>() : 0;
    offset_ += end + 1 - start;
    if (seq <= seq_) continue;
    seq_ = seq;
    events.push_back(std::move(event));
  }
  return events;
}

}  // namespace sandboxd
