#pragma once

#include <cstdint>

// A gate is one job's way out: a listener in its cell, whose connections the proxy serves.
namespace sandboxd::wire {

inline constexpr std::uint16_t kGatePort = 3128;  // on the cell's own loopback
// Where a session's pip asks the proxy for wheels, as src/inside/runner/fetch_wheels.py has it.
inline constexpr const char* kInstallerUrl = "http://installer.invalid/";
inline constexpr int kProxyLauncherFd = 3;

// Launcher to proxy. The first three fds come from the supervisor, and the rest from the operator's files.
struct GateOrder {
  enum Fd : std::uint8_t {
    reports,   // to the supervisor, which sends any packet to have the gate closed
    listener,  // a socket on which the cell's init sends it
    asked,     // JSON: `network`, `secrets` with the placeholder of each, `installs` and `trusts_host`
    policy,
    config,
    authorities,  // the configuration's ca_file
    kCount
  };
  std::uint64_t revision = 0;
};

// Proxy to launcher, with the secret's name and a socket for a SecretValue.
struct SecretOrder {
  std::uint64_t revision = 0;
};

// With the file's content.
struct SecretValue {
  std::int32_t error = 0;
};

// Proxy to supervisor. The texts have NULs between.
struct GateReport {
  enum class Kind : std::uint64_t {
    open,        // with a file of certificates that the cell should trust, which may be empty
    failed,      // the cause
    denial,      // the destination, the reason
    connection,  // the destination, the address; once it has ended
    secret,      // the destination, the secret's name; before it is sent
    closed,
    install,  // pip's request; with a socket for the answer, which is a file of wheels or else why not
  };
  Kind kind{};
  std::uint64_t sent = 0, received = 0;
};

}  // namespace sandboxd::wire
