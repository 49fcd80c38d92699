#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace sandboxd {

// Terminal requests that type for a user, or load a driver.
inline constexpr std::array<std::uint32_t, 4> kRefusedIoctls{TIOCSTI, TIOCLINUX, TIOCCONS, TIOCSETD};

// A system call that waits on a filter's listener. None is ever let through.
struct WaitingCall {
  std::uint64_t id = 0;
  pid_t thread = 0;
  int error = 0;
  std::string name;              // empty for a library's harmless probe
  std::optional<int> exit_code;  // of a held exit
};

// Gives nothing if no call waits.
std::optional<WaitingCall> receive_call(int listener);
void refuse_call(int listener, const WaitingCall& call);

}  // namespace sandboxd
