#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/sys/result.h"

namespace sandboxd::cli {

// The files of one test case. There are several of a kind where, say, both 1.ans and 1.out exist.
struct CaseFiles {
  std::string name;  // the path within the folder, without a suffix
  std::vector<std::string> inputs, answers;
  std::uint64_t bytes = 0;  // of the first of each kind
};

// Pairs each *.in beneath the folder with its *.ans or *.out, in natural order. A file without its other half
// is an error, since a case that is silently left out could let a wrong program pass.
Result<std::vector<CaseFiles>> find_cases(const std::string& folder, bool needs_answers);

// A file that is not UTF-16, or stdin for "-".
Result<std::string> read_saved_text(const std::string& path);
// What all of the files hold. Unless `is_exact`, text loses its BOM, and its lines end with LF.
Result<std::string> read_case_file(const std::vector<std::string>& paths, bool is_exact);

}  // namespace sandboxd::cli
