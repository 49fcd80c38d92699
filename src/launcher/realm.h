#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "base/loop/channel.h"
#include "base/sys/process.h"
#include "launcher/mounter.h"
#include "launcher/options.h"
#include "launcher/revision.h"
#include "launcher/uid_range.h"
#include "wire/launcher.h"

namespace sandboxd {

// Sends the supervisor a notice about one realm or cell.
using Notify = std::function<void(wire::Notice::Kind kind, std::string_view text, std::vector<Fd> fds)>;

// What a `failed` report says.
std::string failure_text(const Packet& packet, int error);

// One template, its cell maker, and the uids of their cells. Ends with realm_gone.
class Realm {
 public:
  Realm(EventLoop& loop, std::shared_ptr<const Revision> revision, Notify notify);
  Realm(const Realm&) = delete;
  Realm& operator=(const Realm&) = delete;
  ~Realm();

  Result<> start(const Options& options, const MounterFiles& mounter);
  // Ends every process in it.
  void kill(const std::string& cause);

  // The pair of uids that has been free for longest.
  Result<std::uint64_t> take_slot();
  void free_slot(std::uint64_t slot) { free_slots_.push_back(slot); }
  void order_cell(Packet order) { channel_->send(std::move(order)); }

  [[nodiscard]] const Revision& revision() const { return *revision_; }
  [[nodiscard]] uid_t first_uid() const { return uids_.first; }
  [[nodiscard]] pid_t maker_pid() const { return maker_.pid; }

 private:
  Result<> on_report(Packet packet);
  Result<> map_uids();
  void read_output();
  void report_gone();

  EventLoop& loop_;
  std::shared_ptr<const Revision> revision_;
  Notify notify_;
  UidRange uids_;
  Fd exits_, life_lock_;
  Process maker_;
  std::unique_ptr<Channel> channel_;
  Watch maker_exit_, output_;
  std::string last_output_, failure_;
  std::deque<std::uint64_t> free_slots_;
  bool is_ready_ = false;
};

}  // namespace sandboxd
