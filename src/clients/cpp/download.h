#pragma once

#include "base/codec/json.h"
#include "sandboxd/client.h"

namespace sandboxd {

// Reads an artifact or a session's file in pieces. A file that grows meanwhile is read as long as it was.
class Download {
 public:
  // `artifact` is from the result of job `id`. With `keeps`, reading does not count as its delivery.
  static Download of_artifact(const std::string& id, const Json& artifact, bool keeps);
  // Without a `user`, it is read as the session's own.
  static Download of_session_file(const std::string& id, const std::string& path,
                                  const std::string& user = {});

  [[nodiscard]] bool is_done() const { return is_done_; }
  // That of a session's file is known after the first piece.
  [[nodiscard]] std::uint64_t size() const { return size_.value_or(0); }
  // Waits for the next piece. A refusal is thrown.
  Result<std::string> read(Client& client);

  // The same in two steps, for a caller that does its own waiting: send this request, and take() its result.
  [[nodiscard]] const char* method() const { return is_artifact_ ? "artifact.read" : "session.read"; }
  [[nodiscard]] Json params(std::size_t max_bytes = kPieceBytes) const;
  Result<std::string> take(Json result);

 private:
  static constexpr std::size_t kPieceBytes = std::size_t{1} << 20U;

  Json params_;  // those that all its requests share
  std::optional<std::uint64_t> size_;
  std::uint64_t offset_ = 0;
  bool is_artifact_ = false, is_done_ = false;
};

}  // namespace sandboxd
