#include <chrono>
#include <deque>
#include <map>

#include "cli/commands.h"
#include "cli/job_file.h"
#include "cli/terminal.h"
#include "codec/lines.h"
#include "sys/files.h"

namespace sandboxd::cli {
namespace {

// How far the jobs may run ahead of one whose result is still to be printed.
constexpr std::size_t kMostHeldBytes = 256 * kMiB;

class Progress {
 public:
  void count(const std::string& status) {
    ++counts_[status];
    ++done_;
  }

  // `fraction` is negative where the input's size is not known.
  void draw(double fraction) {
    const auto now = std::chrono::steady_clock::now();
    if (!is_shown_ || (is_drawn_ && now - drawn_at_ < std::chrono::milliseconds(100))) return;
    constexpr std::size_t kWidth = 24;
    const std::size_t filled = std::min(kWidth, static_cast<std::size_t>(std::max(fraction, 0.0) * kWidth));
    const std::string bar = "[" + std::string(filled, '#') + std::string(kWidth - filled, '.') + "] ";
    std::ignore = write_all(STDERR_FILENO, kEraseLine + (fraction < 0 ? "" : bar) + summary());
    is_drawn_ = true;
    drawn_at_ = now;
  }

  void erase() {
    if (std::exchange(is_drawn_, false)) std::ignore = write_all(STDERR_FILENO, kEraseLine);
  }

  void finish() {
    erase();
    if (is_shown_ || has_refusals()) complain(summary());
  }

  [[nodiscard]] bool has_refusals() const { return counts_.contains("refused"); }

 private:
  static constexpr const char* kEraseLine = "\r\x1b[K";

  [[nodiscard]] std::string summary() const {
    std::string text = std::to_string(done_) + " done";
    for (const auto& [status, count] : counts_) text += ", " + std::to_string(count) + " " + status;
    return text;
  }

  bool is_shown_ = ::isatty(STDERR_FILENO) == 1, is_drawn_ = false;
  std::chrono::steady_clock::time_point drawn_at_;
  std::map<std::string, std::size_t> counts_;
  std::size_t done_ = 0;
};

class Batch {
 public:
  Batch(Client& client, const BatchOptions& options, Fd input)
      : client_(client), options_(options), input_(std::move(input)), window_(options.in_flight) {
    struct stat status {};
    if (::fstat(input_.get(), &status) == 0 && S_ISREG(status.st_mode)) {
      input_bytes_ = static_cast<double>(status.st_size);
    }
  }

  Result<int> run() {
    while (true) {
      const bool wants_input = start_jobs();
      TRY(print_finished());
      if (!input_ && wants_input && slots_.empty()) break;
      if (in_flight_.empty() && !wants_input) continue;
      // Input is read only as it comes, so that a program may write a job and wait for its result.
      if (auto message = client_.receive({wants_input ? input_.get() : -1, uploader_.source()})) {
        if (!uploader_.take(*message)) take_answer(*message);
        continue;
      }
      uploader_.feed();
      if (wants_input && is_readable(input_.get())) TRY(read_more());
    }
    progress_.finish();
    return progress_.has_refusals() ? kDidNotRun : 0;
  }

 private:
  struct Slot {
    std::size_t line = 0, bytes = 0;
    Json params;
    UploadSources uploads;
    std::string output;  // empty until the job has ended
  };

  Result<> read_more() {
    const std::string bytes = TRY(during(options_.file, read_once(input_.get(), 64 * kKiB)));
    lines_.add(bytes);
    if (!bytes.empty()) return {};
    lines_.finish();
    input_.reset();
    return {};
  }

  // Gives whether there is room for more jobs than the input has given so far.
  bool start_jobs() {
    while (in_flight_.size() < window_ && !turned_away_.empty()) {
      send(*turned_away_.front());
      turned_away_.pop_front();
    }
    while (in_flight_.size() < window_ && held_bytes_ < kMostHeldBytes) {
      const auto line = lines_.next();
      if (!line) return true;
      if (line->text == "\xef\xbb\xbf") continue;
      Slot& slot = slots_.emplace_back(line->number, line->text.size() + 1);
      auto job = line->is_too_long ? fail("the line is longer than 64 MiB")
                                   : parse_job_file(line->text, folder_of(options_.file));
      if (!job) {
        refuse(slot, ClientError(job.error().message, line->is_too_long ? "too_large" : "invalid_request"));
        continue;
      }
      if (!options_.policy.empty()) job->job["policy"] = options_.policy;
      slot.params = {{"job", std::move(job->job)}};
      slot.uploads = std::move(job->uploads);
      send(slot);
    }
    return false;
  }

  void send(Slot& slot) {
    try {
      const std::int64_t request = client_.send("job.run", slot.params);
      in_flight_[request] = &slot;
      uploader_.expect(request, slot.uploads);
    } catch (const ClientError& error) {
      refuse(slot, error);
    }
  }

  void take_answer(Json& message) {
    Slot& slot = *in_flight_.extract(message["id"].get<std::int64_t>()).mapped();
    if (!message.contains("error")) return settle(slot, message["result"]["status"], message["result"]);
    const ClientError error(message["error"]);
    if (error.reason() != "busy" || in_flight_.empty()) return refuse(slot, error);
    // The policy's queue is shorter than our window.
    window_ = in_flight_.size();
    turned_away_.push_back(&slot);
  }

  void refuse(Slot& slot, const ClientError& error) {
    settle(slot, "refused", {{"line", slot.line}, {"error", error.json()}});
  }

  void settle(Slot& slot, const std::string& status, const Json& output) {
    slot.params = {};
    slot.uploads.clear();
    slot.output = to_text(output);
    held_bytes_ += slot.output.size();
    done_bytes_ += static_cast<double>(slot.bytes);
    progress_.count(status);
  }

  Result<> print_finished() {
    for (; !slots_.empty() && !slots_.front().output.empty(); slots_.pop_front()) {
      if (shares_terminal_) progress_.erase();
      TRY(print_line(slots_.front().output));
      held_bytes_ -= slots_.front().output.size();
    }
    progress_.draw(input_bytes_ > 0 ? done_bytes_ / input_bytes_ : -1);
    return {};
  }

  Client& client_;
  Uploader uploader_{client_};
  const BatchOptions& options_;
  Fd input_;
  LineReader lines_{kMaxMessageBytes};
  std::deque<Slot> slots_;  // in input order, until printed
  std::map<std::int64_t, Slot*> in_flight_;
  std::deque<Slot*> turned_away_;
  std::size_t window_, held_bytes_ = 0;
  double input_bytes_ = 0, done_bytes_ = 0;
  Progress progress_;
  bool shares_terminal_ = ::isatty(STDOUT_FILENO) == 1;
};

}  // namespace

Result<int> batch(const DaemonOptions& daemon, const BatchOptions& options) {
  Fd input = TRY(options.file == "-" ? duplicate(STDIN_FILENO) : open_at(AT_FDCWD, options.file, O_RDONLY));
  const auto connection = TRY(Daemon::reach(daemon));
  return Batch(connection->client(), options, std::move(input)).run();
}

}  // namespace sandboxd::cli
