#pragma once

#include <map>
#include <memory>

#include "contract/output_buffer.h"
#include "supervisor/guest/guest_process.h"
#include "supervisor/guest/tunnel.h"

namespace sandboxd {

// The supervisor's end of a guest's stream. It trusts nothing that comes: a guest that breaks the rules, or
// does not answer in time, is broken off. What has no comment here is as in Cell.
//
//   live -> [killed] -> emptying -> empty
class GuestLink {
 public:
  using Done = std::function<void(Result<std::string>)>;

  struct Events {
    std::function<void(Ending ending)> lost;
    std::function<void()> killed;
    std::function<void()> broken;  // the runtime must be killed
    std::function<Ending()> why_closed;
    // Asked once nothing runs any more, and again until it gives true. Only then does the first process end.
    std::function<bool()> is_shut;
    // Leads to attach_gate().
    std::function<void(ChannelId channel)> wants_gate;
    // As Enclosure's.
    std::function<void(Timer& timer, Clock::duration delay, std::function<void()> callback)> after_unfrozen;
  };

  // `slowness` stretches each deadline, for a guest that is emulated.
  GuestLink(EventLoop& loop, Watch incoming, Watch outgoing, CellSpec spec, int slowness, Events events);

  std::unique_ptr<CellProcess> start(ProcessSpec spec, CellProcess::Listener& listener);
  void transfer(const FileCall& call, Done done);
  void kill();
  // The socket then leads to the guest's init, until the link is broken off or `limit` has passed.
  void connect_to_init(Fd socket, Clock::duration limit);
  // Without a socket, if there is none to be had.
  void attach_gate(ChannelId channel, Fd socket);
  // Has status() brought up to date. With `frees_memory`, the guest's largest process is killed first.
  void measure(bool frees_memory);
  // Empties the stream, which cannot be saved with the guest. go_on() must follow, unless this fails.
  void hold(Done done);
  void go_on();
  // Nothing more is read or sent, and `lost` follows.
  void break_off(Ending ending);

  [[nodiscard]] bool is_live() const { return state_ == State::live && !is_broken_; }
  [[nodiscard]] bool has_ended() const { return state_ == State::empty; }
  [[nodiscard]] bool is_broken() const { return is_broken_; }
  [[nodiscard]] bool is_measuring() const { return measurements_under_way_ > 0; }
  [[nodiscard]] const GuestStatus& status() const { return status_; }
  std::string take_background_output();

  // The rest is for its processes.
  EventLoop& loop() { return loop_; }
  GuestStream& stream() { return stream_; }
  [[nodiscard]] bool is_session() const { return spec_.is_session; }
  [[nodiscard]] bool outlives_first_process() const { return spec_.is_session || spec_.has_cases; }
  // Breaks off unless the timer is cancelled by then. Time in which a snapshot holds the guest does not
  // count.
  void expect_within(Timer& timer, Clock::duration limit);
  void forget(ChannelId channel) { processes_.erase(channel); }

 private:
  enum class State : std::uint8_t { live, killed, emptying, empty };

  ChannelId new_channel();
  Tunnel& open_tunnel(ChannelId channel);
  [[nodiscard]] std::size_t max_bytes(Message message, ChannelId channel) const;
  // These give false if the guest has broken the rules.
  bool take(Message message, ChannelId channel, std::optional<std::string> payload);
  bool take_for_cell(Message message, const std::string& payload);
  bool take_status(std::string_view payload);
  bool take_transferred(std::string_view payload);
  bool take_end(GuestProcess& process, std::string_view payload);
  bool accept(ChannelId channel);

  [[nodiscard]] bool first_may_end() const;
  void note_killed();
  void lose(Ending ending);
  void empty_soon(ProcessEnd first_end);
  void empty(ProcessEnd first_end, Clock::time_point give_up_at);

  EventLoop& loop_;
  CellSpec spec_;
  int slowness_;
  Events events_;
  GuestStream stream_;
  State state_ = State::live;
  bool is_broken_ = false, is_lost_ = false;
  ChannelId last_channel_ = 0;
  std::map<ChannelId, GuestProcess*> processes_;  // that have not ended
  std::map<ChannelId, Tunnel> tunnels_;
  Done transferred_, held_;
  GuestStatus status_;
  std::size_t measurements_under_way_ = 0;
  std::uint64_t holds_ = 0;
  OutputBuffer background_;
  Timer deadline_, transfer_deadline_, hold_deadline_, loss_timer_;
};

}  // namespace sandboxd
