#include "supervisor/host/output_reader.h"

#include "base/sys/files.h"
#include "base/sys/packet.h"

namespace sandboxd {

Result<> read_outputs(int init, const std::string& folder, const CollectOrder& order) {
  constexpr std::chrono::seconds kMaxSilence(60);
  TRY(set_timeouts(init, kMaxSilence));
  std::string request = folder.empty() ? "" : wire::frame(wire::Frame::working_folder, folder);
  for (const std::string& glob : order.globs) request += wire::frame(wire::Frame::glob, glob);
  TRY(write_all(init, request + wire::frame(wire::Frame::collect, std::to_string(order.limit_bytes))));

  while (true) {
    const auto header = wire::FrameHeader::from(TRY(read_exactly(init, sizeof(wire::FrameHeader))));
    if (header.size > wire::kArtifactChunk) return fail("init sent too long a frame");
    TRY(order.take(header.kind, TRY(read_exactly(init, header.size))));
    if (header.kind == wire::Frame::collected) return {};
  }
}

}  // namespace sandboxd
