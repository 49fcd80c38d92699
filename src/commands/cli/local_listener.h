#pragma once

#include <cstdint>
#include <string>

#include "base/sys/fd.h"

namespace sandboxd::cli {

// A socket on this host that serves only our own user and root.
class LocalListener {
 public:
  // On 127.0.0.1. Port 0 is any free one.
  static Result<LocalListener> on_port(std::uint16_t port);
  // The file is removed with this object.
  static Result<LocalListener> at_path(const std::string& path);

  LocalListener(LocalListener&&) noexcept = default;
  LocalListener& operator=(LocalListener&&) = delete;
  LocalListener(const LocalListener&) = delete;
  LocalListener& operator=(const LocalListener&) = delete;
  ~LocalListener();

  // Readable while a connection waits.
  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] const std::string& address() const { return address_; }
  // Another user's connection is closed, and is an error. It never waits.
  [[nodiscard]] Result<Fd> accept() const;

 private:
  LocalListener(Fd socket, std::string address, bool is_file)
      : socket_(std::move(socket)), address_(std::move(address)), is_file_(is_file) {}

  Fd socket_;
  std::string address_;
  bool is_file_;
};

}  // namespace sandboxd::cli
