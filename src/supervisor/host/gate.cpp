#include "supervisor/host/gate.h"

#include <algorithm>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/codec/text.h"
#include "base/sys/files.h"
#include "supervisor/cell/setup_frames.h"
#include "wire/gate.h"
#include "wire/init.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

Variables proxy_variables(const Destinations& asked) {
  Variables variables;
  const std::string url = "http://127.0.0.1:" + std::to_string(wire::kGatePort);
  for (const char* name : {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"}) variables[name] = url;
  // The job's own servers are on its own loopback, unless it has asked for the host's by the same name.
  // The proxy then tells the two apart by the port.
  std::string own = "sandbox";
  for (const char* host : {"localhost", "127.0.0.1", "::1"}) {
    if (std::ranges::count(asked, host, &Destination::host) == 0) own.append(",").append(host);
  }
  variables["no_proxy"] = variables["NO_PROXY"] = own;
  return variables;
}

void answer_install(const std::shared_ptr<Fd>& proxy, const Checked<std::string>& archive) {
  Result<Fd> file = archive ? open_at(AT_FDCWD, *archive, O_RDONLY) : fail(archive.error().message);
  const Packet answer = file ? Packet{"0", fd_list(std::move(*file))} : Packet{file.error().message};
  std::ignore = send_packet(proxy->get(), answer, MSG_DONTWAIT);  // fails only if pip has given up
}

}  // namespace

Result<std::unique_ptr<Gate>> Gate::order(EventLoop& loop, LauncherLink& link, const Plan& plan, int init,
                                          Events events) {
  Variables variables = plan.has_network() ? proxy_variables(plan.job.network) : Variables();
  std::erase_if(variables, [&](const auto& variable) { return plan.job.variables.contains(variable.first); });
  Json asked{{"network", texts_of(plan.job.network)},
             {"secrets", Json::object()},
             {"installs", plan.job.installs},
             {"trusts_host", plan.policy->listing.name.ends_with(kInstallerSuffix)}};
  for (const std::string& name : plan.job.secrets) {
    asked["secrets"][name] = variables[plan.policy->rules.secrets.at(name).variable] =
        "sbx-secret-" + random_hex(16);
  }
  SocketPair reports = TRY(make_socket_pair(SOCK_SEQPACKET));
  SocketPair listener = TRY(make_socket_pair(SOCK_SEQPACKET));
  Fd text = TRY(memory_file("gate", to_text(asked)));
  TRY(wire::give_init_socket(init, wire::Frame::listen, std::move(listener.theirs)));
  link.send({.kind = wire::Request::Kind::open_gate, .revision = plan.policy->listing.revision}, {},
            fd_list(std::move(reports.theirs), std::move(listener.ours), std::move(text)));
  auto gate = std::make_unique<Gate>(loop, link.proxy(), std::move(reports.ours), std::move(variables),
                                     std::move(events));
  if (plan.environment) gate->authorities_path_ = wire::kAuthoritiesInWritableCell;
  gate->has_network_ = plan.has_network();
  gate->has_installs_ = plan.job.installs;
  return gate;
}

Gate::Gate(EventLoop& loop, ProxyWatch& proxy, Fd reports, Variables variables, Events events)
    : proxy_(proxy),
      variables_(std::move(variables)),
      events_(std::move(events)),
      reports_(
          loop, std::move(reports), [this](Packet packet) { on_report(std::move(packet)); },
          [this] {
            const auto broken = events_.broken;
            if (!std::exchange(is_closed_, true)) broken("the egress proxy ended");
          }) {
  proxy_.watch();
}

void Gate::on_report(Packet packet) {
  using Kind = wire::GateReport::Kind;
  const auto report = packet.take_header<wire::GateReport>();
  if (!report) return;
  if (!std::exchange(is_open_, true)) {
    const Events events = events_;
    const Result<> opened =
        report->kind == Kind::open ? take_authorities(packet) : fail(printable(packet.bytes));
    return opened ? events.opened() : events.broken("open the job's way out: " + opened.error().message);
  }
  if (report->kind == Kind::install) {
    if (!has_installs_ || packet.fds.size() != 1) return;
    const auto proxy = std::make_shared<Fd>(std::move(packet.fds.front()));
    return events_.install({packet.bytes, std::bind_front(answer_install, proxy)});
  }
  std::string_view texts = packet.bytes;
  const std::string destination = printable(wire::take_field(texts));
  const std::string detail = printable(texts);
  if (report->kind == Kind::denial) events_.denied(destination, detail);
  if (report->kind == Kind::secret) {
    events_.audit("job.secret", {{"name", detail}, {"destination", destination}});
  }
  if (report->kind == Kind::connection) {
    events_.audit("job.connection", {{"destination", destination},
                                     {"address", detail},
                                     {"sent_bytes", report->sent},
                                     {"received_bytes", report->received}});
  }
  is_closed_ = is_closed_ || report->kind == Kind::closed;
}

Result<> Gate::take_authorities(const Packet& packet) {
  if (packet.fds.size() != 1) return fail("the supervisor has too many open files");
  if (has_network_) authorities_ = TRY(read_all(packet.fds.front().get(), 4 * kMiB));
  if (authorities_.empty()) return {};
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
                           "PIP_CERT", "NODE_EXTRA_CA_CERTS"}) {
    variables_[name] = authorities_path_;
  }
  return {};
}

std::string Gate::setup_frames() const {
  return variable_frames(variables_) +
         (authorities_.empty() ? "" : wire::frame(wire::Frame::authorities, authorities_));
}

void Gate::catch_up() {
  if (is_open_) reports_.take_waiting();
}

bool Gate::close() {
  if (!std::exchange(is_closing_, true)) reports_.send({"close"});
  catch_up();
  if (!is_closed_) proxy_.watch();
  return is_closed_;
}

}  // namespace sandboxd
