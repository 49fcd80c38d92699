#include "image/system_records.h"

#include "base/sys/files.h"

namespace sandboxd {
namespace {

constexpr std::size_t kMaxDatabase = 64 * kMiB, kMaxFact = 256;

std::string text_in(const Fd& root, const std::string& path, std::size_t limit) {
  const Result<Fd> file = open_in_root(root, path);
  return file ? read_all(file->get(), limit).value_or("") : "";
}

// What follows `key` on the first line that starts with it.
std::string fact(std::string_view text, std::string_view key) {
  for (const std::string& line : split(text, '\n')) {
    if (line.starts_with(key)) return printable(line.substr(key.size(), kMaxFact));
  }
  return "";
}

std::vector<std::string_view> paragraphs(std::string_view text) {
  std::vector<std::string_view> found;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find("\n\n"), text.size());
    if (end > 0) found.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 2, text.size()));
  }
  return found;
}

}  // namespace

Distribution read_distribution(const Fd& root) {
  std::string text = text_in(root, "etc/os-release", 64 * kKiB);
  std::erase(text, '"');
  return {fact(text, "ID="), fact(text, "VERSION_ID=")};
}

std::vector<Package> read_system_packages(const Fd& root) {
  std::vector<Package> packages;
  const std::string debs = text_in(root, "var/lib/dpkg/status", kMaxDatabase);
  for (const std::string_view deb : paragraphs(debs)) {
    if (!fact(deb, "Status: ").ends_with(" installed")) continue;
    const std::string source = fact(deb, "Source: ");
    packages.push_back({.kind = "deb",
                        .name = fact(deb, "Package: "),
                        .version = fact(deb, "Version: "),
                        .source = source.substr(0, source.find(' '))});
  }
  const std::string apks = text_in(root, "lib/apk/db/installed", kMaxDatabase);
  for (const std::string_view apk : paragraphs(apks)) {
    if (fact(apk, "P:").empty()) continue;
    packages.push_back(
        {.kind = "apk", .name = fact(apk, "P:"), .version = fact(apk, "V:"), .source = fact(apk, "o:")});
  }
  return packages;
}

}  // namespace sandboxd
