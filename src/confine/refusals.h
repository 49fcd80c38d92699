#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "wire/init.h"

namespace sandboxd {

// Terminal requests that type for a user, or load a driver.
inline constexpr std::array<std::uint32_t, 4> kRefusedIoctls{TIOCSTI, TIOCLINUX, TIOCCONS, TIOCSETD};

// The allowlist was drawn up from the calls up to map_shadow_stack. The names that the host's libseccomp
// knows do not tell, since it is updated apart from us. New calls are numbered from 424 on every
// architecture, but x86-64 also puts its own after 334.
constexpr bool is_newer_than_allowlist(int number) { return number > 453 || (number > 334 && number < 424); }

// A system call that waits on a filter's listener. None is ever let through.
struct WaitingCall {
  std::uint64_t id = 0;
  pid_t thread = 0;
  int error = 0, value = 0;      // without an error, the call returns the value
  std::string name;              // empty for a library's harmless probe
  std::optional<int> exit_code;  // of a held exit
  std::optional<wire::HeldCall> for_init;
};

// Gives nothing if no call waits.
std::optional<WaitingCall> receive_call(int listener);
void refuse_call(int listener, const WaitingCall& call);

// Has init carry out the call, if it is one for init. Gives the socket on which init will answer.
std::optional<Fd> pass_to_init(int init, const WaitingCall& call);

}  // namespace sandboxd
