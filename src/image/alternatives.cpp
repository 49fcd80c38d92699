#include "image/alternatives.h"

#include <algorithm>
#include <sstream>
#include <tuple>

#include "base/sys/files.h"
#include "image/tool.h"

namespace sandboxd {
namespace {

std::vector<std::string> words_of_script(const std::string& script) {
  std::vector<std::string> words;
  std::istringstream stream(script);
  for (std::string word; stream >> word;) {
    std::erase_if(word, [](char each) { return std::string_view("\"'\\;").contains(each); });
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

bool is_literal_path(const std::string& word) { return word.starts_with('/') && !word.contains('$'); }

}  // namespace

Result<std::vector<Alternative>> alternatives_of(const std::string& deb) {
  // Many packages have no script. A damaged one has failed when it was unpacked.
  const std::vector<std::string> words = words_of_script(
      TRY(ask_tool({"sh", "-c", R"(dpkg-deb --info "$1" postinst 2>/dev/null || true)", "read", deb})));
  std::vector<Alternative> found;
  std::uint64_t priority = 0;
  // --install LINK NAME TARGET PRIORITY [--slave LINK NAME TARGET]...
  for (std::size_t at = 0; at + 3 < words.size(); ++at) {
    if (words[at] == "--install" && at + 4 < words.size()) {
      priority = leading_number(words[at + 4]).value_or(0);
    } else if (words[at] != "--slave") {
      continue;
    }
    if (is_literal_path(words[at + 1]) && is_literal_path(words[at + 3])) {
      found.push_back({words[at + 1], words[at + 3], priority});
    }
  }
  return found;
}

Result<> link_alternatives(std::vector<Alternative> alternatives, const std::string& root) {
  std::ranges::sort(alternatives, std::greater(),
                    [](const Alternative& each) { return std::tie(each.priority, each.target); });
  // In the image, where no link that a package left leads to the host's files.
  const std::string script =
      "while [ $# -gt 0 ]; do\n"
      R"(  if [ -e "$2" ] && [ -d "${1%/*}" ] && [ ! -e "$1" ] && [ ! -L "$1" ]; then ln -s "$2" "$1"; fi)"
      "\n  shift 2\n"
      "done";
  Command command{"/usr/bin/dash", "-ec", script, "link"};
  for (const Alternative& each : alternatives) command.insert(command.end(), {each.link, each.target});
  TRY(during("link the packages' alternatives", run_in_image(root, command)));
  return {};
}

}  // namespace sandboxd
