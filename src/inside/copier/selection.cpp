#include "inside/copier/selection.h"

#include <fnmatch.h>

#include <deque>

namespace sandboxd::copier {
namespace {

bool has_wildcard(std::string_view text) { return text.find_first_of("*?[") != std::string_view::npos; }

std::string beneath(const std::string& folder, const std::string& name) {
  return folder.empty() || folder.ends_with('/') ? folder + name : folder + '/' + name;
}

bool is_missing(const Error& error) { return error.code == ENOENT || error.code == ENOTDIR; }

}  // namespace

Result<> check_unchanged(const Item& item, const Fd& file) {
  struct stat now {};
  TRY(check(::fstat(file.get(), &now), "stat", item.path));
  const auto marks = [](const struct stat& status) {
    return std::tie(status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  };
  if (marks(item.status) != marks(now)) return fail(item.path + " changed while it was being copied");
  return {};
}

Result<Fd> Tree::open(const std::string& path, int flags) const {
  return open_without_links(root_, path, flags);
}

Result<Item> Tree::item_at(const std::string& path) const {
  const Fd handle = TRY(open(path, O_PATH | O_NOFOLLOW));
  Item item{.path = path};
  TRY(check(::fstat(handle.get(), &item.status), "stat", path));
  if (S_ISLNK(item.status.st_mode)) item.link_target = TRY(read_link("", handle.get()));
  return item;
}

// The kernel could do this, but would not tell the path that the filter must see.
Result<Item> Tree::resolve(const std::string& path) const {
  constexpr int kMaxLinks = 40;
  std::deque<std::string> left;
  const auto go_through = [&](const std::string& names) {
    const std::vector<std::string> parts = split(names, '/');
    left.insert(left.begin(), parts.begin(), parts.end());
  };
  go_through(path);
  std::string reached;
  for (int links = 0; !left.empty();) {
    const std::string name = std::move(left.front());
    left.pop_front();
    if (name == "..") reached.erase(reached.contains('/') ? reached.rfind('/') : 0);
    if (name == "." || name == "..") continue;
    const Item item = TRY(item_at(beneath(reached, name)));
    if (!S_ISLNK(item.status.st_mode)) {
      reached = item.path;
      continue;
    }
    if (filter_(item.path) == Visibility::hidden) return fail("open " + item.path, ENOENT);
    if (++links > kMaxLinks) return fail("open " + path, ELOOP);
    if (item.link_target.starts_with('/')) reached.clear();
    go_through(item.link_target);
  }
  return item_at(reached);
}

Result<std::vector<std::string>> Tree::expand(const std::string& glob) const {
  std::vector<std::string> matches{""};
  for (const std::string& part : split(glob, '/')) {
    for (const std::string& parent : std::exchange(matches, {})) {
      const Result<Item> folder = resolve(parent);
      if (!folder && !is_missing(folder.error())) return std::unexpected(folder.error());
      if (!folder || !S_ISDIR(folder->status.st_mode)) continue;
      for (const std::string& name : TRY(list_opened_folder(TRY(open(folder->path, O_DIRECTORY))))) {
        const bool is_match = ::fnmatch(part.c_str(), name.c_str(), 0) == 0 &&
                              filter_(beneath(folder->path, name)) != Visibility::hidden;
        if (is_match) matches.push_back(beneath(parent, name));
      }
    }
  }
  return matches;
}

Result<> Tree::add(Item item, std::vector<Item>& items) const {
  const mode_t mode = item.status.st_mode;
  const Visibility visibility = item.path.empty() ? Visibility::shown : filter_(item.path);
  if (!S_ISDIR(mode)) {
    const bool can_be_made = S_ISREG(mode) || S_ISLNK(mode) || S_ISFIFO(mode);
    if (visibility == Visibility::shown && can_be_made) items.push_back(std::move(item));
    return {};
  }
  if (visibility == Visibility::hidden) return {};
  items.push_back(item);
  const std::size_t count = items.size();
  for (const std::string& name : TRY(list_opened_folder(TRY(open(item.path, O_DIRECTORY))))) {
    Item child = TRY(item_at(beneath(item.path, name)));
    child.name = beneath(item.name, name);
    TRY(add(std::move(child), items));
  }
  if (visibility == Visibility::only_for_contents && items.size() == count) items.pop_back();
  return {};
}

Result<bool> Tree::add_source(const std::string& source, std::vector<Item>& items) const {
  Result<Item> item = resolve(source);
  if (!item) return is_missing(item.error()) ? fail(source, ENOENT) : std::unexpected(item.error());
  item->name = S_ISDIR(item->status.st_mode) ? std::string(kTopName) : split(source, '/').back();
  const std::size_t count = items.size();
  TRY(add(std::move(*item), items));
  return items.size() > count;
}

Result<std::vector<Item>> Tree::select(const std::vector<std::string>& sources, bool expands_globs) const {
  std::vector<Item> items;
  for (const std::string& source : sources) {
    if (expands_globs && has_wildcard(source)) {
      for (const std::string& match : TRY(expand(source))) TRY(add_source(match, items));
    } else if (!TRY(add_source(source, items))) {
      return fail(source, ENOENT);
    }
  }
  return items;
}

Result<> Tree::read(const Item& item, const std::function<Result<>(std::string_view)>& take) const {
  const Fd file = TRY(open(item.path, O_RDONLY | O_NONBLOCK));
  auto left = static_cast<std::uint64_t>(item.status.st_size);
  while (left > 0) {
    const std::string piece = TRY(during(item.path, read_once(file.get(), std::min(left, 256 * kKiB))));
    if (piece.empty()) break;
    left -= piece.size();
    TRY(take(piece));
  }
  return check_unchanged(item, file);
}

}  // namespace sandboxd::copier
