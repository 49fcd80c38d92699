#include "supervisor/guest/guest_process.h"

#include <algorithm>

#include "base/sys/files.h"
#include "supervisor/guest/guest_link.h"

namespace sandboxd {
namespace {

using Kind = ProcessOrder::Kind;

bool is_report(wire::Frame kind) { return std::ranges::count(kReportKinds, kind) > 0; }

}  // namespace

GuestProcess::GuestProcess(GuestLink& link, ChannelId channel, ProcessSpec spec, Listener& listener)
    : link_(link), channel_(channel), spec_(std::move(spec)), listener_(listener), deadline_(link.loop()) {
  std::array<std::size_t, kReportKinds.size()> bounds{};
  std::ranges::transform(kReportKinds, bounds.begin(),
                         [&](wire::Frame kind) { return listener.max_report_bytes(kind); });
  link_.stream().send(Message::start, channel_,
                      pack(std::tuple_cat(std::tuple{spec_.setup.size()}, bounds, spec_.fields())));
  send_own_setup();
  await_start();
}

GuestProcess::~GuestProcess() {
  if (has_ended_) return;
  link_.forget(channel_);
  link_.stream().send(Message::drop, channel_);
}

// A call's clock runs only from its start. Every other kind has a deadline for that already.
void GuestProcess::await_start() {
  if (spec_.kind != Kind::code && spec_.kind != Kind::command) return;
  link_.expect_within(deadline_, std::chrono::minutes(3));
}

bool GuestProcess::send_own_setup() {
  return inflow(Inlet::setup).window.send(link_.stream(), Message::setup, channel_, spec_.setup);
}

Outflow::Progress GuestProcess::write(Inlet inlet, Outflow& bytes) {
  Inflow& flow = inflow(inlet);
  if (flow.is_broken) return Outflow::Progress::broken;
  const bool is_next = inlet == Inlet::input || send_own_setup();
  flow.is_awaited = !is_next || !flow.window.send(link_.stream(), message_of(inlet), channel_, bytes);
  return flow.is_awaited ? Outflow::Progress::blocked : Outflow::Progress::drained;
}

void GuestProcess::close_input() { link_.stream().send(Message::close_input, channel_); }

void GuestProcess::resume_output() { output_receipt_.settle(link_.stream(), Message::output, channel_); }

void GuestProcess::reply_to_tool_call(const std::string& payload) {
  link_.stream().send(Message::reply, channel_, payload);
}

void GuestProcess::signal(int number) {
  link_.stream().send(Message::signal, channel_, pack(std::tuple{number}));
}

void GuestProcess::resize(TerminalSize size) {
  link_.stream().send(Message::resize, channel_, pack(std::tuple{size.rows, size.columns}));
}

// The agent's own steps against a session's helpers that do not answer take up to 12 s.
void GuestProcess::stop() {
  using namespace std::chrono_literals;
  is_stopped_ = true;
  if (is_first() && (!link_.is_session() || link_.is_broken())) return link_.kill();
  link_.stream().send(Message::stop, channel_);
  link_.expect_within(deadline_, spec_.kind == Kind::code || spec_.kind == Kind::command ? 15s : 5s);
}

std::size_t GuestProcess::max_bytes(Message message) const {
  const auto kind = static_cast<wire::Frame>(message);
  return is_report(kind) ? listener_.max_report_bytes(kind) : kMaxChunkBytes;
}

bool GuestProcess::take(Message message, std::optional<std::string> payload) {
  auto kind = static_cast<wire::Frame>(message);
  if (message == Message::report_skipped &&
      !unpack(std::exchange(payload, {}).value_or(""), std::tie(kind))) {
    return false;
  }
  if (is_report(kind)) {
    listener_.on_report(kind, std::move(payload));
    return true;
  }
  if (!payload) return false;
  switch (message) {
    case Message::started: return on_started(*payload);
    case Message::ready: return on_ready();
    case Message::false_start: return on_false_start();
    case Message::output: return on_output(Stream::output, *payload);
    case Message::errors: return on_output(Stream::errors, *payload);
    case Message::taken:
    case Message::broken: return on_inlet_change(message, *payload);
    default: return false;
  }
}

// Its time counts from now, since the guest's clock is the guest's word.
bool GuestProcess::on_started(std::string_view payload) {
  bool is_fresh = false;
  if (has_started_ || spec_.kind == Kind::connection || !unpack(payload, std::tie(is_fresh))) return false;
  has_started_ = true;
  if (!is_stopped_) deadline_.cancel();
  listener_.on_start(Clock::now(), is_fresh);
  return true;
}

bool GuestProcess::on_ready() {
  const bool may_be = spec_.kind == Kind::command || (is_first() && link_.outlives_first_process());
  if (is_ready_ || (spec_.kind != Kind::connection && !(may_be && has_started_))) return false;
  is_ready_ = true;
  // It may have crossed the end of its cell.
  if (!is_first() || (!is_stopped_ && link_.is_live())) listener_.on_ready();
  return true;
}

// It stops the run's clock, so it is allowed only once.
bool GuestProcess::on_false_start() {
  if (!has_started_ || is_ready_ || has_started_over_ ||
      (spec_.kind != Kind::code && spec_.kind != Kind::command)) {
    return false;
  }
  has_started_over_ = true;
  has_started_ = inflow(Inlet::input).is_broken = false;
  if (!is_stopped_) await_start();
  link_.stream().send(Message::rewound, channel_);
  listener_.on_false_start();
  return true;
}

// At its end the agent sends all that its pipes hold, whatever the window.
bool GuestProcess::on_output(Stream stream, std::string_view bytes) {
  constexpr std::size_t kMaxUnwanted = 4 * kMiB;
  output_receipt_.add(cost_of(Message::output, bytes.size()));
  if (bytes.empty() || output_receipt_.owed() > kMaxUnwanted) return false;
  if (listener_.on_output(stream, bytes)) resume_output();
  return true;
}

bool GuestProcess::on_inlet_change(Message message, std::string_view payload) {
  Message about{};
  std::size_t bytes = 0;
  if (!unpack(payload, std::tie(about, bytes))) return false;
  const Inlet inlet = about == Message::setup ? Inlet::setup : Inlet::input;
  Inflow& flow = inflow(inlet);
  if (!flow.window.take_back(bytes)) return false;
  flow.is_broken = flow.is_broken || message == Message::broken;
  if (inlet == Inlet::setup) send_own_setup();
  if (std::exchange(flow.is_awaited, false)) listener_.on_writable(inlet);
  return true;
}

void GuestProcess::end(ProcessEnd how) {
  has_ended_ = true;
  deadline_.cancel();
  link_.forget(channel_);
  if (!spec_.is_command && spec_.kind != Kind::connection) how.exec_errno.reset();
  if (how.exit_code || how.signal) how.when = Clock::now();
  listener_.on_end(std::move(how));
}

}  // namespace sandboxd
