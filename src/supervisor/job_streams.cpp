#include "supervisor/job_streams.h"

#include <sys/ioctl.h>

#include "codec/text.h"
#include "sys/files.h"

namespace sandboxd {
namespace {

using wire::Frame;

// So much is read before other callers get a turn.
constexpr std::size_t kOutputSliceBytes = 256 * kKiB;
constexpr std::size_t kEagerReads = 16, kFloodBytes = 64 * kKiB;
constexpr auto kReadInterval = std::chrono::milliseconds(1);

std::size_t bytes_waiting(const Watch& pipe) {
  int bytes = 0;
  return pipe && ::ioctl(pipe.fd(), FIONREAD, &bytes) == 0 ? static_cast<std::size_t>(bytes) : 0;
}

}  // namespace

JobStreams::JobStreams(EventLoop& loop, const Plan& plan, Cell::Parts& cell, Outcome& outcome, Events events)
    : plan_(plan),
      cell_(cell),
      outcome_(outcome),
      events_(std::move(events)),
      text_limit_(plan.limits.whole(Limit::output_kib) * kKiB),
      outputs_{{{"stdout", cell.output, outcome.output, Timer(loop)},
                {"stderr", cell.errors, outcome.errors, Timer(loop)}}},
      runner_bytes_left_((2 * text_limit_) + (4 * kKiB)) {
  cell_.runner.when_readable([this] { read_runner(); });
  for (Output& output : outputs_) {
    output.buffer = OutputBuffer(text_limit_);
    output.pipe.when_readable([this, &output] { read_output(output, kOutputSliceBytes); });
  }
}

void JobStreams::read_runner() {
  if (!cell_.runner) return;
  const std::size_t before = unread_frames_.size();
  const bool is_open =
      read_available(cell_.runner.fd(), unread_frames_, std::min(runner_bytes_left_, 4 * kMiB));
  runner_bytes_left_ -= unread_frames_.size() - before;

  std::string_view unread = unread_frames_;
  while (unread.size() >= sizeof(wire::FrameHeader)) {
    const auto header = wire::FrameHeader::from(unread);
    if (unread.size() - sizeof header < header.size) break;
    take_frame(header.kind, unread.substr(sizeof header, header.size));
    unread.remove_prefix(sizeof header + header.size);
  }
  unread_frames_.erase(0, unread_frames_.size() - unread.size());
  // More than a runner ever sends can only be the job's doing, and is not listened to.
  if (!is_open || runner_bytes_left_ == 0) return cell_.runner.close();
  cell_.runner.when_readable([this] { read_runner(); });
}

void JobStreams::take_frame(Frame kind, std::string_view payload) {
  constexpr std::size_t kLongestType = 256;
  if (!has_started_) {
    if (kind == Frame::setup_failed) setup_failure_ = payload;
    if (kind != Frame::started) return;
    has_started_ = true;
    outcome_.started_fresh = payload.ends_with("fresh");
    return events_.started(Clock::time_point(std::chrono::nanoseconds(leading_number(payload).value_or(0))));
  }
  // From here on the job's code may be the sender, unless it is a command, which never holds the socket.
  if (plan_.job.is_command) {
    if (kind == Frame::exec_failed) {
      outcome_.exec_errno = static_cast<int>(leading_number(payload).value_or(0));
    }
  } else if (kind == Frame::exception_type) {
    outcome_.exception = UncaughtException{std::string(payload.substr(0, kLongestType))};
  } else if (kind == Frame::exception_message && outcome_.exception) {
    outcome_.exception->message = payload.substr(0, text_limit_);
  } else if (kind == Frame::exception_traceback && outcome_.exception) {
    outcome_.exception->traceback = payload.substr(0, text_limit_);
  }
}

void JobStreams::read_output(Output& output, std::size_t most) {
  if (!output.pipe) return;
  if (!has_started_) read_runner();  // so that the start is told first
  std::string bytes;
  if (output.reads > kEagerReads) bytes.reserve(most);
  const bool is_open = read_available(output.pipe.fd(), bytes, most);
  output.buffer.add(bytes);
  stream(output, output.buffer.settled());
  if (!is_open) return output.pipe.close();
  await_output(output, bytes.size());
}

// Waking us costs a job more than printing a line does. One that prints many is read at intervals.
void JobStreams::await_output(Output& output, std::size_t last_read) {
  if (++output.reads == kEagerReads) widen_pipe(output.pipe.fd());
  const auto wait = [this, &output] {
    if (output.pipe) output.pipe.when_readable([this, &output] { read_output(output, kOutputSliceBytes); });
  };
  if (output.reads < kEagerReads || last_read >= kFloodBytes) return wait();
  output.pipe.rest();
  output.rest.after(kReadInterval, wait);
}

void JobStreams::stream(Output& output, std::string_view text_so_far) const {
  while (events_.output && output.streamed < text_so_far.size()) {
    const std::string_view rest = text_so_far.substr(output.streamed);
    const std::string_view piece =
        rest.size() > kOutputSliceBytes ? without_partial_end(rest.substr(0, kOutputSliceBytes)) : rest;
    output.streamed += piece.size();
    events_.output(output.name, piece);
  }
}

void JobStreams::catch_up() { read_runner(); }

void JobStreams::finish() {
  read_runner();
  cell_.runner.close();
  for (Output& output : outputs_) {
    if (const std::size_t left = bytes_waiting(output.pipe); left > 0) read_output(output, left);
    output.pipe.close();
    if (events_.output) stream(output, output.buffer.text());
    if (output.buffer.is_cut()) outcome_.limits_hit.insert(Limit::output_kib);
  }
}

}  // namespace sandboxd
