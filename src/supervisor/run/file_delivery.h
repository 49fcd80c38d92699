#pragma once

#include <functional>
#include <optional>

#include "supervisor/run/feed.h"
#include "supervisor/run/upload_check.h"

namespace sandboxd {

// Moves a job and its files to its first process. Of an upload it holds only the pieces on their way.
class FileDelivery {
 public:
  struct Events {
    std::function<void(const std::string& path)> wants_upload;
    std::function<void(const Refusal& refusal)> wrong_upload;  // the job must not start
  };

  FileDelivery(EventLoop& loop, EventLoop::Owner caller, const Plan& plan, CellProcess& process,
               Events events);

  Checked<> write(UploadPiece piece);
  // The process has room again.
  void send();
  // The process has ended.
  void close();
  [[nodiscard]] bool awaits_file() const { return awaited_.has_value(); }

 private:
  void pack_files();
  void pass_on(std::string bytes, bool ends_file);
  void check_and_pass_on(std::string bytes, bool ends_file);
  [[nodiscard]] std::size_t bytes_being_hashed() const { return check_ ? check_->waiting_bytes() : 0; }

  EventLoop& loop_;
  EventLoop::Owner caller_;
  const Plan& plan_;
  CellProcess& process_;
  Events events_;
  Feed feed_{CellProcess::Inlet::setup};
  JobFiles::const_iterator next_file_;
  std::optional<Upload> awaited_;
  bool has_asked_ = false;  // for that one
  std::optional<UploadCheck> check_;
};

}  // namespace sandboxd
