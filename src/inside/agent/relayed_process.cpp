#include "inside/agent/relayed_process.h"

#include <algorithm>

namespace sandboxd {

using Inlet = CellProcess::Inlet;

void RelayedProcess::tell(Message message, std::string_view payload) {
  if (!is_disowned_) stream_.send(message, channel_, payload);
}

// From the supervisor

void RelayedProcess::take(Message message, std::string payload) {
  Inflow& input = inflow(Inlet::input);
  switch (message) {
    case Message::start: return take_start(payload);
    case Message::setup: return take_setup(std::move(payload));
    case Message::rewound: awaits_rewind_ = false; return;
    case Message::input:
      awaits_rewind_ ? input.receipt.add(payload.size()) : input.unwritten.add(std::move(payload));
      return on_writable(Inlet::input);
    case Message::close_input: is_input_over_ = !awaits_rewind_; return on_writable(Inlet::input);
    case Message::stop: return process_ ? process_->stop() : on_end({});
    default:
      if (process_) take_control(message, payload);
  }
}

void RelayedProcess::take_start(std::string_view payload) {
  const auto bounds = std::apply([](auto&... bound) { return std::tie(bound...); }, report_bounds_);
  if (unpack(payload, std::tuple_cat(std::tie(own_setup_bytes_), bounds, spec_.fields()))) take_setup({});
}

// A message has only what is the spec's, or only what comes after that.
void RelayedProcess::take_setup(std::string bytes) {
  Inflow& setup = inflow(Inlet::setup);
  if (process_) {
    setup.unwritten.add(std::move(bytes));
    return on_writable(Inlet::setup);
  }
  setup.receipt.add(bytes.size());
  setup.receipt.settle(stream_, Message::setup, channel_);
  spec_.setup.add(std::move(bytes));
  if (spec_.setup.size() < own_setup_bytes_) return;
  process_ = cell_.start(std::exchange(spec_, {.kind = spec_.kind}), *this);
  on_writable(Inlet::input);
}

void RelayedProcess::take_control(Message message, const std::string& payload) {
  Message about{};
  std::size_t bytes = 0;
  int signal = 0;
  TerminalSize size;
  if (message == Message::reply) process_->reply_to_tool_call(payload);
  if (message == Message::signal && unpack(payload, std::tie(signal))) process_->signal(signal);
  if (message == Message::resize && unpack(payload, std::tie(size.rows, size.columns))) {
    process_->resize(size);
  }
  if (message == Message::taken && unpack(payload, std::tie(about, bytes))) {
    const bool was_full = output_.room() == 0;
    if (output_.take_back(bytes) && was_full && output_.room() > 0) process_->resume_output();
  }
}

bool RelayedProcess::disown() {
  if (!process_ || spec_.kind != ProcessOrder::Kind::command) return false;
  is_disowned_ = true;
  process_->resume_output();
  return true;
}

// From the process

void RelayedProcess::on_writable(Inlet inlet) {
  if (!process_ || is_disowned_) return;
  Inflow& flow = inflow(inlet);
  const bool closes = inlet == Inlet::input && is_input_over_;
  const std::size_t offered = flow.unwritten.size();
  auto progress = flow.is_broken ? Outflow::Progress::broken : Outflow::Progress::drained;
  if (!flow.is_broken && (offered > 0 || closes)) progress = process_->write(inlet, flow.unwritten);
  if (progress == Outflow::Progress::broken) {
    flow.unwritten = {};
    if (!std::exchange(flow.is_broken, true)) tell(Message::broken, pack(std::tuple{message_of(inlet), 0}));
  }
  flow.receipt.add(offered - flow.unwritten.size());
  flow.receipt.settle(stream_, message_of(inlet), channel_);
  if (!closes || progress == Outflow::Progress::blocked) return;
  is_input_over_ = false;
  process_->close_input();
}

void RelayedProcess::on_start(Clock::time_point /*when*/, bool is_fresh) {
  tell(Message::started, pack(std::tuple{is_fresh}));
}

// The supervisor sends its input again, so what is on its way is dropped.
void RelayedProcess::on_false_start() {
  Inflow& input = inflow(Inlet::input);
  input.receipt.add(std::exchange(input.unwritten, {}).size());
  input.receipt.settle(stream_, Message::input, channel_);
  input.is_broken = is_input_over_ = false;
  awaits_rewind_ = true;
  tell(Message::false_start);
}

bool RelayedProcess::on_output(Stream stream, std::string_view bytes) {
  if (is_disowned_) {
    cell_.background().add(bytes);
    return true;
  }
  output_.send(stream_, stream == Stream::output ? Message::output : Message::errors, channel_, bytes);
  return output_.room() > 0;
}

// Any other frame is as short as an exception's type.
std::size_t RelayedProcess::max_report_bytes(wire::Frame kind) const {
  const auto index = static_cast<std::size_t>(std::ranges::find(kReportKinds, kind) - kReportKinds.begin());
  return report_bounds_.at(index < report_bounds_.size() ? index : 0);
}

void RelayedProcess::on_report(wire::Frame kind, std::optional<std::string> payload) {
  if (std::ranges::count(kReportKinds, kind) == 0) return;
  payload ? tell(static_cast<Message>(kind), *payload)
          : tell(Message::report_skipped, pack(std::tuple{kind}));
}

void RelayedProcess::on_end(ProcessEnd end) {
  if (is_disowned_) return process_.reset();
  events_.ending(end);
  tell(Message::ended, pack_end(end));
  std::exchange(events_.ended, nullptr)();
}

}  // namespace sandboxd
