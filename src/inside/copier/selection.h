#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/sys/files.h"

namespace sandboxd::copier {

// The name of a source that is a folder. What it holds is "./a", while a source that is a file is just "a".
inline constexpr std::string_view kTopName = "./";

struct Item {
  std::string path;  // from the root, through no link
  std::string name;  // in the archive
  struct stat status {};
  std::string link_target;

  [[nodiscard]] bool is_file_source() const { return !name.starts_with(kTopName); }
};

// Fails if `file` is no longer as it was when the item was selected.
Result<> check_unchanged(const Item& item, const Fd& file);

enum class Visibility : std::uint8_t {
  shown,
  hidden,
  only_for_contents,  // a folder that is hidden unless something in it is shown
};

// A folder that sources are taken from. Links and ".." resolve as if it were the root.
class Tree {
 public:
  // Gets a path from the root.
  using Filter = std::function<Visibility(const std::string& path)>;

  Tree(Fd root, Filter filter) : root_(std::move(root)), filter_(std::move(filter)) {}

  // All that the sources stand for, each folder before its contents. A source that is a link is followed.
  // One with wildcards, if `expands_globs`, may match nothing.
  Result<std::vector<Item>> select(const std::vector<std::string>& sources, bool expands_globs) const;
  // Gives a file's content piece by piece. Fails if it has changed since it was selected.
  Result<> read(const Item& item, const std::function<Result<>(std::string_view)>& take) const;
  Result<Fd> open(const std::string& path, int flags) const;

 private:
  Result<Item> item_at(const std::string& path) const;
  Result<Item> resolve(const std::string& path) const;
  Result<std::vector<std::string>> expand(const std::string& glob) const;
  Result<> add(Item item, std::vector<Item>& items) const;
  // Gives false if the source is hidden.
  Result<bool> add_source(const std::string& source, std::vector<Item>& items) const;

  Fd root_;
  Filter filter_;
};

}  // namespace sandboxd::copier
