#include "inside/init/init_service.h"

#include <sys/fsuid.h>

#include "base/sys/files.h"
#include "base/sys/packet.h"
#include "base/sys/process.h"
#include "confine/loopback.h"
#include "confine/restraint.h"
#include "confine/seccomp.h"
#include "inside/init/collector.h"
#include "inside/init/file_server.h"
#include "inside/init/held_calls.h"
#include "inside/init/limit_views.h"
#include "inside/init/own_sockets.h"
#include "wire/frames.h"
#include "wire/gate.h"
#include "wire/init.h"

namespace sandboxd {
namespace {

Result<> start_file_server(int socket, const InitRules& rules) {
  const Packet order = TRY(receive_packet(socket));
  const auto serve = [&]() -> Result<> {
    TRY(rules.become_file_server());
    TRY(keep_only_fds({order.fds.front().get()}));
    TRY(apply_filter(rules.filter));
    return serve_files(0, rules.users);
  };
  // If there is no file server, the supervisor sees its socket close.
  if (!order.fds.empty() && ::fork() == 0) ::_exit(serve() ? 0 : 1);
  return {};
}

Result<> send_listener(int socket, Fd& proxy) {
  Packet order = TRY(receive_packet(socket));
  auto listener = listen_on_loopback(wire::kGatePort);
  // If there is none, the proxy sees its socket close.
  if (listener && !order.fds.empty()) {
    std::ignore = send_packet(order.fds.front().get(), {"0", fd_list(std::move(*listener))});
    proxy = std::move(order.fds.front());
  }
  return {};
}

Result<> serve_held_call(int socket, const wire::ShownLimits& limits) {
  const Packet order = TRY(receive_packet(socket));
  // If there is no answer, the supervisor sees its socket close.
  if (!order.fds.empty()) std::ignore = answer_held_call(order.fds.front().get(), limits);
  return {};
}

// Before the job has begun.
Result<wire::ShownLimits> show_limits(int socket) {
  const Packet order = TRY(receive_packet(socket));
  if (order.fds.empty()) return fail("an order came without its socket");
  const int asker = order.fds.front().get();
  const auto limits = TRY(TRY(receive_packet(asker)).take_header<wire::ShownLimits>());
  // Init's own group may write those files. It opens all others as the job does.
  const int of_job = ::setfsgid(::getgid());
  TRY(update_limit_views("", limits));
  ::setfsgid(static_cast<gid_t>(of_job));
  TRY(send_packet(asker, Packet::of(wire::InitAnswer{})));
  return limits;
}

}  // namespace

// No file that the job made is looked at before the filter is on. Most cells never get that far.
Result<> serve_supervisor(int socket, const InitRules& rules) {
  std::vector<std::string> globs;
  std::string folder = "/workspace";
  wire::ShownLimits limits = rules.limits;
  Fd proxy;
  while (true) {
    give_own_sockets(proxy, socket);
    const auto header = wire::FrameHeader::from(TRY(read_exactly(socket, sizeof(wire::FrameHeader))));
    std::string payload = TRY(read_exactly(socket, header.size));
    if (header.kind == wire::Frame::glob) {
      globs.push_back(std::move(payload));
    } else if (header.kind == wire::Frame::working_folder) {
      folder = payload + "/.";  // it may be a link
    } else if (header.kind == wire::Frame::give_sockets) {
      TRY(give_socket_of_each_family(socket));
    } else if (header.kind == wire::Frame::listen) {
      TRY(send_listener(socket, proxy));
    } else if (header.kind == wire::Frame::start_file_server) {
      TRY(start_file_server(socket, rules));
    } else if (header.kind == wire::Frame::answer_call) {
      TRY(serve_held_call(socket, limits));
    } else if (header.kind == wire::Frame::show_limits) {
      limits = TRY(show_limits(socket));
    } else {
      TRY(rules.become_collector());
      proxy.reset();
      TRY(keep_only_fds({socket}));
      // The job chose both the files and the globs.
      TRY(cap_resource(RLIMIT_CPU, 30));
      TRY(lower_priority());
      TRY(apply_filter(rules.filter));
      TRY(collect_outputs(socket, folder, globs, leading_number(payload).value_or(0)));
    }
  }
}

}  // namespace sandboxd
