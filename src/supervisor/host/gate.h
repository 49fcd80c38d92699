#pragma once

#include <functional>
#include <memory>

#include "supervisor/cell/cell.h"
#include "supervisor/host/launcher_link.h"

namespace sandboxd {

// The supervisor's side of a job's way out. The proxy decides; this is told what it did. Destroying this
// closes every connection.
class Gate {
 public:
  struct Events {
    std::function<void()> opened;                          // may destroy the gate
    std::function<void(const std::string& cause)> broken;  // the same
    std::function<void(const std::string& destination, const std::string& reason)> denied;
    std::function<void(const char* type, Json facts)> audit;
    std::function<void(const InstallRequest& request)> install;
  };

  // `init` is the socket to the cell's.
  static Result<std::unique_ptr<Gate>> order(EventLoop& loop, LauncherLink& link, const Plan& plan, int init,
                                             Events events);
  Gate(EventLoop& loop, ProxyWatch& proxy, Fd reports, Variables variables, Events events);

  // Once it is open: what tells the job's clients of the proxy, and its secrets' placeholders.
  [[nodiscard]] const Variables& variables() const { return variables_; }
  // The runner's frames for variables(), and the certificates that the job should trust besides its image's.
  [[nodiscard]] std::string setup_frames() const;

  // Takes in what the proxy has reported so far.
  void catch_up();
  // Gives whether every connection has ended and been reported. Ask again until it has.
  bool close();

 private:
  void on_report(Packet packet);
  Result<> take_authorities(const Packet& packet);

  ProxyWatch& proxy_;
  Variables variables_;
  std::string authorities_;
  const char* authorities_path_ = "/var/tmp/.sandboxd-ca.pem";
  Events events_;
  bool has_network_ = false, has_installs_ = false;
  bool is_open_ = false, is_closing_ = false, is_closed_ = false;
  Channel reports_;
};

}  // namespace sandboxd
