#include "inside/driver/initramfs.h"

#include <sys/stat.h>

#include <array>
#include <cstdio>

#include "base/sys/files.h"

namespace sandboxd::driver {

// The kernel's Documentation/driver-api/early-userspace/buffer-format.rst has the fields.
void Initramfs::add(const std::string& path, mode_t mode, std::string_view content) {
  const auto align = [this] { bytes_.resize((bytes_.size() + 3) / 4 * 4); };
  bytes_ += "070701";
  for (const std::size_t field :
       std::array<std::size_t, 13>{0, mode, 0, 0, 1, 0, content.size(), 0, 0, 0, 0, path.size() + 1, 0}) {
    std::array<char, 17> digits{};
    std::ignore = std::snprintf(digits.data(), digits.size(), "%08zx", field);
    bytes_ += digits.data();
  }
  bytes_ += path + '\0';
  align();
  bytes_ += content;
  align();
}

Result<> Initramfs::copy(const std::string& source, const std::string& path) {
  add(path, S_IFDIR | 0755);
  for (const std::string& name : TRY(list_folder(source))) {
    const std::string inner = source + "/" + name;
    if (open_folder(inner)) {
      TRY(copy(inner, path + "/" + name));
    } else {
      add(path + "/" + name, S_IFREG | 0755, TRY(read_file(inner)));
    }
  }
  return {};
}

std::string Initramfs::finish() {
  add("TRAILER!!!", 0);
  return std::move(bytes_);
}

}  // namespace sandboxd::driver
