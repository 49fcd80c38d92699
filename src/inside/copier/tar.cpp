#include "inside/copier/tar.h"

namespace sandboxd::copier {
namespace {

constexpr int kBlockBytes = 64 * kKiB;

// A warning is about a name that the locale cannot spell, whose bytes are then taken as they are.
Result<> checked(archive* tar, la_ssize_t returned, const char* operation) {
  if (returned >= 0 || returned == ARCHIVE_WARN) return {};
  const char* message = archive_error_string(tar);
  return fail(std::string(operation) + " the archive: " + (message != nullptr ? message : "it is damaged"));
}

void abandon(archive* tar) {
  archive_write_fail(tar);
  archive_write_free(tar);
}

}  // namespace

TarWriter::TarWriter() : archive_(archive_write_new(), abandon) {}

Result<TarWriter> TarWriter::open(int fd) {
  TarWriter writer;
  archive* tar = writer.archive_.get();
  archive_write_set_format_gnutar(tar);
  archive_write_set_bytes_per_block(tar, kBlockBytes);
  archive_write_set_bytes_in_last_block(tar, 1);
  TRY(checked(tar, archive_write_open_fd(tar, fd), "write"));
  return writer;
}

Result<> TarWriter::add(const Tree& tree, const Item& item, bool keeps_owner) {
  const struct stat& status = item.status;
  const Entry entry(archive_entry_new(), archive_entry_free);
  archive_entry_copy_pathname(entry.get(), item.name.c_str());
  archive_entry_set_mode(entry.get(), status.st_mode);
  archive_entry_set_mtime(entry.get(), status.st_mtim.tv_sec, 0);
  archive_entry_set_uid(entry.get(), keeps_owner ? status.st_uid : 0);
  archive_entry_set_gid(entry.get(), keeps_owner ? status.st_gid : 0);
  if (S_ISLNK(status.st_mode)) archive_entry_copy_symlink(entry.get(), item.link_target.c_str());
  // The next source may replace the files of the last.
  if (item.name == kTopName) first_names_.clear();
  if (!S_ISREG(status.st_mode)) return start(entry.get());

  if (status.st_nlink > 1 && !item.is_file_source()) {
    const auto [first, is_new] = first_names_.try_emplace({status.st_dev, status.st_ino}, item.name);
    if (!is_new) {
      archive_entry_copy_hardlink(entry.get(), first->second.c_str());
      return start(entry.get());
    }
  }
  archive_entry_set_size(entry.get(), status.st_size);
  TRY(start(entry.get()));
  return tree.read(item, [this](std::string_view piece) { return write(piece); });
}

Result<> TarWriter::start(archive_entry* entry) {
  return checked(archive_.get(), archive_write_header(archive_.get(), entry), "write");
}

Result<> TarWriter::write(std::string_view content) {
  return checked(archive_.get(), archive_write_data(archive_.get(), content.data(), content.size()), "write");
}

Result<> TarWriter::finish() { return checked(archive_.get(), archive_write_close(archive_.get()), "write"); }

Result<TarReader> TarReader::open(int fd, void (*prepare)(archive*)) {
  TarReader reader;
  archive* tar = reader.archive_.get();
  archive_read_support_format_tar(tar);
  if (prepare != nullptr) prepare(tar);
  TRY(checked(tar, archive_read_open_fd(tar, fd, kBlockBytes), "read"));
  return reader;
}

Result<archive_entry*> TarReader::next() {
  archive_entry* entry = nullptr;
  const int returned = archive_read_next_header(archive_.get(), &entry);
  if (returned == ARCHIVE_EOF) return nullptr;
  TRY(checked(archive_.get(), returned, "read"));
  if (archive_entry_pathname(entry) == nullptr) return fail("read the archive: an entry has no name");
  return entry;
}

Result<> TarReader::read(const std::function<Result<>(std::string_view)>& take) {
  while (true) {
    const la_ssize_t size = archive_read_data(archive_.get(), buffer_.data(), buffer_.size());
    if (size == 0) return {};
    if (size < 0) return checked(archive_.get(), ARCHIVE_FATAL, "read");
    TRY(take({buffer_.data(), static_cast<std::size_t>(size)}));
  }
}

}  // namespace sandboxd::copier
