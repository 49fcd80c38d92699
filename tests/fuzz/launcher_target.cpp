// The launcher's packets, as a supervisor that has been taken over would send them.

#include <map>

#include "base/loop/log.h"
#include "base/sys/files.h"
#include "launcher/launcher.h"
#include "targets.h"

namespace sandboxd {
namespace {

// Each follows a byte that gives its length.
std::vector<Packet> packets_in(std::string_view bytes) {
  std::vector<Packet> packets;
  while (bytes.size() > 1) {
    const std::size_t size = std::min<std::size_t>(static_cast<unsigned char>(bytes[0]), bytes.size() - 1);
    if (size > 0) packets.push_back({std::string(bytes.substr(1, size))});
    bytes.remove_prefix(1 + size);
  }
  return packets;
}

// Whatever passes the checks that stand before each cgroup and mount is within the policy.
void require_within_revision(Packet packet) {
  static const Revision kRevision{.limits = {1, {64, 8, 2000}, 32, wire::RevisionLimits::Layers::exec},
                                  .datasets = {{"d", "/srv/d"}}};
  const auto request = packet.take_header<wire::Request>();
  if (!request) return;
  const wire::CgroupLimits& asked = request->limits;
  if (kRevision.check_limits(asked, request->disk_mib, request->gpus)) {
    // A limit of 0 would mean none, and wraps round here.
    require(asked.memory_mib - 1 < 64 && asked.processes - 1 < 8 && asked.millicpus - 1 < 2000 &&
            request->disk_mib - 1 < 32 && request->gpus == 0);
  }
  require(!kRevision.open_image(packet.bytes));
  if (kRevision.check_layer(packet.bytes)) {
    require(!packet.bytes.contains('/') && !packet.bytes.contains('.'));
  }
  for (const std::string& name : split(packet.bytes, '\0')) {
    const auto part = kRevision.find_dataset(name);
    if (!part) continue;
    require(part->host_path == "/srv/d");
    for (const std::string& folder : part->folders) require(!folder.empty() && !folder.contains('/'));
  }
}

// The real launcher, but with no policy, program or cgroup, so that it can make nothing. No cell may become
// ready, and each that it fails to make must be said to be gone.
void require_sound_answers(const std::vector<Packet>& packets) {
  static const Options kOptions{.prefix = "/dev/null"};
  SocketPair link = make_socket_pair(SOCK_SEQPACKET).value();
  Pipe no_signals = make_pipe().value();
  EventLoop loop;
  Configuration configuration(kOptions, {});
  const CgroupTrees no_cgroups{std::make_unique<CgroupTree>(), std::make_unique<CgroupTree>()};
  Launcher launcher(loop, kOptions, configuration, no_cgroups, {}, {}, std::move(link.theirs),
                    std::move(no_signals.read));

  std::map<std::uint64_t, bool> is_failing;
  bool has_sent_all = false;
  Timer end(loop);
  const auto on_notice = [&](Packet packet) {
    using Kind = wire::Notice::Kind;
    const wire::Notice notice = packet.take_header<wire::Notice>().value();
    require(notice.kind != Kind::cell_ready && notice.kind != Kind::realm_ready &&
            notice.kind != Kind::limits_set);
    if (notice.kind == Kind::cell_failed) require(is_failing.emplace(notice.id, true).second);
    if (notice.kind == Kind::cell_gone) require(is_failing.erase(notice.id) == 1);
    has_sent_all = has_sent_all || (notice.kind == Kind::realm_gone && notice.id == UINT64_MAX);
    if (has_sent_all && is_failing.empty()) loop.stop();
  };
  Channel supervisor(loop, std::move(link.ours), on_notice, [] { require(false); });
  for (const Packet& packet : packets) supervisor.send({packet.bytes});
  supervisor.send(Packet::of(wire::Request{.kind = wire::Request::Kind::open_realm, .realm = UINT64_MAX}));
  end.after(std::chrono::seconds(10), [] { require(false); });
  launcher.run({}, memory_file("catalog", "").value());
}

}  // namespace

void fuzz_launcher(std::string_view bytes) {
  [[maybe_unused]] static const bool kIsQuiet = (log::start("fuzz", true), true);
  const std::vector<Packet> packets = packets_in(bytes);
  for (const Packet& packet : packets) require_within_revision({packet.bytes});
  require_sound_answers(packets);
}

}  // namespace sandboxd
