#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/sys/fd.h"
#include "confine/landlock.h"
#include "wire/realm.h"

namespace sandboxd {

struct RootSwitches {
  bool native_code = true;
  std::vector<std::string> programs;  // names, paths, or "*"
  std::string interpreter;
};

struct RootShape {
  std::uint64_t disk_mib = 0;
  wire::ShownLimits limits;
  uid_t owner = 0;
  gid_t inits_group = 0;
  bool has_own_processes = true;                   // the caller is pid 1 of a new namespace
  std::vector<std::pair<std::string, Fd>> mounts;  // each with its place: data/NAME or volumes/NAME
  Fd writable_root;
  std::uint64_t gpus = 0;  // a bit for each

  [[nodiscard]] bool has_mount_in(const std::string& folder) const;
};

// Makes the working directory the root. Covering the old one is much quicker than pivot_root.
Result<> cover_root();

// A read-only cell's root is its own tmpfs with the image's folders bound in. All writable folders are then
// one mount, with one budget, and a file can be renamed from one to another.
class CellRoot {
 public:
  // Reads the realm's image once, so that making a cell only walks lists.
  static Result<CellRoot> plan(const RootSwitches& switches);
  // For cells that come with a root of their own.
  static Result<CellRoot> writable();

  // Puts a root together in the caller's new mount namespace, and enters it.
  Result<> enter(const RootShape& shape) const;
  [[nodiscard]] std::vector<PathGrant> grants(bool has_volumes) const;

  // For a guest, which mounts the rest in its own way: the two options of the tmpfs, and what goes into it,
  // as the working directory.
  [[nodiscard]] std::string size_option(std::uint64_t disk_mib) const;
  [[nodiscard]] std::string files_option(std::uint64_t disk_mib) const;
  Result<> fill(const RootShape& shape) const;

 private:
  struct Entry {
    enum class Kind : std::uint8_t { folder, link, file, bound_folder, bound_file };
    Kind kind{};
    std::string path;     // relative to the root
    std::string content;  // of a file or link
  };

  Result<> plan_image_folder(const std::string& folder, const std::vector<std::string>& reserved);
  Result<> plan_home(const std::string& folder);
  Result<> plan_grants(const RootSwitches& switches);
  static Result<> make(const Entry& entry);
  Result<> put_together(const RootShape& shape) const;

  bool native_code_ = true;
  std::string processor_;
  std::vector<Entry> image_entries_, home_entries_;
  std::uint64_t own_bytes_ = 0;  // what our files take, on top of the job's budget
  std::vector<PathGrant> grants_;
};

}  // namespace sandboxd
