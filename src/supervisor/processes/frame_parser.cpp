#include "supervisor/processes/frame_parser.h"

namespace sandboxd {

void FrameParser::hand_over() {
  std::string_view rest = unread;
  while (reader.take) {
    const std::size_t dropped = std::min(to_drop_, rest.size());
    rest.remove_prefix(dropped);
    to_drop_ -= dropped;
    if (rest.size() < sizeof(wire::FrameHeader)) break;
    const auto header = wire::FrameHeader::from(rest);
    const auto take = reader.take;  // which may replace the reader
    if (header.size > reader.max_bytes(header.kind)) {
      to_drop_ = sizeof header + header.size;
      take(header.kind, std::nullopt);
    } else if (const auto frame = wire::take_frame(rest)) {
      take(frame->kind, std::string(frame->payload));
    } else {
      break;
    }
  }
  unread.erase(0, unread.size() - rest.size());
  if (unread.empty()) unread.shrink_to_fit();
}

}  // namespace sandboxd
