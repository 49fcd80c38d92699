#pragma once

#include <string>

#include "base/codec/json.h"
#include "clients/cpp/upload.h"

namespace sandboxd::cli {

// A file that a user names, or stdin for "-". Refused at once if it could not fit in a message.
Result<std::string> read_input(const std::string& path);

struct UploadFile {
  std::string file;                   // or "-" for our own stdin
  std::optional<std::uint64_t> size;  // for a job's file
};
// By the path in the job. That of stdin is empty.
using UploadFiles = std::map<std::string, UploadFile>;
// Each file is opened only when the daemon asks for it.
Uploader::Open opener_of(UploadFiles files);

struct LoadedJob {
  Json job;
  UploadFiles uploads;
  bool is_script = false;  // and not a job file

  // Takes the job's stdin from a file, or from ours for "-".
  Result<> set_input(const std::string& path);
  // Puts stdin into the job and gives each upload its hash, so that a signature or an approval covers them.
  Result<> pin();
  // Puts every upload into the job itself.
  Result<> take_in_uploads();

  [[nodiscard]] bool is_envelope() const { return job.contains("payloadType"); }
  [[nodiscard]] Json params() const { return {{is_envelope() ? "envelope" : "job", job}}; }
};

// Puts in place of each {"path": ...} what that file or folder holds, or an upload where that is large. Paths
// start at `folder`.
Result<LoadedJob> load_paths(Json given, const std::string& folder);
// The same for a job's text.
Result<LoadedJob> parse_job_file(std::string_view text, const std::string& folder);
// The folder that paths in the file `path` start at.
std::string folder_of(const std::string& path);

}  // namespace sandboxd::cli
