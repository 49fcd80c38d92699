#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace sandboxd {

// Terminal requests that type for a user, or load a driver.
inline constexpr std::array<std::uint32_t, 4> kRefusedIoctls{TIOCSTI, TIOCLINUX, TIOCCONS, TIOCSETD};

// Fails one call that waits on a filter's listener; no call is ever let through. Gives the call's name, which
// is empty for a library's harmless probe, or nothing if no call was waiting.
std::optional<std::string> refuse_waiting_call(int listener);

}  // namespace sandboxd
