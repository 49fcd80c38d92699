#include "inside/init/programs.h"

#include <algorithm>
#include <array>

#include "base/sys/files.h"
#include "wire/realm.h"

namespace sandboxd {
namespace {

constexpr std::array<std::string_view, 6> kProgramFolders{
    "/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/bin", "/sbin"};
constexpr std::array kLoaders{"/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1",
                              "/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1"};

// Follows links as a cell would.
bool image_has_file(const std::string& path) {
  const auto image = open_folder(wire::kImageFolder);
  return image && open_in_root(*image, path);
}

Result<std::string> find_program(const std::string& name) {
  if (name.starts_with('/') && image_has_file(name)) return name;
  for (const std::string_view folder : kProgramFolders) {
    std::string path = std::string(folder) + "/" + name;
    if (image_has_file(path)) return path;
  }
  return fail("the image has no program \"" + name + "\", which the policy's allow.programs lists");
}

}  // namespace

Result<> grant_reading_all_but_programs(const std::string& path, std::vector<PathGrant>& grants) {
  if (std::ranges::count(kProgramFolders, path) > 0 || read_link(wire::kImageFolder + path)) return {};
  if (std::ranges::none_of(kProgramFolders,
                           [&](std::string_view folder) { return folder.starts_with(path + "/"); })) {
    grants.push_back({path, PathGrant::Use::read});
    return {};
  }
  for (const std::string& name : TRY(list_folder(wire::kImageFolder + path))) {
    TRY(grant_reading_all_but_programs(path + "/" + name, grants));
  }
  return {};
}

Result<> grant_programs(const std::string& interpreter, const std::vector<std::string>& programs,
                        std::vector<PathGrant>& grants) {
  grants.push_back({interpreter, PathGrant::Use::run});
  grants.push_back({wire::kKeeperProgram, PathGrant::Use::run});
  for (const char* loader : kLoaders) {
    if (image_has_file(loader)) grants.push_back({loader, PathGrant::Use::run});
  }
  for (const std::string& name : programs) grants.push_back({TRY(find_program(name)), PathGrant::Use::run});
  return {};
}

}  // namespace sandboxd
