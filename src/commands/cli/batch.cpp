#include <deque>
#include <map>

#include "commands/cli/commands.h"

namespace sandboxd::cli {
namespace {

class Batch {
 public:
  Batch(Client& client, const BatchOptions& options, Fd input)
      : uploader_(client), lines_(options, std::move(input)), window_(options.in_flight) {}

  Result<int> run() {
    while (true) {
      const bool wants_input = start_jobs();
      TRY(lines_.print_finished());
      if (wants_input && lines_.is_all_printed()) return lines_.finish();
      if (in_flight_.empty() && !wants_input) continue;
      if (auto message = receive(wants_input ? lines_.input() : -1)) {
        take_answer(*message);
      } else if (wants_input) {
        TRY(lines_.read_more());
      }
    }
  }

 private:
  using Slot = BatchLines::Slot;

  // Gives nothing once the daemon is gone, when each job that is left gets that error for its answer.
  std::optional<Json> receive(int input) {
    if (lost_) return std::nullopt;
    try {
      return uploader_.receive(input);
    } catch (const ClientError& error) {
      lost_ = error;
      for (const auto& [request, slot] : std::exchange(in_flight_, {})) lines_.refuse(*slot, error);
      lines_.give_up_on_a_stream(error.what());
      return std::nullopt;
    }
  }

  bool start_jobs() {
    const auto has_room = [this] { return in_flight_.size() < window_; };
    while (has_room() && !retries_.empty()) {
      send(*retries_.front());
      retries_.pop_front();
    }
    return lines_.start_jobs(has_room, [this](Slot& slot) { send(slot); });
  }

  void send(Slot& slot) {
    if (lost_) return lines_.refuse(slot, *lost_);
    try {
      in_flight_[uploader_.send("job.run", slot.loaded.params(), opener_of(slot.loaded.uploads))] = &slot;
    } catch (const ClientError& error) {
      lines_.refuse(slot, error);
    }
  }

  void take_answer(Json& message) {
    Slot& slot = *in_flight_.extract(message["id"].get<std::int64_t>()).mapped();
    const bool is_busy = message.contains("error") && ClientError(message["error"]).reason() == "busy";
    if (!is_busy || in_flight_.empty()) return lines_.answer(slot, message);
    // The policy's queue is shorter than our window.
    window_ = in_flight_.size();
    retries_.push_back(&slot);
  }

  Uploader uploader_;
  BatchLines lines_;
  std::map<std::int64_t, Slot*> in_flight_;
  std::deque<Slot*> retries_;
  std::size_t window_;
  std::optional<ClientError> lost_;
};

}  // namespace

Result<int> batch(const DaemonOptions& daemon, const BatchOptions& options) {
  Fd input = TRY(BatchLines::open(options.file));
  const auto connection = TRY(Daemon::reach(daemon, Json::object()));
  return Batch(connection->client(), options, std::move(input)).run();
}

}  // namespace sandboxd::cli
