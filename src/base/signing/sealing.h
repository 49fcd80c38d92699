#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/sys/fd.h"

namespace sandboxd {

// The operator's key for stored results. Its file holds 32 bytes in base64.
class StoreKey {
 public:
  static StoreKey generate();
  static Result<StoreKey> parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  // Tells nothing about the key.
  [[nodiscard]] std::string id() const;
  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  explicit StoreKey(std::string bytes);

  std::string bytes_;
};

// A file that is encrypted if it has a key: 16 random bytes, then chunks of 64 KiB under XChaCha20-Poly1305.
// A chunk's nonce is those bytes and its number. Its associated data is the file's name, and whether it is
// the last.
class SealedFile {
 public:
  SealedFile() = default;
  SealedFile(Fd file, std::string name, std::shared_ptr<const StoreKey> key)
      : file_(std::move(file)), name_(std::move(name)), key_(std::move(key)) {}

  Result<> write(std::string_view bytes);
  // Ends the writing, and closes the file.
  Result<> finish();

  Result<std::uint64_t> size() const;
  // Shorter than `length` only at the end.
  Result<std::string> read(std::uint64_t offset, std::uint64_t length) const;

 private:
  Result<> write_chunk(bool is_last);

  Fd file_;
  std::string name_;
  std::shared_ptr<const StoreKey> key_;
  std::string salt_, unwritten_;
  std::uint64_t chunks_ = 0;
};

}  // namespace sandboxd
