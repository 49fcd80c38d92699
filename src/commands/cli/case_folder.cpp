#include "commands/cli/case_folder.h"

#include <strings.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>

#include "base/sys/files.h"
#include "commands/common/job_file.h"

namespace sandboxd::cli {
namespace {

// In either case of letters.
bool remove_suffix(std::string& name, const std::string& suffix) {
  const bool has_it =
      name.size() > suffix.size() && ::strcasecmp(&name[name.size() - suffix.size()], suffix.c_str()) == 0;
  if (has_it) name.resize(name.size() - suffix.size());
  return has_it;
}

class CaseFinder {
 public:
  Result<> add_folder(const std::filesystem::path& folder, const std::string& prefix) {
    struct stat status {};
    TRY(check(::stat(folder.c_str(), &status), "open", folder.native()));
    // A link may lead back to a folder above.
    const auto [above, is_new] = folders_above_.emplace(status.st_dev, status.st_ino);
    if (!is_new) return {};
    for (const std::string& child : TRY(list_folder(folder))) {
      if (!child.starts_with('.') && child != "__MACOSX") TRY(add(folder / child, prefix + child));
    }
    folders_above_.erase(above);
    return {};
  }

  std::vector<CaseFiles> take_cases() {
    std::vector<CaseFiles> cases;
    for (auto& [name, files] : found_) {
      files.name = name;
      const bool is_a_compilers = files.inputs.empty() && files.answers.front().ends_with("/a.out");
      if (!is_a_compilers) cases.push_back(std::move(files));
    }
    std::ranges::sort(cases, [](const CaseFiles& one, const CaseFiles& other) {
      return ::strverscmp(one.name.c_str(), other.name.c_str()) < 0;
    });
    return cases;
  }

 private:
  Result<> add(const std::string& path, std::string name) {
    struct stat status {};
    const Result<int> seen = check(::stat(path.c_str(), &status), "open", path);
    if (seen && S_ISDIR(status.st_mode)) return add_folder(path, name + "/");
    remove_suffix(name, ".txt");  // which Notepad adds
    const bool is_input = remove_suffix(name, ".in");
    const bool is_of_case = is_input || remove_suffix(name, ".ans") || remove_suffix(name, ".out");
    // Only a dangling link is surely no folder of cases.
    if (!seen && (is_of_case || seen.error().code != ENOENT)) return std::unexpected(seen.error());
    if (!is_of_case) return {};
    if (!S_ISREG(status.st_mode)) return fail(path + " is not a regular file");
    CaseFiles& files = found_[name];
    std::vector<std::string>& paths = is_input ? files.inputs : files.answers;
    if (paths.empty()) files.bytes += static_cast<std::uint64_t>(status.st_size);
    paths.push_back(path);
    return {};
  }

  std::map<std::string, CaseFiles> found_;
  std::set<std::pair<dev_t, ino_t>> folders_above_;
};

std::string as_unix_text(std::string_view bytes) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  if (bytes.starts_with(kMark)) bytes.remove_prefix(kMark.size());
  std::string text;
  for (std::size_t end = bytes.find('\r'); end != std::string_view::npos; end = bytes.find('\r')) {
    text.append(bytes.substr(0, end));
    bytes.remove_prefix(end + 1);
    if (!bytes.starts_with('\n')) text += '\n';
  }
  return text.append(bytes);
}

}  // namespace

Result<std::vector<CaseFiles>> find_cases(const std::string& folder, bool needs_answers) {
  CaseFinder finder;
  TRY(finder.add_folder(folder, ""));
  std::vector<CaseFiles> cases = finder.take_cases();
  if (cases.empty()) return fail(folder + " has no cases, which are files such as 1.in with 1.ans or 1.out");
  for (const CaseFiles& files : cases) {
    const std::string stem = std::filesystem::path(files.name).filename();
    if (files.inputs.empty()) return fail(files.answers.front() + " has no input; add " + stem + ".in");
    if (files.answers.empty() && needs_answers) {
      return fail(files.inputs.front() + " has no answer; add " + stem + ".ans or " + stem +
                  ".out, or give --checker");
    }
  }
  return cases;
}

Result<std::string> read_saved_text(const std::string& path) {
  std::string bytes = TRY(read_input(path));
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    return fail(path + " is UTF-16; save it as UTF-8");
  }
  return bytes;
}

Result<std::string> read_case_file(const std::vector<std::string>& paths, bool is_exact) {
  std::string content;
  for (const std::string& path : paths) {
    std::string bytes = TRY(read_saved_text(path));
    if (!is_exact && !bytes.contains('\0')) bytes = as_unix_text(bytes);
    if (path != paths.front() && bytes != content) {
      return fail(paths.front() + " and " + path + " differ; remove the one that is wrong");
    }
    content = std::move(bytes);
  }
  return content;
}

}  // namespace sandboxd::cli
