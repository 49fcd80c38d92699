#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>

#include "supervisor/cell/process.h"
#include "supervisor/guest/pack.h"

// What the supervisor and a guest's agent say to each other. A snapshot with memory holds the agent of the
// release that made it, so no number here may change, and a message may gain fields only at its end.
namespace sandboxd {

// A process or a tunnel. 0 is the cell itself.
using ChannelId = std::uint32_t;
inline constexpr ChannelId kFirstChannel = 1;                // that of the first process
inline constexpr ChannelId kFirstAgentsChannel = 1U << 23U;  // the agent numbers the tunnels that it opens

// Those below 128 are the wire::Frame of the same number: `rehearse`, its answer, and a process's reports.
enum class Message : std::uint8_t {
  none = 0,
  rehearse = std::to_underlying(wire::Frame::rehearse),
  waiting = std::to_underlying(wire::Frame::waiting),
  setup_failed = std::to_underlying(wire::Frame::setup_failed),

  // To the agent, on channel 0.
  wake = 128,         // a wire::Wake
  prepare = 129,      // the time in ns, and a CellSpec
  transfer = 130,     // a FileCall; `transferred` answers it
  kill = 131,         // every process
  measure = 132,      // `status` answers it
  free_memory = 133,  // the same, after the largest process has been killed
  hold = 134,         // `held` answers it, and then neither side says more until the supervisor does
  go_on = 135,

  // To the agent, on a process's channel.
  start = 144,    // the size of its set-up, the bound of each of kReportKinds, and a ProcessSpec
  rewound = 145,  // `input` starts again, after `false_start`
  reply = 146,
  signal = 147,
  resize = 148,
  stop = 149,
  collect = 150,  // opens a tunnel to init

  // Either way.
  setup = 160,
  input = 161,  // also a tunnel's bytes
  close_input = 162,
  taken = 163,  // which of these, or `output` for both of those streams, and how many bytes
  drop = 164,

  // From the agent, on channel 0.
  status = 176,  // whether it was asked for, and a GuestStatus
  background = 177,
  transferred = 178,  // whether it failed, the errno, and the answer or why
  lost = 179,         // an Ending
  killed = 180,
  held = 181,

  // From the agent, on a process's channel.
  started = 192,  // whether it is fresh
  ready = 193,
  false_start = 194,
  output = 195,
  errors = 196,
  broken = 197,          // `setup` or `input` takes no more; as `taken`, with 0 bytes
  report_skipped = 198,  // its wire::Frame
  ended = 199,           // a ProcessEnd, without its time
  accepted = 200,        // opens a tunnel to the gate
};

inline constexpr std::array kReportKinds{wire::Frame::exception_type,
                                         wire::Frame::exception_message,
                                         wire::Frame::exception_traceback,
                                         wire::Frame::display,
                                         wire::Frame::value,
                                         wire::Frame::tool_call};

// A frame's kind holds the message, and above it the channel.
inline std::string frame_of(Message message, ChannelId channel, std::string_view payload) {
  return wire::frame(std::bit_cast<wire::Frame>((channel << 8U) | std::to_underlying(message)), payload);
}

inline Message message_of(CellProcess::Inlet inlet) {
  return inlet == CellProcess::Inlet::setup ? Message::setup : Message::input;
}

// What only the guest's kernel knows. It comes ahead of each `ended`.
struct GuestStatus {
  std::uint64_t memory_kills = 0, refused_processes = 0, lost_interpreters = 0, disk_bytes = 0;
  bool is_disk_full = false, has_background_work = false;

  auto fields() {
    return std::tie(memory_kills, refused_processes, lost_interpreters, disk_bytes, is_disk_full,
                    has_background_work);
  }
};

std::string pack_ending(const Ending& ending);
std::string pack_end(const ProcessEnd& end);
// These two give nothing for what no agent would say. Their texts are safe to show.
std::optional<Ending> unpack_ending(std::string_view bytes);
std::optional<ProcessEnd> unpack_end(std::string_view bytes);

}  // namespace sandboxd
