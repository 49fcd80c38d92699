#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <map>
#include <memory>

#include "inside/copier/selection.h"

namespace sandboxd::copier {

using Entry = std::unique_ptr<archive_entry, decltype(&archive_entry_free)>;

// Writes GNU's format, in which names are bytes and need no locale. An archive that is not finished gets no
// end, so that nobody takes it for whole.
class TarWriter {
 public:
  static Result<TarWriter> open(int fd);

  // Without `keeps_owner` it is root's.
  Result<> add(const Tree& tree, const Item& item, bool keeps_owner);
  Result<> start(archive_entry* entry);
  Result<> write(std::string_view content);
  Result<> finish();

 private:
  TarWriter();

  std::unique_ptr<archive, void (*)(archive*)> archive_;
  std::map<std::pair<dev_t, ino_t>, std::string> first_names_;  // of files that have several
};

class TarReader {
 public:
  // `prepare` may turn on decompression.
  static Result<TarReader> open(int fd, void (*prepare)(archive*) = nullptr);

  // Null at the end. It is valid until the next call.
  Result<archive_entry*> next();
  // The entry's content, piece by piece.
  Result<> read(const std::function<Result<>(std::string_view)>& take);

 private:
  TarReader() = default;

  std::unique_ptr<archive, decltype(&archive_read_free)> archive_{archive_read_new(), archive_read_free};
  std::string buffer_ = std::string(256 * kKiB, '\0');
};

}  // namespace sandboxd::copier
