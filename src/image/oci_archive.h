#pragma once

#include <filesystem>

#include "base/codec/crypto.h"
#include "base/codec/json.h"
#include "base/sys/fd.h"
#include "contract/image_settings.h"

namespace sandboxd {

// Writes an image of one layer, as a tar archive of an OCI layout that only its owner can read. Nothing is
// left of one that is not finished.
class OciArchive {
 public:
  OciArchive() = default;
  OciArchive(const OciArchive&) = delete;
  OciArchive& operator=(const OciArchive&) = delete;
  ~OciArchive();

  Result<> begin(const std::string& file);
  // The layer is a tar archive, which is never looked into.
  Result<> add_to_layer(std::string_view bytes);
  Result<> finish(const ImageSettings& settings, const std::string& created, const Json& labels);

 private:
  // Gives its descriptor.
  Result<Json> add_blob(const char* type, const Json& document) const;

  std::filesystem::path file_, draft_;  // the second is a folder beside the first
  Fd layer_;
  Sha256 layer_hash_;
  std::uint64_t layer_bytes_ = 0;
};

}  // namespace sandboxd
